use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Wake;

use fastrand::Rng;

use crate::store::keyspace::Layout;
use crate::testing::Fixture;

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
    let (mut rng, mut fixture) = (Rng::with_seed(7), Fixture::new());
    for round in 0..8 {
        (0..1500).for_each(|key| _ = fixture.run(&format!("SET {} {round}", key * 2)));
        let (expected, mut slices) = (fixture.engine.keyspace.digest(), Vec::new());
        fixture.engine.keyspace.begin_snapshot(None).unwrap();
        let is_abandoned = round % 3 == 1;
        while fixture.engine.keyspace.advance_snapshot(200, &mut slices) {
            (0..20).for_each(|_| _ = fixture.run(&random_write(&mut rng)));
            fixture.now += 1;
            fixture.batch(|engine| engine.reclaimer().expire_some(100));
            if is_abandoned {
                fixture.engine.keyspace.abandon_snapshot();
            }
        }
        fixture.engine.keyspace.end_snapshot();
        assert!(is_abandoned || fixture.restore(slices).keyspace.digest() == expected, "round {round}");
    }
}

#[test]
fn a_snapshot_of_slots_holds_only_those() {
    let (mut fixture, mut slices) = (Fixture::with_layout(Layout::Slots), Vec::new());
    super::routes::serve_all(&mut fixture);
    fixture.check("SET foo 1 \n SET bar 2");
    fixture.engine.keyspace.begin_snapshot(Some(&"12182".parse().unwrap())).unwrap();
    assert!(fixture.engine.keyspace.begin_snapshot(None).is_err());
    fixture.check("FLUSHALL");
    while fixture.engine.keyspace.advance_snapshot(1000, &mut slices) {}
    fixture.engine.keyspace.end_snapshot();
    assert_eq!(fixture.restore(slices).keyspace.occupied_slots().to_string(), "12182");
}

#[test]
fn deleted_values_are_let_go_out_of_turn_once_they_pin_too_much() {
    #[derive(Default)]
    struct Watcher(AtomicBool);
    impl Wake for Watcher {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let (mut fixture, mut slices, watcher) = (Fixture::new(), Vec::new(), Arc::new(Watcher::default()));
    (0..10).for_each(|key| _ = fixture.run(&format!("SETRANGE {key} 1000000 x")));
    let expected = fixture.engine.keyspace.digest();
    fixture.engine.keyspace.begin_snapshot(None).unwrap();
    fixture.engine.keyspace.watch_snapshot(watcher.clone().into(), 2_500_000);
    fixture.engine.keyspace.advance_snapshot(1000, &mut slices);

    (0..10).for_each(|key| _ = fixture.run(&format!("SETRANGE {key} 500000 y")));
    assert!(fixture.engine.keyspace.snapshot_memory() < 10_000, "a write pins only what it changes");
    fixture.check("DEL 0 1 => 2");
    assert!(!watcher.0.load(Relaxed));
    fixture.check("DEL 2 3 4 => 3");
    assert!(watcher.0.load(Relaxed));
    while fixture.engine.keyspace.relieve_snapshot(100_000, &mut slices) {}
    assert!(fixture.engine.keyspace.snapshot_memory() <= 2_500_000);
    assert!(slices.iter().map(|slice| slice.bytes.len()).sum::<usize>() < 3_200_000, "no more than it takes");

    while fixture.engine.keyspace.advance_snapshot(100_000, &mut slices) {}
    fixture.engine.keyspace.end_snapshot();
    assert_eq!(fixture.restore(slices).keyspace.digest(), expected);
}
