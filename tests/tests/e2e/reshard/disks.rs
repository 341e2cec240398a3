//! A target's disk may hold up a move or fail it. That loses no key, and stops nothing else.

use std::time::{Duration, Instant};

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Host, Plan, Program, Server, eventually, until};

use super::job::MoveJob;
use super::{TRAVELLER, stored_keys};
use crate::log::disk::simulated_disk;
use crate::shim::Shim;

/// Longer than a reply may wait for the disk.
const LONG_ENOUGH_TO_COUNT_AS_HUNG: Duration = Duration::from_secs(6);

/// The first node is on `disk`, and the second has the key [`TRAVELLER`].
fn cluster_with_target_on(disk: &Shim) -> Deployment {
    let cluster = Plan::cluster(2, 0).sentinels(1).hosts(vec![Host::default(), disk.host()]).start();
    assert_eq!(cluster.nodes[1].client().text(&format!("SET {TRAVELLER} source")), "OK");
    cluster
}

fn reshard_line(target: &Server) -> String {
    format!("reshard --slots {} --to {} --yes", key_slot(TRAVELLER.as_bytes()), target.address())
}

fn arrived_keys(target: &Server) -> usize {
    stored_keys(target, [key_slot(TRAVELLER.as_bytes())].into_iter())
}

#[test]
fn a_target_serves_on_while_a_move_waits_for_its_fsync_and_the_move_can_be_cancelled() {
    let disk = simulated_disk();
    let cluster = cluster_with_target_on(&disk);
    let (target, source) = (&cluster.nodes[0], &cluster.nodes[1]);
    let job = MoveJob::begin_held(&cluster, source, target);
    disk.set("hung", true);
    job.release();
    until("the key to arrive", || arrived_keys(target) == 1);

    let (mut client, began) = (target.client(), Instant::now());
    while began.elapsed() < LONG_ENOUGH_TO_COUNT_AS_HUNG {
        assert_eq!(client.text("SET {b} 1"), "OK");
        assert_eq!(client.text("WAITAOF 1 0 50"), "[0, 0]");
    }
    assert_eq!(job.attempt()["phase"], "copying");

    cluster.cli("jobs cancel 1 --yes").success();
    job.outcome().failure();
    until("the target to drop what has arrived", || arrived_keys(target) == 0);
    assert_eq!(client.text("FLUSHALL"), "OK");
    disk.set("hung", false);
    cluster.cli(&reshard_line(target)).success();
    assert_eq!(target.client().text(&format!("GET {TRAVELLER}")), "source");
}

#[test]
fn keys_that_cannot_be_set_aside_are_neither_dropped_nor_overwritten_by_a_move() {
    let disk = simulated_disk();
    let cluster = cluster_with_target_on(&disk);
    let (target, source) = (&cluster.nodes[0], &cluster.nodes[1]);
    target.terminate();
    let alone = Server::new(Program::Node, &["--dir", target.dir().to_str().unwrap()]);
    alone.start();
    assert_eq!(alone.client().text(&format!("SET {TRAVELLER} alone")), "OK");
    alone.terminate();
    disk.set("cramped", true);
    target.start();
    eventually("the target to serve", || target.probe::<()>(("SET", "{b}", 1)));

    let complaint = cluster.cli(&reshard_line(target)).failure();
    assert!(complaint.contains("already holds keys in slots"), "{complaint}");
    assert!(target.log().contains("cannot set its keys aside"));
    assert_eq!(arrived_keys(target), 1);
    assert_eq!(source.client().text(&format!("GET {TRAVELLER}")), "source");

    disk.set("cramped", false);
    until("the keys to be set aside", || arrived_keys(target) == 0);
    cluster.cli(&reshard_line(target)).success();
    assert_eq!(target.client().text(&format!("GET {TRAVELLER}")), "source");
    assert!(cluster.cli("events --count 1000").success().contains("set-aside-"));
}
