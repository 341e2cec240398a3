use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;

use fastrand::Rng;

use crate::keyspace::Layout;
use crate::testing::Bench;

fn random_write(rng: &mut Rng) -> String {
    let (key, other) = (rng.u32(..3000), rng.u32(..3000));
    match rng.u32(..1000) {
        0 => "FLUSHDB".to_owned(),
        1..4 => format!("SWAPDB {} {}", key % 3, other % 3),
        4..20 => format!("SELECT {}", key % 3),
        20..25 => format!("SETRANGE {key} 70000 heavy"),
        25..100 => format!("RENAME {key} {other}"),
        100..150 => format!("MOVE {key} {}", other % 3),
        150..350 => format!("DEL {key}"),
        350..450 => format!("PEXPIRE {key} {}", other % 50),
        450..600 => format!("APPEND {key} x"),
        600..700 => format!("HSET {key} f{} v", other % 5),
        _ => format!("SET {key} {other}"),
    }
}

#[test]
fn a_snapshot_holds_one_instant_whatever_is_written_meanwhile() {
    let (mut rng, mut bench) = (Rng::with_seed(7), Bench::new());
    for round in 0..8 {
        (0..1500).for_each(|key| _ = bench.run(&format!("SET {} {round}", key * 2)));
        let (expected, mut pieces) = (bench.engine.db.digest(), Vec::new());
        bench.engine.db.begin_snapshot(None).unwrap();
        let is_abandoned = round % 3 == 1;
        while bench.engine.db.advance_snapshot(200, &mut pieces) {
            (0..20).for_each(|_| _ = bench.run(&random_write(&mut rng)));
            bench.now += 1;
            bench.batch(|engine| engine.expire_some(100));
            if is_abandoned {
                bench.engine.db.abandon_snapshot();
            }
        }
        let restored = bench.restore(pieces);
        bench.engine.db.end_snapshot();
        assert!(is_abandoned || restored.db.digest() == expected, "round {round}");
    }
}

#[test]
fn a_heavy_value_holds_only_its_own_writers() {
    let (mut bench, mut pieces) = (Bench::new(), Vec::new());
    bench.check("SETRANGE heavy 100000 x \n SET light 1");
    bench.engine.db.begin_snapshot(None).unwrap();
    bench.check("APPEND heavy y => (held) \n b> STRLEN heavy => 100001 \n b> INCR light => 2");
    while bench.engine.db.advance_snapshot(1000, &mut pieces) {}
    bench.check("APPEND heavy y => (held)");
    drop(pieces);
    bench.check("APPEND heavy y => 100002");
    bench.engine.db.end_snapshot();
}

#[test]
fn a_snapshot_of_slots_holds_only_those() {
    let (mut bench, mut pieces) = (Bench::with_layout(Layout::Slots), Vec::new());
    super::routes::serve_all(&mut bench);
    bench.check("SET foo 1 \n SET bar 2");
    bench.engine.db.begin_snapshot(Some(&"12182".parse().unwrap())).unwrap();
    assert!(bench.engine.db.begin_snapshot(None).is_err());
    bench.check("FLUSHALL");
    while bench.engine.db.advance_snapshot(1000, &mut pieces) {}
    bench.engine.db.end_snapshot();
    assert_eq!(bench.restore(pieces).db.occupied_slots().to_string(), "12182");
}

#[test]
fn the_walker_shares_one_heavy_value_at_a_time() {
    let (mut bench, mut pieces) = (Bench::new(), Vec::new());
    (0..20).for_each(|key| _ = bench.run(&format!("SETRANGE {key} 100000 x")));
    bench.engine.db.begin_snapshot(None).unwrap();
    let mut steps = 0;
    while bench.engine.db.advance_snapshot(1 << 16, &mut pieces) {
        steps += 1;
        assert_eq!(pieces.len(), steps);
    }
    assert_eq!(bench.restore(pieces).db.digest(), bench.engine.db.digest());
    bench.engine.db.end_snapshot();
}

#[test]
fn a_writer_gets_its_value_encoded_out_of_turn() {
    #[derive(Default)]
    struct Watcher(AtomicBool);
    impl Wake for Watcher {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let (mut bench, mut pieces, watcher) = (Bench::new(), Vec::new(), Arc::new(Watcher::default()));
    bench.check("SETRANGE wanted 100000 x \n SETRANGE other 100000 x \n SET light 1");
    bench.engine.db.begin_snapshot(None).unwrap();
    bench.engine.db.watch_snapshot(watcher.clone().into());
    bench.check("INCR light => 2");
    assert!(!watcher.0.load(Relaxed));
    bench.check("APPEND wanted y => (held)");
    assert!(watcher.0.load(Relaxed));
    bench.engine.db.take_saved(&mut pieces);
    assert_eq!(bench.restore(pieces).db.total_keys(), 2);
    bench.check("APPEND wanted y => 100002");
    while bench.engine.db.advance_snapshot(1000, &mut Vec::new()) {}
    bench.engine.db.end_snapshot();
}
