//! `foo` is in slot 12182 and `bar` in 5061.

use picket_commands::routes::{Route, Routes};
use picket_protocol::slot::SlotSet;

use crate::store::keyspace::Layout;
use crate::testing::Fixture;

pub fn serve_all(fixture: &mut Fixture) {
    route_foo(fixture, Route::Serve);
}

fn route_foo(fixture: &mut Fixture, route: Route) {
    let mut routes = Routes::default();
    routes.set(&SlotSet::all(), Route::Serve);
    routes.set(&"12182".parse().unwrap(), route);
    fixture.batch(|engine| engine.set_routes(routes));
}

fn cluster() -> Fixture {
    let mut fixture = Fixture::with_layout(Layout::Slots);
    serve_all(&mut fixture);
    fixture
}

#[test]
fn keys_must_share_a_slot_that_is_served_here() {
    let mut fixture = cluster();
    route_foo(&mut fixture, Route::Moved("host:1".into()));
    fixture.check(
        "MSET {bar}a 1 {bar}b 2 => OK
        MGET foo bar => -CROSSSLOT Keys in request don't hash to the same slot
        GET foo => -MOVED 12182 host:1
        SELECT 1 => -ERR SELECT is not allowed in cluster mode",
    );
    route_foo(&mut fixture, Route::Unassigned);
    fixture.check("GET foo => -CLUSTERDOWN Hash slot not served");
}

#[test]
fn a_slot_that_leaves_redirects_its_waiters_and_transactions() {
    let mut fixture = cluster();
    fixture.check("b> BLPOP foo 0 => (blocked) \n MULTI \n SET foo 1 => QUEUED");
    route_foo(&mut fixture, Route::Hold);
    fixture.check("b> => (blocked) \n EXEC => (held) \n c> SET bar 1 => OK");
    route_foo(&mut fixture, Route::Moved("host:1".into()));
    fixture.check("b> => -MOVED 12182 host:1 \n b> PING => PONG \n EXEC => -MOVED 12182 host:1");
}

#[test]
fn a_long_hold_ends_in_an_error() {
    let mut fixture = cluster();
    route_foo(&mut fixture, Route::Hold);
    fixture.check("GET foo => (held) \n +3000ms \n GET foo => -CLUSTERDOWN... \n GET foo => (held)");
}

#[test]
fn a_hidden_slot_is_neither_listed_nor_flushed() {
    let mut fixture = cluster();
    fixture.check("SET foo 1 \n SET bar 1");
    route_foo(&mut fixture, Route::Moved("host:1".into()));
    fixture.check(r#"SCAN 0 => ["0", ["bar"]]"#);
    fixture.check("DBSIZE => 1 \n FLUSHALL");
    serve_all(&mut fixture);
    fixture.check(r#"KEYS * => ["foo"]"#);
}

#[test]
fn a_transaction_that_also_has_keys_does_not_flush_or_count_around_a_held_slot() {
    let mut fixture = cluster();
    fixture.check("SET foo 1 \n MULTI \n SET bar 1 \n FLUSHALL \n b> MULTI \n b> GET bar \n b> DBSIZE");
    route_foo(&mut fixture, Route::Hold);
    fixture.check("EXEC => (held) \n b> EXEC => (held)");
    serve_all(&mut fixture);
    fixture.check("b> EXEC => [nil, 1] \n EXEC => [OK, OK] \n DBSIZE => 0");
}

#[test]
fn held_flushes_outlast_a_change_of_routes_and_hold_nothing_else() {
    let mut fixture = cluster();
    fixture.batch(|engine| engine.hold_flushes());
    serve_all(&mut fixture);
    fixture.check("SET foo 1 => OK \n DBSIZE => 1 \n FLUSHDB => (held) \n b> FUNCTION FLUSH => (held)");
    fixture.batch(|engine| engine.release_flushes());
    fixture.check("FLUSHDB => OK");
}

#[test]
fn a_copy_knows_when_its_primary_was_flushed_though_slots_were_spared() {
    let mut fixture = cluster();
    fixture.check("SET foo 1");
    route_foo(&mut fixture, Route::Moved("host:1".into()));
    fixture.check("FLUSHALL");
    let mut replica = fixture.fresh_engine();
    fixture.log.iter().for_each(|(time, journal)| replica.replay(*time, journal).unwrap());
    assert_eq!((replica.keyspace.flushed_at(), replica.keyspace.count_in_slot(12182)), (fixture.now, 1));
}

#[test]
fn a_scan_crosses_slots() {
    let mut fixture = cluster();
    (0..300).for_each(|key| _ = fixture.run(&format!("SET {{{}}}{key} v", key % 7)));
    let (mut cursor, mut keys) = ("0".to_owned(), 0);
    loop {
        let page = fixture.call(&["SCAN", &cursor]);
        let [next, names] = page.as_array().unwrap() else { panic!("{page}") };
        (cursor, keys) = (next.as_str().unwrap().to_owned(), keys + names.as_array().unwrap().len());
        if cursor == "0" {
            break assert_eq!(keys, 300);
        }
    }
}

#[test]
fn a_flush_is_replayed_though_the_slots_are_hidden_by_then() {
    let mut fixture = cluster();
    fixture.check("SET foo 1 \n FLUSHALL \n LPUSH foo x");
    let mut restarted = fixture.fresh_engine();
    restarted.set_routes(Routes::default());
    fixture.log.iter().for_each(|(time, journal)| restarted.replay(*time, journal).unwrap());
    assert_eq!(restarted.keyspace.count_in_slot(12182), 1);
}

#[test]
fn the_changes_that_a_slot_move_repeats_publish_no_events() {
    let mut fixture = cluster();
    fixture.configure(|settings| settings.notify_keyspace_events = "EA".parse().unwrap());
    fixture.check("b> SUBSCRIBE __keyevent@0__:set");
    let journal = crate::journal::Journal::new(b"*3\r\n$3\r\nSET\r\n$3\r\nfoo\r\n$1\r\n1\r\n").encode();
    route_foo(&mut fixture, Route::Moved("host:1".into()));
    fixture.adopt(fixture.now, &journal).unwrap();
    fixture.check("b> =>");
    route_foo(&mut fixture, Route::Serve);
    fixture.adopt(fixture.now, &journal).unwrap();
    fixture.check(r#"b> => ["message", "__keyevent@0__:set", "foo"]"#);
}

#[test]
fn a_transaction_that_has_waited_too_long_gets_the_error_that_cluster_clients_retry() {
    let mut fixture = cluster();
    fixture.check("MULTI \n SET foo 1");
    route_foo(&mut fixture, Route::Hold);
    fixture.check("EXEC => (held) \n +3000ms \n EXEC => -CLUSTERDOWN...");
}
