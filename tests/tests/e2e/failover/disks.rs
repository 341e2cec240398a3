//! A primary whose disk is full gives way, and one whose disk is slow does not.

use picket_tests::{Deployment, Host, Plan, eventually};

use super::{assert_none_lost, fill, outlast_a_failover, successor, writer};
use crate::log::disk::simulated_disk;
use crate::shim::Shim;

fn group_with_its_primary_on(disk: &Shim) -> Deployment {
    let group = Plan::group(1).sentinels(1).hosts(vec![Host::default(), disk.host()]).start();
    assert_eq!(group.primary().address(), group.nodes[0].address());
    group
}

#[test]
fn a_full_disk_brings_a_handover_and_the_node_rejoins_when_there_is_room() {
    let disk = simulated_disk();
    let group = group_with_its_primary_on(&disk);
    let old = group.primary();
    let mut keys = fill(old, "before");
    disk.set("full", true);
    assert!(old.probe::<()>(("SET", "unsure", 1)).is_err());
    let new = successor(&group, old);
    keys.extend(fill(new, "after"));
    assert_none_lost(new, &keys);

    disk.set("full", false);
    old.wait_for("aof_last_write_status", "ok");
    eventually("a handover back", || group.sentinels[0].probe::<()>(("SENTINEL", "FAILOVER", "mymaster")));
    assert_none_lost(successor(&group, new), &keys);
}

#[test]
fn an_fsync_that_hangs_is_not_a_failure() {
    let disk = simulated_disk();
    let group = group_with_its_primary_on(&disk);
    let (before, locks) = (group.epochs(), writer(group.primary(), "lock", &["NX"], 1));
    disk.set("hung", true);
    outlast_a_failover(&locks);
    assert_eq!(group.epochs(), before);
}

#[test]
fn a_sentinel_whose_disk_hangs_stops_no_failover() {
    let disks = [(); 3].map(|()| simulated_disk());
    let group = Plan::group(1).hosts(disks.iter().map(Shim::host).collect()).start();
    let (old, leader) = (group.primary(), group.leader().address());
    let keys = fill(old, "key");
    disks[group.sentinels.iter().position(|sentinel| sentinel.address() == leader).unwrap()].set("hung", true);
    old.kill();
    assert_none_lost(successor(&group, old), &keys);
}
