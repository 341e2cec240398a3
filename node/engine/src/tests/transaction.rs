use crate::testing::{Fixture, check};

#[test]
fn a_transaction_is_one_record_and_survives_a_failing_command() {
    let mut fixture = Fixture::new();
    fixture.check(
        "MULTI => OK
        SET a x => QUEUED
        INCR a => QUEUED
        SELECT 2 => QUEUED
        INCR a => QUEUED
        EXEC => [OK, -ERR value is not an integer or out of range, OK, 1]",
    );
    assert_eq!(fixture.last_logged(), "SET a x\nSELECT 2\nINCR a");
    assert!(fixture.claimed);
}

#[test]
fn a_refused_command_dooms_the_transaction() {
    check(
        "MULTI
        SET a 1 => QUEUED
        GET => -ERR wrong number of arguments for 'get' command
        EXEC => -EXECABORT Transaction discarded because of previous errors.
        EXISTS a => 0
        EXEC => -ERR EXEC without MULTI",
    );
}

#[test]
fn a_watch_sees_every_kind_of_change_and_nothing_else() {
    for (event, outcome) in [
        ("b> SET k 2", "nil"),
        ("b> DEL k", "nil"),
        ("b> PERSIST k", "nil"),
        ("b> FLUSHALL", "nil"),
        ("b> SWAPDB 0 1", "nil"),
        ("+200ms", "nil"),
        ("b> SET k 2 NX", "[]"),
        ("b> SELECT 1 \n b> SET k 2 \n b> FLUSHDB", "[]"),
    ] {
        check(&format!("SET k 1 PX 100 \n WATCH k \n {event} \n MULTI \n EXEC => {outcome}"));
    }
}

#[test]
fn a_pause_begins_only_when_its_transaction_is_done() {
    check(
        r#"SET k 10 PX 10
        b> BLPOP q 0 => (blocked)
        +15ms
        MULTI
        CLIENT PAUSE 20 WRITE
        INCR k
        RPUSH q x
        EXEC => [OK, 1, 1]
        DBSIZE => 2
        b> => (blocked)
        +20ms
        PING
        b> => ["q", "x"]"#,
    );
}
