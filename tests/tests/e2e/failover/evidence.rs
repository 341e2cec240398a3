//! No topology, stale or foreign, makes a node drop or replace keys of which it may hold the last copy.

use std::fs;
use std::path::{Path, PathBuf};

use picket_tests::{Deployment, Plan, Program, Server, eventually, scratch_folder, until};
use redis::Commands;

use super::{assert_none_lost, fill, successor};

fn files_set_aside(node: &Server) -> Vec<PathBuf> {
    let files = fs::read_dir(node.dir()).unwrap().map(|entry| entry.unwrap().path());
    let is_set_aside = |name: &str| name.starts_with("set-aside-") && name.ends_with(".rdb");
    files.filter(|path| is_set_aside(path.file_name().unwrap().to_str().unwrap())).collect()
}

/// A new standalone node that has loaded the snapshot.
fn node_with(snapshot: &Path) -> Server {
    let node = Server::new(Program::Node, &[]);
    fs::create_dir_all(node.dir()).unwrap();
    fs::copy(snapshot, node.dir().join("dump.rdb")).unwrap();
    node.start();
    node
}

/// Runs `meanwhile`, and then puts every process down and the lone sentinel's store back as it was before.
fn rewind_sentinel(deployment: &Deployment, meanwhile: impl FnOnce()) {
    let (sentinel, folder) = (&deployment.sentinels[0], scratch_folder());
    let (store, backup) = (sentinel.dir().join("sentinel.redb"), folder.path().join("backup"));
    sentinel.terminate();
    fs::copy(&store, &backup).unwrap();
    sentinel.start();
    meanwhile();
    deployment.servers().filter(|server| server.is_running()).for_each(Server::kill);
    fs::copy(&backup, &store).unwrap();
    deployment.servers().for_each(Server::start);
}

#[test]
fn a_cluster_node_that_holds_keys_is_not_taken_for_an_empty_one() {
    let source = Server::node(&[]);
    fill(&source, "key");
    assert_eq!(source.client().text("SAVE"), "OK");
    let mut cluster = Plan::cluster(1, 0).sentinels(1).start();
    let address = cluster.add_node();
    let node = cluster.node_at(address);
    node.kill();
    fs::remove_dir_all(node.dir().join("log")).unwrap();
    fs::copy(source.dir().join("dump.rdb"), node.dir().join("dump.rdb")).unwrap();
    node.start();

    for role in ["", "--replica-of 1"] {
        let refusal = cluster.cli(&format!("add-node --yes {role} {address}")).failure();
        assert!(refusal.contains("holds 100 keys") && !refusal.contains("FLUSHALL"), "{refusal}");
    }
}

#[test]
fn slots_that_a_restored_sentinel_does_not_know_have_moved_are_kept() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    rewind_sentinel(&cluster, || {
        eventually("a move", || match cluster.cli(&format!("reshard --yes --slots 5061 --to {}", target.address())) {
            outcome if outcome.succeeded() => Ok(()),
            outcome => Err(outcome),
        });
        cluster.cluster_client().set::<_, _, ()>("bar", 1).unwrap();
    });

    for node in [source, target] {
        node.wait_for("picket_faults", "outdated-topology");
    }
    until("the check to say so", || cluster.cli("check").stdout.contains("newer than the sentinels' state"));
    assert_eq!(target.client().text("CLUSTER GETKEYSINSLOT 5061 10"), "[bar]");
    assert!(source.client().text("GET bar").starts_with("CLUSTERDOWN"));
}

#[test]
fn a_failover_that_a_restored_sentinel_does_not_know_of_loses_nothing() {
    let group = Plan::group(1).sentinels(1).start();
    let (old, mut keys) = (group.primary(), Vec::new());
    rewind_sentinel(&group, || {
        old.kill();
        keys = fill(successor(&group, old), "later");
    });
    assert_none_lost(successor(&group, old), &keys);
    until("the rewind to be on record", || group.cli("events").stdout.contains("the sentinels have lost"));
}

#[test]
fn a_replica_does_not_copy_another_cluster_at_its_primarys_address() {
    let (ours, theirs) = (Plan::group(1).sentinels(1).start(), Plan::group(0).sentinels(1).start());
    let (old, stranger) = (ours.primary(), theirs.primary());
    let replica = ours.replicas_of(old)[0];
    let keys = fill(old, "ours");
    assert_eq!(old.client().text("WAIT 1 0"), "1");
    ours.sentinels[0].kill();
    old.kill();
    stranger.kill();
    stranger.swap_ports(old);
    stranger.start();

    until("the replica to be turned away", || replica.log().contains("not a member of that cluster"));
    assert_none_lost(replica, &keys);
}

#[test]
fn what_a_member_logs_without_its_sentinels_wins_no_election() {
    let group = Plan::group(1).sentinels(1).start();
    let primary = group.primary();
    let stale = group.replicas_of(primary)[0];
    stale.terminate();
    let keys = fill(primary, "key");
    primary.terminate();

    let alone = Server::new(Program::Node, &["--dir", stale.dir().to_str().unwrap()]);
    alone.start();
    (0..10).for_each(|round| drop(fill(&alone, &format!("scratch{round}"))));
    alone.terminate();
    stale.start();
    stale.wait_for("master_port", &primary.port().to_string());
    primary.start();

    assert_none_lost(successor(&group, stale), &keys);
}

#[test]
fn a_replica_sets_its_keys_aside_before_it_copies_a_primary_that_came_back_empty() {
    let primary = Server::node(&[]);
    let replica = Server::node(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    let keys = fill(&primary, "key");
    assert_eq!(primary.client().text("WAIT 1 0"), "1");
    assert!(files_set_aside(&replica).is_empty());
    primary.lose_disk();
    primary.start();

    until("the replica to follow", || replica.probe::<usize>("DBSIZE").is_ok_and(|count| count == 0));
    let [snapshot] = &files_set_aside(&replica)[..] else { panic!("not one file: {}", replica.log()) };
    assert_none_lost(&node_with(snapshot), &keys);
}

#[test]
fn keys_that_no_move_explains_are_set_aside_before_they_are_dropped() {
    let source = Server::node(&[]);
    let keys = fill(&source, "key");
    assert_eq!(source.client().text("SAVE"), "OK");
    let cluster = Plan::cluster(2, 0).sentinels(1).node_flags(&["--appendonly", "no"]).start();
    let node = &cluster.nodes[0];
    node.kill();
    fs::copy(source.dir().join("dump.rdb"), node.dir().join("dump.rdb")).unwrap();
    node.start();

    until("the file to be on record", || cluster.cli("events").stdout.contains("set-aside-"));
    let set_aside: usize = node_with(&files_set_aside(node)[0]).client().call("DBSIZE");
    assert_eq!(set_aside + node.client().call::<usize>("DBSIZE"), keys.len());
}
