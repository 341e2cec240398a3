//! Sentinels that answer, and cannot commit.

use picket_tests::{Deployment, Plan, Server, until};

use crate::log::disk::simulated_disk;
use crate::shim::Shim;

#[track_caller]
fn wait_for_verdict(group: &Deployment, quorum: &str, finding: &str) {
    until("CKQUORUM", || group.sentinels[2].client().text("SENTINEL CKQUORUM mymaster").starts_with(quorum));
    until("the check", || {
        let check = group.cli("check");
        check.stdout.contains(finding) && (check.code == Some(0)) == quorum.starts_with("OK")
    });
}

fn an_idle_majority_on(disk: &Shim, condition: &str) {
    let group = Plan::group(1).hosts(vec![disk.host(), disk.host()]).start();
    let old = group.primary();
    disk.set(condition, true);
    wait_for_verdict(&group, "NOQUORUM", "cannot write its store");
    assert_eq!(group.primary_according_to(&group.sentinels[0], "").unwrap(), Some(old.address()));

    disk.set(condition, false);
    wait_for_verdict(&group, "OK 3 usable", "no problem");
    group.sentinels[0].restart();
    group.sentinels[2].kill();
    old.kill();
    assert_ne!(group.primary().address(), old.address());
}

#[test]
fn hung_disks_are_reported_until_they_work_again() {
    an_idle_majority_on(&simulated_disk(), "hung");
}

#[test]
fn full_disks_are_reported_until_there_is_room() {
    an_idle_majority_on(&Shim::compile(include_str!("full_disk.c")), "full");
}

#[test]
fn sentinels_without_their_data_count_for_nothing() {
    let group = Plan::group(0).start();
    group.sentinels[..2].iter().for_each(Server::lose_disk);
    group.sentinels[..2].iter().for_each(Server::start);
    wait_for_verdict(&group, "NOQUORUM 1 usable", "answers without its data");
}
