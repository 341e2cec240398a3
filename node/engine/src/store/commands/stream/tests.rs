use std::collections::BTreeMap;

use crate::testing::{Fixture, check};

#[test]
fn ids_only_rise() {
    check(
        r#"XADD s 0-0 a 1 => -ERR The ID specified in XADD must be greater than 0-0
        XADD s NOMKSTREAM * a 1 => nil
        XADD s 0-* a 1 => "0-1"
        XADD s 5-18446744073709551615 a 1
        XADD s 5-* a 1 => -ERR The ID specified in XADD is equal or smaller...
        XADD s * a 1 => "1700000000000-0"
        XADD s MAXLEN 0 * a 1 => "1700000000000-1"
        XSETID s 18446744073709551615-18446744073709551615 ENTRIESADDED 9223372036854775807
        XADD s * a 1 => -ERR The stream has exhausted...
        XSETID s 1
        XADD s 2 a 1 => "2-0""#,
    );
}

#[test]
fn the_id_of_a_deleted_entry_can_be_used_again() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.packing.stream_node_max_entries = 2);
    fixture.check(
        r#"XADD s 1 a 1
        XADD s 5 a 5
        XADD s 6 a 6
        XDEL s 5 6 => 2
        XSETID s 6 MAXDELETEDID 0-1
        XSETID s 1
        XADD s 2 a 2
        XREVRANGE s 2 - => [["2-0", ["a", "2"]], ["1-0", ["a", "1"]]]
        XDEL s 2 => 1"#,
    );
}

#[test]
fn a_rough_trim_takes_whole_nodes_and_is_logged_as_exact() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.packing.stream_node_max_entries = 3);
    (1..=9).for_each(|id| fixture.check(&format!("XADD s {id} a b")));
    fixture.check("XADD s MAXLEN ~ 2 LIMIT 5 10 a b");
    assert_eq!(fixture.last_logged(), "XADD s MAXLEN 7 10 a b");
    fixture.check("XTRIM s MINID ~ 9 => 3");
    assert_eq!(fixture.last_logged(), "XTRIM s MAXLEN 4");
}

#[test]
fn the_commands_of_a_redis_primary_replay() {
    let mut fixture = Fixture::new();
    let mut journal = Vec::new();
    for line in [
        "XGROUP CREATE s g 0 MKSTREAM",
        "XADD s MAXLEN = 5 LIMIT 10 1-1 a b",
        "XCLAIM s g c 0 1-1 TIME 5 RETRYCOUNT 1 FORCE JUSTID LASTID 1-1",
        "XGROUP SETID s g 1-1 ENTRIESREAD 1",
    ] {
        picket_protocol::resp::encode_command(&mut journal, line.split(' ').collect::<Vec<_>>());
    }
    fixture.engine.replay(fixture.now, &journal).unwrap();
    fixture.log.push((fixture.now, journal));
    fixture.check(r#"XPENDING s g - + 9 => [["1-1", "c", 1699999999995, 1]]"#);
}

#[test]
fn a_group_tracks_who_owes_what() {
    check(
        r#"XGROUP CREATE s g $ MKSTREAM
        XADD s 1 a 1
        XADD s 2 b 2
        XADD s 3 a 3
        XREADGROUP GROUP g ann COUNT 2 STREAMS s none > > => -NOGROUP...
        XREADGROUP GROUP g ann COUNT 2 STREAMS s > => [["s", [["1-0", ["a", "1"]], ["2-0", ["b", "2"]]]]]
        XINFO GROUPS s => [["name", "g", "consumers", 1, "pending", 2, "last-delivered-id", "2-0", "entries-read", 2, "lag", 1]]
        +100ms
        XCLAIM s g bob 101 1 => []
        XCLAIM s g bob 100 1 JUSTID => ["1-0"]
        XPENDING s g => [2, "1-0", "2-0", [["ann", "1"], ["bob", "1"]]]
        XDEL s 2 => 1
        XREADGROUP GROUP g ann STREAMS s 0 => [["s", [["2-0", nil]]]]
        XAUTOCLAIM s g cy 0 - => ["0-0", [["1-0", ["a", "1"]]], ["2-0"]]
        XPENDING s g - + 9 cy => [["1-0", "cy", 0, 2]]
        XREADGROUP GROUP g ann STREAMS s >
        XACK s g 1 x => -ERR Invalid stream ID...
        XACK s g 1 1 => 1"#,
    );
}

#[test]
fn bookkeeping_does_not_disturb_a_watcher() {
    check(
        "XGROUP CREATE s g 0 MKSTREAM
        XADD s 1 a 1
        WATCH s
        XREADGROUP GROUP g new STREAMS s >
        XACK s g 1
        XSETID s 5
        MULTI
        EXEC => []",
    );
}

#[test]
fn readers_wait_for_entries_and_hear_of_losses() {
    let mut fixture = Fixture::new();
    fixture.check(
        r#"XADD s 1 a 1
        XGROUP CREATE s g $
        b> XREAD BLOCK 0 STREAMS other s $ $ => (blocked)
        c> XREADGROUP GROUP g c BLOCK 0 STREAMS s > => (blocked)
        d> XREADGROUP GROUP g d BLOCK 0 STREAMS s > => (blocked)
        XADD s 2 a 2
        b> => [["s", [["2-0", ["a", "2"]]]]]
        c> => [["s", [["2-0", ["a", "2"]]]]]
        d> => (blocked)"#,
    );
    let records = fixture.log.len();
    fixture.check("XREADGROUP GROUP g c STREAMS s > => nil");
    assert_eq!(fixture.log.len(), records, "a poll that finds nothing is not logged");
    fixture.check("DELEX s \n d> => -NOGROUP...");
}

#[test]
fn entries_behave_like_a_map() {
    for (seed, node_len) in [(1, 1), (2, 4), (3, 0)] {
        let (mut fixture, mut rng, mut model) = (Fixture::new(), fastrand::Rng::with_seed(seed), BTreeMap::new());
        fixture.configure(|settings| settings.packing.stream_node_max_entries = node_len);
        for newest in 1..600 {
            let (name, value) = (rng.char('a'..='b'), "v".repeat(1 << rng.u8(..9)));
            fixture.check(&format!("XADD s {newest} {name} {value}"));
            model.insert(newest, format!(r#"["{newest}-0", ["{name}", "{value}"]]"#));
            let (id, old_len) = (newest - rng.u64(..newest.min(40)), model.len());
            let change = match rng.u8(..40) {
                0 => {
                    model = model.split_off(&id);
                    format!("XTRIM s MINID {id}")
                }
                1 => {
                    model = model.into_iter().rev().take(20).collect();
                    "XTRIM s MAXLEN 20".to_owned()
                }
                _ => {
                    model.remove(&id);
                    format!("XDEL s {id}")
                }
            };
            fixture.check(&format!("{change} => {}", old_len - model.len()));
            let (start, end) = (id.saturating_sub(rng.u64(..20)), id + rng.u64(..20));
            let mut expected: Vec<_> = model.range(start..=end).map(|(_, entry)| entry.as_str()).collect();
            fixture.check(&format!("XRANGE s {start} {end} => [{}]", expected.join(", ")));
            expected.reverse();
            fixture.check(&format!("XREVRANGE s {end}-0 {start} => [{}]", expected.join(", ")));
        }
    }
}
