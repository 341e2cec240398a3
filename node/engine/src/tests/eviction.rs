use std::sync::atomic::Ordering::Relaxed;

use picket_protocol::resp::encode_command;

use crate::journal::Journal;
use crate::store::keyspace::Layout;
use crate::testing::Fixture;

/// Of 2000 keys, the even ones were used last and most, and expire last. `permanent` has no deadline.
fn filled(policy: &str) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| (settings.maxmemory, settings.maxmemory_policy) = (1, policy.parse().unwrap()));
    fixture.run("SET permanent v");
    (0..2000).for_each(|key| _ = fixture.run(&format!("SET {key} v EX {}", 9000 - key % 2 * 1000)));
    fixture.now += 10_000;
    (0..2000).step_by(2).for_each(|key| _ = fixture.run(&format!("GET {key}")));
    fixture
}

#[test]
fn each_policy_evicts_the_keys_that_it_should() {
    for policy in ["allkeys-lru", "allkeys-lfu", "volatile-lru", "volatile-lfu", "volatile-ttl"] {
        let mut fixture = filled(policy);
        fixture.batch(|engine| assert!((0..500).all(|_| engine.keyspace.evict_one())));
        let favoured = (0..2000).step_by(2).filter(|key| fixture.run(&format!("EXISTS {key}")) == "1").count();
        assert!(favoured > 950, "{policy} kept {favoured}");
    }
}

#[test]
fn a_policy_runs_out_at_the_keys_that_it_may_not_touch() {
    for (policy, left) in [("allkeys-random", 0), ("volatile-random", 1), ("volatile-lru", 1), ("noeviction", 2001)] {
        let mut fixture = filled(policy);
        fixture.batch(|engine| while engine.keyspace.evict_one() {});
        fixture.host.used_memory.store(2, Relaxed);
        fixture.check(&format!("DBSIZE => {left} \n SET new v => -OOM... \n DEL missing => 0"));
    }
}

#[test]
fn a_cold_database_goes_before_a_hot_one() {
    let mut fixture = filled("allkeys-lru");
    fixture.check("+10000ms \n SELECT 9");
    (0..2000).for_each(|key| _ = fixture.run(&format!("SET {key} v")));
    fixture.batch(|engine| assert!((0..500).all(|_| engine.keyspace.evict_one())));
    fixture.check("DBSIZE => 2000");
}

#[test]
fn keys_of_many_slots_are_compared() {
    let mut fixture = Fixture::with_layout(Layout::Slots);
    let mut commands = Vec::new();
    for key in 0..2000_u64 {
        let deadline = (u64::MAX / 8192 + key % 2).to_string();
        encode_command(&mut commands, [&b"SET"[..], &key.to_le_bytes(), b"v", b"PXAT", deadline.as_bytes()]);
    }
    fixture.adopt(fixture.now, &Journal::new(&commands).encode()).unwrap();
    fixture.configure(|settings| settings.maxmemory_policy = "volatile-ttl".parse().unwrap());
    fixture.batch(|engine| {
        assert!((0..300).all(|_| engine.keyspace.evict_one()));
        assert!((1..2000_u64).step_by(2).all(|key| engine.keyspace.stored(&key.to_le_bytes()).is_some()));
        while engine.keyspace.evict_one() {}
        assert_eq!(engine.keyspace.total_keys(), 0);
    });
}

#[test]
fn a_key_that_is_used_after_it_was_chosen_stays() {
    let mut fixture = Fixture::new();
    fixture.configure(|settings| settings.maxmemory_policy = "allkeys-lru".parse().unwrap());
    (0..10).for_each(|key| fixture.check(&format!("SET {key} v \n +1000ms")));
    fixture.batch(|engine| assert!(engine.keyspace.evict_one()));
    fixture.check("GET 1 \n +60000ms");
    fixture.batch(|engine| assert!(engine.keyspace.evict_one()));
    fixture.check("EXISTS 0 2 => 0 \n EXISTS 1 3 => 2");
}
