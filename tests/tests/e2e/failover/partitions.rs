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
fn a_replica_that_is_halfway_through_a_full_sync_is_not_promoted() {
    let group = Plan::group(1).relayed().start();
    let primary = group.primary();
    let (replica, keys) = (group.replicas_of(primary)[0], fill(primary, "key"));
    replica.lose_disk();
    primary.client().call::<usize>(("SETRANGE", "ballast", 4 << 20, "x"));
    primary.relay().throttle(200_000);
    replica.start();
    until("the sync to begin", || replica.reports("master_sync_in_progress", "1") && replica.reports("loading", "1"));
    primary.kill();
    wait_until_stuck_without(&group, primary);

    primary.relay().throttle(0);
    primary.start();
    replica.wait_for("master_link_status", "up");
    assert_none_lost(replica, &keys);
}

#[test]
fn a_stalled_replica_is_not_promoted_while_the_one_that_confirmed_is_hidden() {
    let group = Deployment::group(2);
    let old = group.primary();
    let [confirming, stalled] = group.replicas_of(old)[..] else { panic!("two replicas") };
    stalled.freeze();
    let locks = writer(old, "lock", &["NX"], 100);
    locks.advance(10);
    confirming.freeze();
    old.kill();
    stalled.thaw();
    until("both to be down", || group.cli("events").stdout.contains(&format!("{} is down", confirming.address())));
    until("the shard to wait", || group.cli("status").stdout.contains("may be only on"));
    assert_eq!(stalled.client().info("role"), "slave");

    confirming.thaw();
    confirming.wait_for("role", "master");
    assert_none_lost(confirming, &locks.stop());
}

#[test]
fn a_primary_that_stays_cut_off_hangs_up_on_its_clients() {
    let group = Plan::group(1).relayed().start();
    let old = group.primary();
    let mut clients = [old.wire(), old.wire()];
    clients[0].send("PING\r\n").expect("+PONG\r\n");
    clients[1].send("BLPOP queue 0\r\n");
    old.wait_for("blocked_clients", "1");
    old.relay().cut();
    clients.iter_mut().for_each(|client| assert_eq!(client.until_closed(), ""));
}

#[test]
fn a_leader_without_a_majority_decides_nothing() {
    let group = Deployment::group(1);
    let (leader, old) = (group.leader(), group.primary());
    let (replica, keys) = (group.replicas_of(old)[0], fill(old, "key"));
    let followers: Vec<_> = group.sentinels.iter().filter(|sentinel| sentinel.port() != leader.port()).collect();
    followers.iter().for_each(|follower| follower.kill());
    old.kill();

    // Asked at once, it still takes itself for the leader.
    let (mut operator, voters) = (leader.client(), leader.client().info("raft_voters"));
    operator.send("SENTINEL FAILOVER mymaster");
    let removal = group.cli(&format!("sentinel remove {} --yes --timeout 1", followers[1].address()));
    assert!(!removal.succeeded() && operator.receive() != "OK");
    assert_eq!(leader.client().info("raft_voters"), voters);

    leader.wait_for("raft_leader", "");
    assert!(leader.client().text("SENTINEL CKQUORUM mymaster").starts_with("NOQUORUM 1 usable"));
    assert_eq!(group.primary_according_to(leader, ""), Ok(Some(old.address())));
    assert_eq!(replica.client().info("role"), "slave");

    followers[0].start();
    assert_none_lost(successor(&group, old), &keys);
}
