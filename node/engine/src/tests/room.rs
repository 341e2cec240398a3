//! A command whose work or reply does not fit in memory changes nothing.

use picket_protocol::resp::Value;

use crate::testing::Fixture;

const MB: usize = 1 << 20;
const NO_ROOM: &str = "-OOM there is not enough memory for the ";

/// Each key holds 3 MB.
fn filled(available: usize) -> Fixture {
    let mut fixture = Fixture::new();
    for write in ["'APPEND', 'string'", "'RPUSH', 'list'", "'SADD', 'set'", "'ZADD', 'zset', i", "'HSET', 'hash', i"]
        .into_iter()
        .chain(["'XADD', 'stream', '*', 'field'"])
    {
        fixture.check(&format!("EVAL \"for i = 1, 6 do redis.call({write}, tostring(i):rep(500000)) end\" 0"));
    }
    fixture.check("XGROUP CREATE stream group 0");
    *fixture.host.budget.0.lock().unwrap() = Some(available);
    fixture
}

#[track_caller]
fn assert_refused(fixture: &mut Fixture, line: &str) {
    let records = fixture.log.len();
    let reply = fixture.run(line);
    assert!(reply.starts_with(NO_ROOM), "{line}: {reply:.80}");
    assert_eq!(fixture.log.len(), records, "{line} changed something");
}

#[test]
fn nothing_is_removed_unless_it_can_be_handed_out() {
    let mut fixture = filled(MB / 4);
    for line in [
        "GETDEL string",
        "GETSET string new",
        "SET string new GET",
        "GETEX string PXAT 1",
        "LPOP list 6",
        "RPOP list 5",
        "BLMPOP 0 1 list LEFT COUNT 6",
        "SPOP set 6",
        "SPOP set 5",
        "ZPOPMIN zset 6",
        "ZMPOP 1 zset MAX COUNT 5",
        "HGETDEL hash FIELDS 5 1 2 3 4 5",
        "HGETEX hash PXAT 1 FIELDS 5 1 2 3 4 5",
        "XREADGROUP GROUP group consumer NOACK STREAMS stream >",
    ] {
        assert_refused(&mut fixture, line);
    }
    fixture.check(r#"LPOP list => "111..."#);
}

#[test]
fn a_script_pops_only_what_it_has_room_to_copy() {
    assert_refused(&mut filled(4 * MB), r#"EVAL "return #redis.call('LPOP', 'list', 6)" 0"#);
}

#[test]
fn work_that_does_not_fit_is_refused() {
    let mut fixture = filled(2 * MB);
    for line in [
        "SETRANGE new 3000000 x",
        "SETBIT string 80000000 1",
        "BITFIELD new SET u8 80000000 1",
        "BITOP NOT new string",
        "COPY list new",
        "SORT list ALPHA LIMIT 0 1",
        "SORT_RO set ALPHA LIMIT 0 1",
        "SORT zset BY nosort LIMIT 0 1 GET # GET # GET # GET # GET # STORE new",
        "SUNIONSTORE new set",
        "ZDIFFSTORE new 1 zset",
    ] {
        assert_refused(&mut fixture, line);
    }
    fixture.check("SORT list BY nosort LIMIT 0 1 STORE new => 1 \n SETRANGE string 2000000 x => 3000000");

    fixture.check("EVAL \"for i = 1, 40000 do redis.call('SADD', 'many', 'm' .. i) end\" 0");
    *fixture.host.budget.0.lock().unwrap() = Some(MB);
    for line in ["SUNION many", "SINTER many many", "SDIFF many none", "ZUNION 1 many"] {
        assert_refused(&mut fixture, line);
    }
}

#[test]
fn a_transaction_does_not_delete_what_it_could_not_read() {
    filled(MB / 4).check(
        "MULTI
        LRANGE list 0 -1
        DEL list
        EXEC => -EXECABORT Transaction discarded because of: OOM...
        LLEN list => 6",
    );
}

#[test]
fn a_transaction_that_has_written_goes_on() {
    filled(MB / 4).check(
        r#"MULTI
        INCR count
        LPOP list 6
        INCR count
        EXEC
        GET count => "2"
        LLEN list => 6"#,
    );
}

#[test]
fn a_transaction_delivers_all_that_it_has_popped() {
    let mut fixture = Fixture::new();
    fixture.check(r#"EVAL "for i = 1, 4000 do redis.call('RPUSH', 'q', ('x'):rep(1000)) end" 0"#);
    fixture.check("MULTI");
    (0..4000).for_each(|_| fixture.check("LPOP q => QUEUED"));
    *fixture.host.budget.0.lock().unwrap() = Some(0);
    let Value::Array(replies) = fixture.call(&["EXEC"]) else { panic!("the replies are lost") };
    let popped = replies.iter().filter(|reply| matches!(reply, Value::Bulk(_))).count();
    assert!((1..4000).contains(&popped), "{popped}");
    fixture.check(&format!("LLEN q => {}", 4000 - popped));
}

#[test]
fn a_transaction_is_given_up_for_as_long_as_it_has_changed_nothing() {
    let mut fixture = filled(MB / 4);
    fixture.check(
        "SELECT 1 \n MULTI \n SELECT 0 \n DEL missing \n LRANGE list 0 -1 \n DEL list
        EXEC => -EXECABORT...
        DBSIZE => 0
        SELECT 0
        LLEN list => 6
        MULTI \n ACL SETUSER bob \n LRANGE list 0 -1 \n SET k v
        EXEC => [OK, -OOM...",
    );
}
