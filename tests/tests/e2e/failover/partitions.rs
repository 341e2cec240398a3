//! A primary is cut off from its sentinels and replicas, and its clients stay with it.

use picket_tests::{Deployment, Plan, Server, until};

use super::{assert_none_lost, count_lost, fill, successor, wait_until_stuck_without, writer};

/// Cuts the primary off under load. Returns its successor, the plain writes and the locks that it acknowledged.
fn cut_off_the_primary(group: &Deployment) -> (&Server, Vec<String>, Vec<String>) {
    let old = group.primary();
    let (plain, locks) = (writer(old, "plain", &[], 1), writer(old, "lock", &["NX"], 1));
    let mut reader = old.wire();
    reader.send("PING\r\n").expect("+PONG\r\n");
    plain.advance(20);
    locks.advance(20);
    old.relay().cut();
    let new = successor(group, old);
    reader.send("GET probe\r\nSET late x\r\n");
    old.relay().heal();

    let replies = reader.until_closed();
    assert!(!replies.contains("$-1") && !replies.contains("+OK"), "it answered after its successor: {replies:?}");
    group.wait_until_whole();
    (new, plain.stop(), locks.stop())
}

#[test]
fn it_loses_no_lock_and_sets_aside_the_plain_writes_that_only_it_had() {
    let group = Plan::group(1).relayed().start();
    let (new, plain, locks) = cut_off_the_primary(&group);
    assert_none_lost(new, &locks);

    let (kept, lost) = plain.split_at(plain.len() - count_lost(new, &plain));
    assert_none_lost(new, kept);
    until("the loss to be on record", || lost.is_empty() || group.cli("events --json").success().contains(r#""loss""#));
}

#[test]
fn it_loses_nothing_when_all_writes_are_confirmed() {
    let group = Plan::group(1).relayed().node_flags(&["--confirm-writes", "all"]).start();
    let (new, plain, locks) = cut_off_the_primary(&group);
    assert_none_lost(new, &[plain, locks].concat());
}

#[test]
fn a_replica_that_has_not_finished_its_first_sync_is_not_promoted() {
    let group = Plan::group(1).relayed().start();
    let primary = group.primary();
    let (replica, keys) = (group.replicas_of(primary)[0], fill(primary, "key"));
    replica.lose_disk();
    primary.relay().cut();
    replica.start();
    wait_until_stuck_without(&group, primary);

    primary.relay().heal();
    group.wait_until_whole();
    assert_none_lost(replica, &keys);
}

#[test]
fn a_leader_without_a_majority_decides_nothing() {
    let group = Deployment::group(1);
    let (leader, old) = (group.leader(), group.primary());
    let (replica, keys) = (group.replicas_of(old)[0], fill(old, "key"));
    let followers: Vec<_> = group.sentinels.iter().filter(|sentinel| sentinel.port() != leader.port()).collect();
    followers.iter().for_each(|follower| follower.kill());
    old.kill();

    leader.wait_for("raft_leader", "");
    assert!(leader.client().text("SENTINEL CKQUORUM mymaster").starts_with("NOQUORUM 1 usable"));
    assert_eq!(group.primary_according_to(leader, ""), Ok(Some(old.address())));
    assert_eq!(replica.client().info("role"), "slave");

    followers[0].start();
    assert_none_lost(successor(&group, old), &keys);
}
