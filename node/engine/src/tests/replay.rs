//! What a replay must repeat, what it must leave alone, and what it must notice.
//!
//! A fixture that is dropped replays its log and compares, which is the point of the first few.

use picket_commands::routes::{Route, Routes};
use picket_protocol::resp::{Value, encode_command};
use picket_protocol::slot::{SlotSet, key_slot};

use crate::journal::{Journal, JournalError};
use crate::store::keyspace::{Expiry, Layout, PARTS_AT_ONCE};
use crate::testing::Fixture;
use crate::{ReplayError, Role};

/// RESP, from commands that stand between semicolons.
fn commands(lines: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    lines.split(';').for_each(|line| encode_command(&mut bytes, line.split_whitespace().collect::<Vec<_>>()));
    bytes
}

fn journal(lines: &str) -> Vec<u8> {
    Journal::new(&commands(lines)).encode()
}

/// Gives `key` so many fields that have just expired. The one named `last` would go last.
fn expire_a_crowd(fixture: &mut Fixture, key: &str, count: usize) {
    (1..count).for_each(|field| fixture.check(&format!("HSETEX {key} PX 9 FIELDS 1 f{field} 7")));
    fixture.check(&format!("HSETEX {key} PX 10 FIELDS 1 last old \n +11ms"));
}

fn cluster_serving(tag: &str) -> Fixture {
    let mut fixture = Fixture::with_layout(Layout::Slots);
    let mut routes = Routes::default();
    routes.set(&std::iter::once(key_slot(tag.as_bytes())).collect(), Route::Serve);
    fixture.engine.set_routes(routes);
    fixture
}

#[test]
fn a_hash_whose_fields_have_all_expired_is_gone_at_the_first_lookup() {
    let mut fixture = Fixture::new();
    expire_a_crowd(&mut fixture, "h", 2 * PARTS_AT_ONCE);
    fixture.check("SET h new XX => nil");
    assert_eq!(fixture.last_logged(), "DEL h");
}

#[test]
fn sort_stores_the_same_over_a_field_that_no_lookup_has_reached() {
    for options in ["GET h*->last", "BY h*->last GET h*->last"] {
        let mut fixture = Fixture::new();
        fixture.check("RPUSH l 1 \n HSET h1 stays 1");
        expire_a_crowd(&mut fixture, "h1", 8 * PARTS_AT_ONCE);
        fixture.check(&format!("SORT l {options} STORE out => 1 \n LRANGE out 0 -1 => [\"\"]"));
    }
}

#[test]
fn a_cluster_node_replays_a_sort_across_slots_from_its_time_alone() {
    let mut alone = Fixture::new();
    alone.check("RPUSH l a b \n MSET weight:a 2 weight:b 1 \n SORT l BY weight:* GET weight:* STORE sorted => 2");
    let mut member = cluster_serving("sorted");
    for (time, body) in &alone.log {
        member.adopt(*time, body).unwrap();
    }
    member.check(r#"LRANGE sorted 0 -1 => ["1", "2"]"#);
}

#[test]
fn the_expired_fields_of_a_restored_hash_go_after_it_in_the_log() {
    let mut fixture = Fixture::new();
    fixture.check("HSET h stays 1 \n HSETEX h PX 10 FIELDS 1 owner alice \n SET k text");
    let Value::Bulk(dump) = fixture.call(&["DUMP", "h"]) else { panic!("no dump") };
    fixture.now += 11;
    fixture.call(&[&b"RESTORE"[..], b"k", b"0", &dump, b"REPLACE", b"IDLETIME", b"5"]);
    fixture.check("HSETNX k owner bob => 1");
}

#[test]
fn the_primary_says_when_a_sketch_turns_dense_but_not_in_version_1() {
    let mut primary = Fixture::new();
    primary.configure(|settings| settings.packing.hll_sparse_max_bytes = 24);
    primary.check("PFADD s a b c d e f g h \n PFMERGE t s \n PFDEBUG ENCODING s => dense");

    let adding = commands("PFADD s a b c d e f g h");
    for (body, is_dense) in [(Journal::new(&adding).encode(), false), (adding, true)] {
        let mut replica = primary.fresh_engine();
        replica.keyspace.settings.packing.hll_sparse_max_bytes = 24;
        replica.replay(0, &body).unwrap();
        assert_eq!(replica.keyspace.stored(b"s").unwrap().memory() > 10_000, is_dense);
    }
}

#[test]
fn a_key_that_a_blocked_client_finds_expired_during_a_slot_move_is_logged() {
    let mut fixture = cluster_serving("s");
    fixture.check("XGROUP CREATE s g $ MKSTREAM \n PEXPIRE s 10 \n b> XREAD BLOCK 0 STREAMS s $ => (blocked) \n +11ms");
    fixture.adopt(fixture.now, &journal("PICKET.DROPSLOTS 1")).unwrap();
    assert_eq!(fixture.last_logged(), "DEL s");
    fixture.check("XGROUP CREATE s g $ MKSTREAM => OK");
}

#[test]
fn nothing_expires_in_a_slot_that_is_on_its_way_in() {
    let mut fixture = cluster_serving("k");
    fixture.check("WATCH k");
    fixture.engine.set_routes(Routes::default());
    fixture.adopt(fixture.now - 20, &journal("SET k v PX 10")).unwrap();
    fixture.check("MULTI \n EXEC");
    fixture.adopt(fixture.now - 15, &journal("PERSIST k")).unwrap();
    assert_eq!(fixture.engine.keyspace.count_in_slot(key_slot(b"k")), 1);
}

#[test]
fn a_blocked_client_takes_nothing_from_a_slot_that_is_changing_hands() {
    let mut fixture = cluster_serving("l");
    fixture.check("b> BLPOP l 0 => (blocked) \n MULTI \n RPUSH l job \n CLIENT PAUSE 10 WRITE \n EXEC");
    let mut routes = Routes::default();
    routes.set(&SlotSet::all(), Route::Hold);
    fixture.batch(|engine| engine.set_routes(routes));
    fixture.check("+11ms \n b> => (blocked)");
    assert_eq!(fixture.engine.keyspace.count_in_slot(key_slot(b"l")), 1);
}

#[test]
fn a_replica_serves_a_blocked_reader_after_each_record() {
    let mut replica = Fixture::new();
    replica.batch(|engine| engine.set_role(Role::Replica));
    replica.check("b> XREAD BLOCK 0 STREAMS s 0 => (blocked)");
    let records = [journal("XADD s 1 a 1"), journal("DEL s")];
    replica.batch(|engine| records.iter().for_each(|body| engine.replay(0, body).unwrap()));
    replica.check(r#"b> => [["s", [["1-0", ["a", "1"]]]]]"#);
}

#[test]
#[should_panic = "changed outside any command"]
fn a_change_that_no_journal_holds_ends_the_process_before_anything_builds_on_it() {
    let mut fixture = Fixture::new();
    fixture.check("SET k v");
    fixture.batch(|engine| engine.keyspace.visit(0, Expiry::Delete, |db| db.remove(b"k")));
}

#[test]
fn a_copy_that_differs_notices_at_the_first_record_that_meets_the_difference() {
    let cases = [
        ("SET k 1", "SET k 2", "INCR k"),
        ("SET k 1", "DEL k", "SET k 2 XX"),
        ("SET k 1", "PEXPIRE k 99999", "APPEND k x"),
        ("SET k 1", "SET ghost 1", "FLUSHALL"),
        ("SET k 1", "SELECT 1; SET k 1", "MOVE k 1"),
        ("RPUSH k a b", "LSET k 0 x", "LPOP k"),
        ("RPUSH k 1 2", "LSET k 0 3", "SORT k STORE out"),
        ("SADD k a b", "SADD k c", "SPOP k"),
        ("SADD k a", "DEL k; SADD k b", "SUNIONSTORE out k"),
        ("HSET k f 1", "HSET k f 2", "HINCRBY k f 1"),
        ("ZADD k 1 a", "ZADD k 2 a", "ZINCRBY k 1 a"),
        ("ZADD k 1 a 2 b", "ZADD k 3 a", "ZPOPMIN k"),
        ("XADD k 1 a 1", "XADD k 2 a 1", "XADD k * a 1"),
        ("XADD k 1 a 1 \n XGROUP CREATE k g 0", "XGROUP SETID k g $", "XREADGROUP GROUP g c STREAMS k >"),
        ("BF.ADD k a", "BF.ADD k b", "BF.ADD k c"),
    ];
    for (shared, only_on_the_copy, command) in cases {
        let mut primary = Fixture::new();
        let mut copy = primary.fresh_engine();
        primary.check(shared);
        primary.log.iter().for_each(|(time, body)| copy.replay(*time, body).unwrap());
        copy.replay(primary.now, &journal(only_on_the_copy)).unwrap();

        primary.check(command);
        let (time, body) = primary.log.last().unwrap();
        let outcome = copy.replay(*time, body);
        assert!(matches!(outcome, Err(ReplayError::Differs)), "{command}: {outcome:?}");
        assert_eq!(copy.stats.unreplayable_records, 1);
    }
}

#[test]
fn a_replay_goes_on_past_a_command_that_fails_and_names_it() {
    let mut engine = Fixture::new().fresh_engine();
    let body = journal("SET a x; INCR a; SET b 1; SELECT 99; SET c 1; SELECT 0; NOSUCH secret; SET d 1");
    let Err(ReplayError::Failed(failures)) = engine.replay(0, &body) else { panic!("nothing failed") };
    let named: Vec<_> = failures.iter().map(|failure| (failure.index, failure.name.as_str())).collect();
    assert_eq!(named, [(1, "INCR"), (3, "SELECT"), (6, "NOSUCH")]);
    assert!(!failures[2].reply.contains("secret"));
    assert_eq!([b"a", b"b", b"c", b"d"].map(|key| engine.keyspace.stored(key).is_some()), [true, true, false, true]);
}

#[test]
fn an_adopted_command_that_fails_stays_out_of_the_log() {
    let mut fixture = Fixture::new();
    assert!(fixture.adopt(5, &journal("SET a x; INCR a; SET b 1")).is_err());
    assert_eq!(fixture.last_logged(), "SET a x\nSET b 1");
}

#[test]
fn nothing_of_a_later_version_runs() {
    let mut engine = Fixture::new().fresh_engine();
    let mut body = journal("SET k v");
    body[0] += 1;
    assert!(matches!(engine.replay(0, &body), Err(ReplayError::Journal(JournalError::LaterVersion(3)))));
    assert_eq!(engine.keyspace.total_keys(), 0);
}
