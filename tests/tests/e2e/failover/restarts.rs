//! Nodes that come back empty or stale never overwrite a better copy.

use picket_tests::{Deployment, Plan, Server, until};

use super::{assert_none_lost, count_lost, fill, successor, wait_until_stuck_without, writer};

/// Leaves a group whose only running node lacks the writes that its dead primary acknowledged last.
///
/// Returns that node, the dead one, the keys that both have, and the keys that only the dead one has.
fn strand_a_stale_node(group: &Deployment) -> (&Server, &Server, Vec<String>, Vec<String>) {
    let stale = group.primary();
    let shared = fill(stale, "shared");
    stale.kill();
    let fresh = successor(group, stale);
    let latest = fill(fresh, "latest");
    fresh.kill();
    stale.start();
    (stale, fresh, shared, latest)
}

#[test]
fn a_primary_that_restarts_empty_before_anyone_notices_is_refilled() {
    let group = Plan::group(1).node_flags(&["--appendonly", "no", "--save", ""]).start();
    let old = group.primary();
    let keys = fill(old, "key");
    group.sentinels.iter().for_each(Server::freeze);
    old.restart();
    group.sentinels.iter().for_each(Server::thaw);
    assert_none_lost(successor(&group, old), &keys);
    group.wait_until_whole();
    assert_none_lost(old, &keys);
}

#[test]
fn a_primary_that_lost_its_disk_returns_as_a_replica() {
    let group = Deployment::group(1);
    let old = group.primary();
    let keys = fill(old, "key");
    old.lose_disk();
    old.start();
    assert_none_lost(successor(&group, old), &keys);
    old.wait_for("master_link_status", "up");
    assert_none_lost(old, &keys);
}

#[test]
fn all_comes_back_unaided_after_every_process_is_killed() {
    let group = Deployment::group(2);
    let mut keys = Vec::new();
    for (first, prefix) in ["one", "two", "three"].into_iter().enumerate() {
        let writer = writer(group.primary(), prefix, &[], 16);
        writer.advance(10);
        group.servers().for_each(Server::kill);
        keys.extend(writer.stop());

        group.sentinels.iter().for_each(Server::spawn);
        group.nodes.iter().cycle().skip(first).take(3).for_each(Server::start);
        until("the group to serve", || group.primary().probe::<()>(("SET", "probe", 1)).is_ok());
        group.wait_until_whole();
        assert_none_lost(group.primary(), &keys);
    }
}

#[test]
fn a_replica_that_fell_behind_is_not_promoted() {
    let group = Deployment::group(1);
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    replica.kill();
    let keys = fill(primary, "key");
    primary.kill();
    replica.start();
    wait_until_stuck_without(&group, primary);

    primary.start();
    assert_none_lost(successor(&group, replica), &keys);
}

#[test]
fn a_stale_former_primary_waits_until_an_operator_accepts_the_loss() {
    let group = Deployment::group(1);
    let (stale, fresh, shared, latest) = strand_a_stale_node(&group);
    wait_until_stuck_without(&group, fresh);

    group.cli(&format!("failover --to {} --accept-loss --yes", stale.address())).success();
    assert_none_lost(stale, &shared);
    assert_eq!(count_lost(stale, &latest), latest.len());
}

#[test]
fn a_cache_can_choose_to_go_on_from_a_stale_copy() {
    let group = Deployment::group(1);
    assert_eq!(group.sentinels[0].client().text("SENTINEL SET mymaster failover-accept-loss yes"), "OK");
    let (stale, fresh, shared, _) = strand_a_stale_node(&group);
    assert_eq!(successor(&group, fresh).address(), stale.address());
    assert_none_lost(stale, &shared);
}
