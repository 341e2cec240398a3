use std::sync::atomic::Ordering::Relaxed;

use crate::testing::Bench;

/// Of 2000 keys, the even ones were used last and most, and expire last. `permanent` has no deadline.
fn filled(policy: &str) -> Bench {
    let mut bench = Bench::new();
    bench.configure(|settings| (settings.maxmemory, settings.maxmemory_policy) = (1, policy.parse().unwrap()));
    bench.run("SET permanent v");
    (0..2000).for_each(|key| _ = bench.run(&format!("SET {key} v EX {}", 9000 - key % 2 * 1000)));
    bench.now += 10_000;
    (0..2000).step_by(2).for_each(|key| _ = bench.run(&format!("GET {key}")));
    bench
}

#[test]
fn each_policy_evicts_the_keys_that_it_should() {
    for policy in ["allkeys-lru", "allkeys-lfu", "volatile-lru", "volatile-lfu", "volatile-ttl"] {
        let mut bench = filled(policy);
        bench.batch(|engine| assert!((0..500).all(|_| engine.db.evict_one())));
        let favoured = (0..2000).step_by(2).filter(|key| bench.run(&format!("EXISTS {key}")) == "1").count();
        assert!(favoured > 950, "{policy} kept {favoured}");
    }
}

#[test]
fn a_policy_runs_out_at_the_keys_that_it_may_not_touch() {
    for (policy, left) in [("allkeys-random", 0), ("volatile-random", 1), ("volatile-lru", 1), ("noeviction", 2001)] {
        let mut bench = filled(policy);
        bench.batch(|engine| while engine.db.evict_one() {});
        bench.host.used_memory.store(2, Relaxed);
        bench.check(&format!("DBSIZE => {left} \n SET new v => -OOM... \n DEL missing => 0"));
    }
}
