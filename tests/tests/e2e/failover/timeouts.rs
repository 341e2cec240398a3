//! What must not cause a failover, and the limit to that.

use picket_tests::{BUSY_SCRIPT, Deployment, Plan, Server};

use super::{LONG_ENOUGH_TO_FAIL_OVER, assert_none_lost, fill, outlast_a_failover, successor, writer};

#[test]
fn a_shard_serves_on_with_every_sentinel_down() {
    let group = Deployment::group(1);
    let primary = group.primary();
    let locks = writer(primary, "lock", &["NX"], 1);
    group.sentinels.iter().for_each(Server::kill);
    outlast_a_failover(&locks);

    group.sentinels.iter().for_each(Server::start);
    group.wait_until_whole();
    assert_eq!(group.primary().address(), primary.address());
}

#[test]
fn a_long_script_is_not_a_failure() {
    let group = Deployment::group(1);
    let before = group.epochs();
    let milliseconds = LONG_ENOUGH_TO_FAIL_OVER.as_millis() as u64;
    assert_eq!(group.primary().client().call::<u64>(("EVAL", BUSY_SCRIPT, 1, "runs", milliseconds)), 1);
    assert_eq!(group.epochs(), before);
}

#[test]
fn a_primary_that_answers_pings_but_stays_stuck_is_replaced() {
    let group = Plan::group(1).sentinel_flags(&["--busy-after-milliseconds", "700"]).start();
    let old = group.primary();
    let keys = fill(old, "key");
    let mut stuck = old.wire();
    stuck.send("EVAL \"redis.call('SET', 'half', 1) while true do end\" 0\r\n");
    let new = successor(&group, old);
    assert_none_lost(new, &keys);
    assert_eq!(new.client().text("EXISTS half"), "0");
}

#[test]
fn a_frozen_replica_is_left_behind_and_taken_back() {
    let group = Deployment::group(1);
    let (before, primary) = (group.epochs(), group.primary());
    let (replica, locks) = (group.replicas_of(primary)[0], writer(primary, "lock", &["NX"], 1));
    replica.freeze();
    locks.advance(50);
    replica.thaw();
    group.wait_until_whole();
    assert_eq!(group.epochs(), before);

    primary.kill();
    assert_none_lost(successor(&group, primary), &locks.stop());
}
