use crate::testing::{Fixture, check};

#[test]
fn a_reader_is_told_once_and_after_its_own_reply() {
    check(
        r#"HELLO 3
        CLIENT TRACKING ON => OK
        GET k => nil
        b> SET k 1
        b> SET k 2
        a> => ["invalidate", ["k"]]
        GET k => "2"
        SET k 3 PX 5 => OK ["invalidate", ["k"]]
        CLIENT TRACKING ON NOLOOP
        GET k
        SET k 4 PX 5 => OK
        GET k
        +6ms
        GET k => nil ["invalidate", ["k"]]
        b> FLUSHALL
        a> => ["invalidate", nil]"#,
    );
}

#[test]
fn opting_in_covers_one_command_or_one_transaction() {
    check(
        r#"HELLO 3
        CLIENT TRACKING ON OPTIN
        CLIENT CACHING NO => -ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.
        CLIENT CACHING YES
        MULTI
        GET one
        GET two
        EXEC
        GET three
        b> MSET one 1 two 2 three 3
        a> => ["invalidate", ["one"]] ["invalidate", ["two"]]"#,
    );
}

#[test]
fn a_broadcast_can_be_redirected_to_a_subscriber() {
    let mut fixture = Fixture::new();
    let id = fixture.run("b> CLIENT ID");
    fixture.check(&format!(
        r#"b> SUBSCRIBE __redis__:invalidate
        CLIENT TRACKING ON BCAST PREFIX u: PREFIX u:1 => -ERR Prefix 'u:' overlaps with another provided prefix 'u:1'...
        CLIENT TRACKING ON BCAST PREFIX u: REDIRECT {id} => OK
        CLIENT TRACKINGINFO => ["flags", ["on", "bcast"], "redirect", {id}, "prefixes", ["u:"]]
        MSET u:2 x u:1 x other x
        b> => ["message", "__redis__:invalidate", ["u:1", "u:2"]]
        RESET
        SET u:1 y
        b> =>"#
    ));
}

#[test]
fn a_full_table_invalidates_keys_to_make_room() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.tracking_table_max_keys = 2);
    fixture.check(
        r#"HELLO 3
        CLIENT TRACKING ON
        MGET a b c => [nil, nil, nil] ["invalidate", ["a"]]"#,
    );
    assert_eq!(fixture.engine.tracking.counts().keys, 2);
}
