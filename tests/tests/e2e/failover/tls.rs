//! The promises hold when every link is under TLS and proves the cluster secret.

use picket_tests::{Load, Plan};

use super::{assert_none_lost, fill, successor, writer};

#[test]
fn a_killed_primary_loses_nothing() {
    let group = Plan::group(1).tls().secret("opal").start();
    let old = group.primary();
    let writers = ["left", "right"].map(|prefix| writer(old, prefix, &[], 512));
    writers.iter().for_each(|writer| writer.advance(10));
    old.kill();
    let keys = writers.map(Load::stop).concat();
    assert_none_lost(successor(&group, old), &keys);
    old.lose_disk();
    old.start();
    group.wait_until_whole();
    assert_none_lost(old, &keys);
}

#[test]
fn a_primary_that_is_cut_off_loses_no_lock() {
    let group = Plan::group(1).tls().secret("opal").relayed().start();
    let old = group.primary();
    let locks = writer(old, "lock", &["NX"], 1);
    locks.advance(20);
    old.relay().cut();
    let new = successor(&group, old);
    old.relay().heal();
    assert_none_lost(new, &locks.stop());
}

#[test]
fn slots_move() {
    let cluster = Plan::cluster(2, 1).tls().secret("opal").start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let keys = fill(source, "{bar}");
    source.client().call::<usize>(("SETRANGE", "{bar}:large", 20_000_000, "x"));
    cluster.cli(&format!("reshard --slots 5061 --to {} --yes", target.address())).success();
    assert_none_lost(target, &keys);
    assert_eq!(target.client().call::<Vec<u8>>(("GET", "{bar}:large")).len(), 20_000_001);
}
