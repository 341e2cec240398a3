//! What passes by itself may delay a script or refuse it, but does not fail it after its first write.

use std::sync::atomic::Ordering;

use picket_commands::routes::{Route, Routes};
use picket_protocol::slot::SlotSet;

use crate::store::keyspace::Layout;
use crate::testing::Fixture;

/// The slot of `foo` gets this route, and all others are served.
fn route_foo(fixture: &mut Fixture, route: Route) {
    let mut routes = Routes::default();
    routes.set(&SlotSet::all(), Route::Serve);
    routes.set(&SlotSet::from_ranges([12182..=12182]), route);
    fixture.batch(|engine| engine.set_routes(routes));
}

fn holding_foo() -> Fixture {
    let mut fixture = Fixture::with_layout(Layout::Slots);
    route_foo(&mut fixture, Route::Serve);
    fixture.check("SET foo 1");
    route_foo(&mut fixture, Route::Hold);
    fixture
}

#[test]
fn a_script_waits_while_any_slot_is_held() {
    for (call, reply) in [("'dbsize'", "2"), ("'incr', 'foo'", "2"), ("'flushall'", "OK")] {
        let script = format!(r#"EVAL "redis.call('incr', KEYS[1]) return redis.call({call})" 1 a"#);
        let mut fixture = holding_foo();
        fixture.check(&format!("{script} => (held) \n b> GET a => nil"));
        route_foo(&mut fixture, Route::Serve);
        fixture.check(&format!("{script} => {reply}"));
    }
}

#[test]
fn so_does_a_transaction_that_holds_one() {
    let mut fixture = holding_foo();
    route_foo(&mut fixture, Route::Serve);
    fixture.check("MULTI \n INCR a \n EVAL \"return redis.call('dbsize')\" 1 a => QUEUED");
    route_foo(&mut fixture, Route::Hold);
    fixture.check("EXEC => (held)");
    route_foo(&mut fixture, Route::Serve);
    fixture.check("EXEC => [1, 2]");
}

#[test]
fn a_hold_that_lasts_lets_the_scripts_of_other_slots_run_to_their_end() {
    let script = r#"EVAL "redis.call('incr', KEYS[1]) return {redis.call('scan', 0), redis.call('keys', '*'), redis.call('dbsize'), redis.call('randomkey')}" 1 a"#;
    let mut fixture = holding_foo();
    fixture.check(&format!(
        r#"{script} => (held)
        +1000ms
        {script} => [["0", ["a"]], ["a"], 1, "a"]
        b> EVAL "return redis.call('flushall')" 1 a => -TRYAGAIN...
        +60000ms
        {script} => (held)"#
    ));
}

#[test]
fn a_transaction_with_a_script_is_refused_whole_when_memory_has_filled() {
    let mut fixture = Fixture::new();
    fixture.check("SET from 1 \n MULTI \n DEL from \n EVAL \"return redis.call('set', 'to', 1)\" 0 => QUEUED");
    fixture.configure(|settings| settings.maxmemory = 1);
    fixture.host.used_memory.store(1 << 30, Ordering::Relaxed);
    fixture.check("EXEC => -EXECABORT Transaction discarded because of: OOM... \n EXISTS from => 1");
}
