use crate::testing::{Fixture, check};

/// With client `b` logged in as the user `u`, who has these rules.
fn with_user(rules: &str) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.check(&format!("ACL SETUSER u on >secret {rules} \n b> AUTH u secret"));
    fixture
}

#[test]
fn only_an_enabled_user_with_its_password_logs_in() {
    check(
        r#"ACL SETUSER u >one >two <one +acl|whoami
        b> AUTH u two => -WRONGPASS invalid username-password pair or user is disabled.
        ACL SETUSER u on
        b> AUTH u one => -WRONGPASS...
        b> AUTH u two => OK
        b> ACL WHOAMI => "u"
        ACL LOG 1 => [["count", 2, "reason", "auth", "context", "toplevel", "object", "AUTH", "username", "u"...
        ACL SETUSER default off
        c> PING => -NOAUTH Authentication required.
        ACL DELUSER u nobody => 1
        b> PING => (closed)"#,
    );
}

#[test]
fn commands_are_allowed_by_name_category_subcommand_and_first_argument() {
    with_user("~* +@string -append +client -client|kill +select|1").check(
        "b> SET k v => OK
        b> APPEND k v => -NOPERM User u has no permissions to run the 'append' command
        b> CLIENT GETNAME => nil
        b> CLIENT KILL ID 1 => -NOPERM User u has no permissions to run the 'client|kill' command
        b> SELECT 1 => OK
        b> SELECT 2 => -NOPERM...",
    );
}

#[test]
fn a_key_needs_the_rights_that_the_command_uses() {
    with_user("+@all %R~r* %W~w*").check(
        r#"b> GET w => -NOPERM No permissions to access a key
        b> SET w 1 => OK
        b> SET w 1 GET => -NOPERM...
        b> INCR w => -NOPERM...
        b> STRLEN w => 1
        b> BITFIELD r GET u8 0 => [0]
        b> BITFIELD r GET u8 0 INCRBY u8 0 1 => -NOPERM...
        b> SORT r STORE w2 => 0
        b> SORT r GET secret:* => -ERR GET option of SORT denied due to insufficient ACL permissions.
        b> COPY r w => 0
        b> COPY w r => -NOPERM...
        ACL DRYRUN u MGET r x => "User u has no permissions to access the \'x\' key""#,
    );
}

#[test]
fn one_selector_must_allow_the_whole_request() {
    with_user("+mget ~a* (+mget ~b*)").check("b> MGET a1 a2 \n b> MGET b1 b2 \n b> MGET a1 b1 => -NOPERM...");
}

#[test]
fn a_change_reaches_subscribers_waiters_and_queued_commands() {
    with_user("+@all ~* &news.*").check(
        r#"c> AUTH u secret
        d> AUTH u secret
        b> PSUBSCRIBE news.a* => -NOPERM No permissions to access a channel
        b> SUBSCRIBE news.all
        c> BLPOP jobs 0 => (blocked)
        d> MULTI
        d> GET k
        ACL SETUSER u resetchannels resetkeys
        b> => (closed)
        c> => -NOPERM No permissions to access a key
        d> EXEC => [-NOPERM ACLs rules changed between..."#,
    );
}

#[test]
fn scripts_are_bound_too() {
    with_user("+eval +get ~a").check(
        r#"b> EVAL "return redis.call('get', 'b')" 0 => -ERR ACL failure in script: No permissions to access a key script: ...
        b> EVAL "return {redis.acl_check_cmd('get', 'a'), redis.acl_check_cmd('del', 'a')}" 0 => [1, nil]
        ACL LOG => [["count", 1, "reason", "key", "context", "lua", "object", "b"..."#,
    );
}

#[test]
fn a_description_reads_back_as_the_same_user() {
    let mut fixture = with_user("~a* %R~b* %W~b* %W~c &ch* +@read -get +get +select|0 (+set ~z*)");
    let hash = "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b";
    let line = format!(
        "user u on sanitize-payload #{hash} ~a* ~b* %W~c resetchannels &ch* -@all +@read +get +select|0 \
         (~z* resetchannels -@all +set)\n"
    );
    assert_eq!(String::from_utf8(fixture.engine.acl.own_users_text()).unwrap(), line);
    let before = fixture.engine.acl.own.clone();
    fixture.engine.load_users(format!("\u{feff}# a comment\r\n\n{line}").as_bytes()).unwrap();
    assert!(fixture.engine.acl.own == before);
}

#[test]
fn a_bad_rule_changes_nothing() {
    let mut fixture = with_user("+ping");
    fixture.check(
        "ACL SETUSER u -ping +nope => -ERR Error in ACL SETUSER modifier '+nope': Unknown command or category name in ACL
        ACL SETUSER u -ping (+get => -ERR Unmatched parenthesis in acl selector starting at '(+get'.",
    );
    let fault = fixture.engine.load_users(b"user v on\nuser u <hunter2").unwrap_err().to_string();
    assert_eq!(fault, "line 2: The password you are trying to remove from the user does not exist");
    fixture.check(
        r#"b> PING => PONG
        ACL USERS => ["default", "u"]"#,
    );
}

#[test]
fn the_clusters_users_yield_to_the_nodes_own_and_shut_out_who_came_early() {
    let mut fixture = with_user("+@all");
    let lines =
        ["user u off", "user default on >shared +@all", "user app on nopass +ping", "user typo on nopass +pnig"];
    assert!(fixture.engine.share_users(lines.map(str::as_bytes).into_iter()).is_err());
    fixture.check(
        "PING => -NOAUTH Authentication required.
        AUTH shared => OK
        c> AUTH u secret => OK
        c> AUTH typo any => -WRONGPASS...
        c> AUTH app any => OK
        ACL SETUSER app off => -ERR The user 'app' belongs to the cluster: use cluster-cli acl",
    );
    fixture.engine.share_users(std::iter::empty()).unwrap();
    fixture.check("c> PING => (closed)");
}
