//! The engine against a real count of what it has allocated, with a host that never frees anything by itself.

use std::sync::atomic::Ordering::Relaxed;

use picket_protocol::resp::{Value, encode_command};

use super::allocator::allocated;
use crate::Next;
use crate::event::Event;
use crate::journal::Journal;
use crate::store::keyspace::{Context, Expiry};
use crate::testing::Fixture;

const MB: usize = 1 << 20;

/// Its host counts what this thread allocates from now on.
fn metered() -> Fixture {
    let fixture = Fixture::new();
    let start = allocated();
    *fixture.host.meter.lock().unwrap() = Some(Box::new(move || (allocated() - start).max(0) as usize));
    fixture
}

fn used(fixture: &Fixture) -> usize {
    crate::Host::used_memory(&*fixture.host)
}

/// Runs `body` for each `i` from 1 to `count`. `r` is `redis.call`.
#[track_caller]
fn repeat(fixture: &mut Fixture, count: usize, body: &str) {
    let reply = fixture.call(&["EVAL", &format!("local r = redis.call for i = 1, {count} do {body} end"), "0"]);
    assert!(!matches!(reply, Value::Error(_)), "{body}: {reply}");
}

/// Fills a cache with strings of this size, and sets the limit to what it then holds.
fn full_cache(size: usize, count: usize) -> Fixture {
    let mut fixture = metered();
    // Or the log would grow among what is measured.
    fixture.log.reserve(10_000);
    repeat(&mut fixture, count, &format!("r('setrange', i, {size}, 'x')"));
    fixture.check("PING");
    let limit = used(&fixture);
    fixture.configure(|settings| {
        (settings.maxmemory, settings.maxmemory_policy) = (limit, "allkeys-lru".parse().unwrap())
    });
    fixture.batch(|engine| engine.reclaimer().review_excess());
    fixture
}

#[test]
fn overwritten_values_do_not_pile_up_in_a_batch() {
    const COPIES: usize = 40;
    for fill in
        ["r('setrange', 'a', 5e6, 'x')", "r('rpush', 'a', ('x'):rep(5e4))", "r('sadd', 'a', ('x'):rep(5e4) .. i)"]
    {
        let mut fixture = metered();
        repeat(&mut fixture, 100, fill);
        let before = used(&fixture);

        repeat(&mut fixture, COPIES, "r('copy', 'a', 'b', 'replace')");
        fixture.check(&format!("MULTI \n {} EXEC", "COPY a b REPLACE \n".repeat(COPIES)));
        let mut commands = Vec::new();
        (0..COPIES).for_each(|_| encode_command(&mut commands, ["COPY", "a", "b", "REPLACE"]));
        fixture.adopt(fixture.now, &Journal::new(&commands).encode()).unwrap();

        let most = fixture.host.most_garbage.load(Relaxed);
        assert!((1..=2).contains(&most) && used(&fixture) < before + 16 * MB, "{fill}: {most} values waited");
    }
}

#[test]
fn deleting_waits_for_no_freeing_and_writing_only_for_its_share() {
    let mut fixture = metered();
    repeat(&mut fixture, 20_000, "r('sadd', 'a', ('x'):rep(500) .. i)");
    fixture.check("COPY a b \n COPY a c \n PING");
    let before = used(&fixture);
    fixture.check("DEL a \n UNLINK b \n FLUSHALL \n SET small v");
    assert!(used(&fixture) > before - MB);
    fixture.check("SETRANGE big 10000000 x");
    assert!((before + 3 * MB..before + 5 * MB).contains(&used(&fixture)));
    assert_eq!(fixture.host.garbage.lock().unwrap().len(), 3);
}

#[test]
fn every_type_is_freed_in_pieces() {
    for fill in [
        "r('hset', 'a', i, ('x'):rep(100)) r('hexpire', 'a', 100, 'fields', 1, i)",
        "r('sadd', 'a', ('x'):rep(100) .. i)",
        "r('zadd', 'a', i, ('x'):rep(100) .. i)",
        "r('rpush', 'a', ('x'):rep(5000))",
        "r('xadd', 'a', '*', 'f', ('x'):rep(5000))",
        "r('xadd', 'a', '*', 'f', 1) r('xgroup', 'create', 'a', i, 0) r('xreadgroup', 'group', i, 'c', 'count', 1, 'streams', 'a', '>')",
    ] {
        for deletion in ["DEL a", "FLUSHALL"] {
            let mut fixture = Fixture::new();
            repeat(&mut fixture, 3000, fill);
            fixture.check(deletion);
            let mut garbage = fixture.host.garbage.lock().unwrap().pop_front().unwrap();
            let (before, mut largest_piece, mut has_more) = (allocated(), 0, true);
            while has_more {
                let before_piece = allocated();
                has_more = garbage.free_piece();
                largest_piece = largest_piece.max(before_piece - allocated());
            }
            assert!(largest_piece < (before - allocated()) / 4, "{deletion} after {fill}");
        }
    }
}

#[test]
fn garbage_goes_before_any_key_is_evicted() {
    let mut fixture = full_cache(100_000, 100);
    fixture.check("FLUSHALL");
    fixture.engine.keyspace.stats.evicted_keys = 0;
    (0..90).for_each(|key| fixture.check(&format!("SETRANGE {key} 100000 x")));
    assert_eq!(fixture.engine.keyspace.stats.evicted_keys, 0);
    assert!(used(&fixture) < fixture.engine.keyspace.settings.maxmemory + MB);
}

/// Sends a write until it is no longer held. Meanwhile `on_hold` does the node's part.
fn write(fixture: &mut Fixture, key: &str, size: usize, mut on_hold: impl FnMut(&mut Fixture)) {
    while let (_, Next::Held) = fixture.send("a", &["SETRANGE", key, &size.to_string(), "x"]) {
        on_hold(fixture);
    }
}

fn encode_what_writers_saved(fixture: &mut Fixture) {
    fixture.engine.keyspace.relieve_snapshot(MB / 2, &mut Vec::new());
}

fn end_snapshot(fixture: &mut Fixture) {
    while fixture.engine.keyspace.advance_snapshot(MB, &mut Vec::new()) {}
    fixture.engine.keyspace.end_snapshot();
}

#[test]
fn eviction_keeps_to_the_writes_while_a_snapshot_stands_still() {
    for (size, count) in [(4000, 4000), (60_000, 400), (100_000, 240), (1_000_000, 40)] {
        let mut fixture = full_cache(size, count);
        fixture.engine.keyspace.begin_snapshot(None).unwrap();
        for key in 0..count / 4 {
            write(&mut fixture, &format!("new{key}"), size, encode_what_writers_saved);
            assert!(used(&fixture) < fixture.engine.keyspace.settings.maxmemory + 2 * MB + 2 * size, "{size}");
        }
        end_snapshot(&mut fixture);
        let evicted = fixture.engine.keyspace.stats.evicted_keys as usize;
        assert!((count / 5..count * 3 / 10).contains(&evicted), "{evicted} of {count}");
    }
}

#[test]
fn what_is_flushed_under_a_stalled_snapshot_makes_way_for_new_keys() {
    for (size, count) in [(4000, 4000), (100_000, 240)] {
        let mut fixture = full_cache(size, count);
        fixture.engine.keyspace.begin_snapshot(None).unwrap();
        fixture.check("FLUSHALL");
        fixture.engine.keyspace.stats.evicted_keys = 0;
        for key in 0..count * 3 / 4 {
            write(&mut fixture, &format!("new{key}"), size, encode_what_writers_saved);
            assert!(used(&fixture) < fixture.engine.keyspace.settings.maxmemory + 2 * MB, "{size}");
        }
        end_snapshot(&mut fixture);
        assert_eq!(fixture.engine.keyspace.stats.evicted_keys, 0);
    }
}

#[test]
fn so_does_what_is_deleted_of_a_value_that_the_snapshot_is_reading() {
    let list = "r('rpush', 'a', ('x'):rep(500))";
    let groups = "r('xadd', 'a', i, 'f', 1) if i == 1 then r('xgroup', 'create', 'a', 'g', 0) end \
        r('xreadgroup', 'group', 'g', ('c'):rep(500) .. i, 'streams', 'a', '>')";
    for (fill, deletion) in [(list, "DEL a"), (list, "LTRIM a 0 0"), (list, "FLUSHALL"), (groups, "XGROUP DESTROY a g")]
    {
        let mut fixture = metered();
        repeat(&mut fixture, 10_000, fill);
        fixture.engine.keyspace.begin_snapshot(None).unwrap();
        fixture.engine.keyspace.advance_snapshot(1000, &mut Vec::new());
        let limit = used(&fixture);
        fixture.configure(|settings| settings.maxmemory = limit);
        fixture.run(deletion);
        (0..30).for_each(|key| write(&mut fixture, &format!("new{key}"), 100_000, encode_what_writers_saved));
        end_snapshot(&mut fixture);
        assert!(fixture.engine.keyspace.stored(b"new29").is_some(), "writes are refused after {deletion}");
    }
}

#[test]
fn big_writes_do_not_outrun_the_eviction_of_small_keys() {
    let mut fixture = full_cache(1000, 10_000);
    fixture.now += 10_000;
    for key in 0..8 {
        write(&mut fixture, &format!("big{key}"), MB, |_| ());
        assert!(used(&fixture) < fixture.engine.keyspace.settings.maxmemory + 3 * MB);
    }
}

#[test]
fn nor_do_the_keys_of_a_slot_move() {
    let mut fixture = full_cache(1000, 10_000);
    for key in 0..8 {
        fixture.now += 1000;
        assert!(fixture.batch(|engine| engine.reclaimer().make_room()));
        while !fixture.batch(|engine| engine.reclaimer().prepare_for_replay()) {}
        let mut commands = Vec::new();
        encode_command(&mut commands, ["SETRANGE", &format!("big{key}"), "1000000", "x"]);
        fixture.adopt(fixture.now, &Journal::new(&commands).encode()).unwrap();
        assert!(used(&fixture) < fixture.engine.keyspace.settings.maxmemory + 3 * MB);
    }
}

#[test]
fn what_functions_keep_in_lua_evicts_nothing() {
    const HOARD: &str =
        "#!lua name=hoard\nlocal kept redis.register_function('keep', function() kept = ('x'):rep(6e6) end)";
    let mut fixture = full_cache(100_000, 100);
    fixture.call(&["FUNCTION", "LOAD", HOARD]);
    fixture.check("FCALL keep 0 \n SET a 1");
    assert!(fixture.engine.scripts.lua_memory() > 5 * MB && fixture.engine.keyspace.stats.evicted_keys < 5);
}

#[test]
fn writers_do_not_wait_for_the_eviction_down_to_a_lowered_limit() {
    let mut fixture = full_cache(1000, 10_000);
    fixture.configure(|settings| settings.maxmemory /= 2);
    fixture.check("SET a 1 => OK \n SET b 2 => OK");
    assert!(fixture.engine.reclaimer().is_over_memory());
}

#[test]
fn each_type_knows_its_memory_however_skewed_it_is() {
    let pending = "r('xadd', 'a', '*', 'f', i) if i == 1 then r('xgroup', 'create', 'a', 'm', 0) end \
        r('xreadgroup', 'group', 'm', NAME, 'streams', 'a', '>')";
    let with_idle_groups = |name| {
        format!(
            "{} if i % 10 == 0 then r('xgroup', 'create', 'a', {name} .. i, '$') end",
            pending.replace("NAME", "'c'")
        )
    };
    let fills: [&str; _] = [
        "r('append', 'a', ('x'):rep(100))",
        "r('bf.add', 'a', i)",
        "r('hset', 'a', i, i == 7 and ('x'):rep(1e6) or 'v')",
        "r('hset', 'a', i, ('x'):rep(500)) if i > 100 then r('hset', 'a', i, 'v') r('hexpire', 'a', 100, 'fields', 1, i) end",
        "r('sadd', 'a', i == 7 and ('x'):rep(1e6) or 'm' .. i)",
        "r('sadd', 'a', 'm' .. i, ('x'):rep(500) .. i) r('srem', 'a', ('x'):rep(500) .. i)",
        "r('zadd', 'a', i, i == 7 and ('x'):rep(1e6) or i)",
        "r('zadd', 'a', i, i, -1, ('x'):rep(500)) r('zpopmin', 'a')",
        "r('rpush', 'a', i == 7 and ('x'):rep(1e6) or i)",
        "r('rpush', 'a', ('x'):rep(100)) r('ltrim', 'a', -30, -1)",
        "r('xadd', 'a', '*', 'f', i == 7 and ('x'):rep(1e6) or i)",
        "r('xadd', 'a', '*', 'f', i) r('xgroup', 'create', 'a', i, '$')",
        &pending.replace("NAME", "('x'):rep(300) .. i"),
        &format!(
            "{} if i % 500 == 250 then r('xgroup', 'delconsumer', 'a', 'm', 'c') end",
            pending.replace("NAME", "'c'")
        ),
        &with_idle_groups("'a'"),
        &with_idle_groups("'z'"),
    ];
    for fill in fills {
        let mut fixture = Fixture::new();
        repeat(&mut fixture, 3000, fill);
        let (estimate, actual) = fixture.batch(|engine| {
            let mut context = Context::new(0, Expiry::Delete);
            let entry = engine.keyspace.db(&mut context).take(b"a", Event::DELETED).unwrap();
            engine.keyspace.db(&mut context).log_as(&[b"DEL", b"a"]);
            let (estimate, before) = (entry.memory(), allocated());
            drop(entry);
            (estimate as f64, (before - allocated()) as f64)
        });
        assert!((0.75..1.33).contains(&(estimate / actual)), "{estimate} for {actual} bytes: {fill}");
    }
}

#[test]
fn near_the_cgroups_limit_a_write_waits_for_garbage_before_it_is_refused() {
    let mut fixture = Fixture::new();
    fixture.engine.change_conditions(|conditions| conditions.has_cgroup_limit = true);
    fixture.check("SETRANGE big 5000000 x \n DEL big");
    fixture.host.is_near_cgroup_limit.store(true, Relaxed);
    fixture.check("SET k v => (held)");
    fixture.host.garbage.lock().unwrap().clear();
    fixture.check("SET k v => -OOM...");
}
