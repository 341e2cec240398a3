//! Which replies wait until the replicas have confirmed the log.

use picket_commands::Flags;

use crate::testing::Fixture;

const LIBRARY: &str = r##"FUNCTION LOAD "#!lua name=lib\nredis.register_function('one', function() return 1 end)""##;

/// Runs `confirmed`, and then `unconfirmed` while the replicas confirm nothing more. Says whether the reply to the last
/// line would wait.
fn waits(confirmed: &str, unconfirmed: &str) -> bool {
    let mut fixture = Fixture::new();
    fixture.check(confirmed);
    fixture.confirmed = Some(fixture.log.len() as u64);
    fixture.check(unconfirmed);
    fixture.claimed
}

#[test]
fn only_the_blind_overwrites_are_plain() {
    let table = crate::command_table(&[]);
    let writes = table.iter().filter(|listing| listing.resolved.command.flags.contains(Flags::WRITE));
    let plain = writes.filter(|listing| !listing.resolved.command.is_claim());
    let mut names: Vec<_> = plain.map(|listing| listing.full_name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["geoadd", "hmset", "hset", "mset", "pfadd", "psetex", "set", "setex", "zadd"]);

    for line in [
        "SET k 1",
        "SET k 1 EX 10",
        "SET k 1 KEEPTTL",
        "SETEX k 10 1",
        "PSETEX k 10 1",
        "MSET k 1 j 2",
        "HSET h f 1",
        "HMSET h f 1",
        "ZADD z 1 m",
        "GEOADD g 15 37 m",
        "PFADD p m",
    ] {
        assert!(!waits("SET k 0", line), "{line}");
    }
}

#[test]
fn an_option_that_is_not_blind_makes_a_claim() {
    let sets = ["NX", "XX", "IFEQ 0", "IFNE 0", "GET", "PXAT 1"].map(|option| format!("SET k 1 {option}"));
    let zadds = ["NX", "XX", "GT", "LT", "CH", "INCR"].map(|flag| format!("ZADD z {flag} 1 m"));
    let geoadds = ["NX", "XX", "CH"].map(|flag| format!("GEOADD g {flag} 15 37 m"));
    for line in sets.iter().chain(&zadds).chain(&geoadds) {
        assert!(waits("SET k 0", line), "{line}");
    }
    assert!(waits("SET k 0", "SET k 1 PXAT 1 \n GET k => nil"));
}

#[test]
fn a_claim_that_changes_nothing_waits_for_the_plain_write_that_it_rests_on() {
    assert!(waits("", "ZADD jobs 1 job \n ZADD jobs NX 1 job => 0"));
    assert!(waits("SET k 1 EX 10", "SET k 2 \n PERSIST k => 0"));
    assert!(waits("SET k 1", "SET k 2 PX 1 \n +2ms \n GET k => nil \n DEL k => 0"));
    assert!(waits("", "SET k 1 \n LPUSH k x => -WRONGTYPE..."));
    assert!(waits("", "SET k 1 \n EVAL \"return redis.call('setnx', 'k', 2)\" 0 => 0"));
}

#[test]
fn a_reply_waits_if_it_may_reveal_a_claim() {
    for (claim, witness) in [
        ("SADD seen x", "SADD seen x => 0"),
        ("DEL k", "DEL k => 0"),
        ("DEL k", "GET k => nil"),
        ("DEL k", "HSET k f 1 => 1"),
        ("DEL k", r#"EVAL "return redis.call('exists', 'k')" 0 => 0"#),
        ("DEL k", "DBSIZE => 0"),
        ("RENAME k j", "EXISTS k => 0"),
        ("RENAME k j", "EXISTS j => 1"),
        ("MOVE k 1", "SELECT 1 \n EXISTS k => 1"),
        ("FLUSHDB", "GET k => nil"),
        ("FLUSHALL", "KEYS * => []"),
        ("FLUSHALL", "SCAN 0"),
        ("FLUSHALL", "RANDOMKEY => nil"),
        ("SWAPDB 0 1", "GET k => nil"),
    ] {
        let transcript = format!("b> {claim} \n {witness}");
        assert!(waits("SET k 1", &transcript), "{transcript}");
    }
}

#[test]
fn a_reply_that_saw_only_plain_or_confirmed_writes_does_not_wait() {
    assert!(!waits("", "SET k 1 \n GET k"));
    assert!(!waits("", "SET k 1 \n DBSIZE"));
    assert!(!waits("INCR k", "GET k"));
    assert!(!waits("", "DEL none \n SET k 1 \n GET k"));
}

#[test]
fn changes_to_the_functions_are_claims() {
    assert!(waits("", LIBRARY));
    for witness in ["FCALL one 0 => -ERR Function not found", "FUNCTION LIST => []", "FUNCTION DUMP"] {
        assert!(waits(LIBRARY, &format!("b> FUNCTION DELETE lib \n {witness}")), "{witness}");
        assert!(waits(LIBRARY, &format!("b> FUNCTION FLUSH \n {witness}")), "{witness}");
    }
    assert!(!waits(LIBRARY, "FCALL one 0 => 1"));
}

#[test]
fn a_transaction_is_a_claim_if_it_holds_one_or_reads_and_writes() {
    for (commands, is_claim) in [
        ("SET k 1 \n HSET h f 1", false),
        ("GET k \n GET j", false),
        ("SET k 1 \n DEL none", true),
        ("SET k 1 \n SET j 1 NX", true),
        ("GET k \n SET k 1", true),
        ("SET k 1 \n HLEN h", true),
        ("SET k 1 \n EVAL \"return 1\" 0", true),
    ] {
        let transaction = format!("MULTI \n {commands} \n EXEC");
        assert_eq!(waits("", &transaction), is_claim, "{commands}");
        assert_eq!(waits("", &format!("{transaction} \n b> GET k")), is_claim, "a reader after {commands}");
    }
    assert!(waits("", "WATCH k \n MULTI \n SET k 2 \n EXEC"));
}

#[test]
fn a_push_waits_for_the_claims_that_it_may_tell_of() {
    assert!(waits("b> BZPOPMIN z 0 => (blocked)", "ZADD z 1 m \n b> => [\"z\", \"m\"..."));
    assert!(waits("b> XREAD BLOCK 0 STREAMS s $ => (blocked)", "XADD s 1-0 f v \n b> => [[..."));
    assert!(waits("b> SUBSCRIBE news", "RPUSH jobs x \n PUBLISH news x \n b> => [\"message\"..."));

    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.notify_keyspace_events = "Eg".parse().unwrap());
    fixture.check("SET k 1 \n b> SUBSCRIBE __keyevent@0__:del");
    fixture.confirmed = Some(fixture.log.len() as u64);
    fixture.check("DEL k \n b> => [\"message\"...");
    assert!(fixture.claimed);
}
