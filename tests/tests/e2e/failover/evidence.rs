//! No topology, stale or foreign, makes a node drop or replace keys of which it may hold the last copy.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use picket_protocol::resp::split_words;
use picket_tests::{Deployment, Plan, Program, Server, eventually, scratch_folder, until};
use redis::Commands;

use super::{assert_none_lost, fill, successor};

fn files_named(node: &Server, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(node.dir()).unwrap().map(|entry| entry.unwrap().path());
    let fits = |name: &str| name.starts_with(prefix) && name.ends_with(suffix);
    files.filter(|path| fits(path.file_name().unwrap().to_str().unwrap())).collect()
}

fn files_set_aside(node: &Server) -> Vec<PathBuf> {
    files_named(node, "set-aside-", ".rdb")
}

/// Gives up what `primary` alone has, for its `stale` replica, which is not running.
fn accept_loss_of(deployment: &Deployment, primary: &Server, stale: &Server) {
    primary.kill();
    stale.start();
    let line = format!("failover --yes --accept-loss --to {}", stale.address());
    until("the stale replica to be promoted", || deployment.cli(&line).succeeded());
}

/// A new standalone node that has loaded the snapshot.
fn node_with(snapshot: &Path) -> Server {
    let node = Server::new(Program::Node, &[]);
    fs::create_dir_all(node.dir()).unwrap();
    fs::copy(snapshot, node.dir().join("dump.rdb")).unwrap();
    node.start();
    node
}

/// How many keys a new node finds in the one log that `node` has kept.
fn keys_in_kept_log(node: &Server) -> usize {
    let [kept] = &files_named(node, "replaced-", "")[..] else { panic!("not one folder: {}", node.log()) };
    let reader = Server::new(Program::Node, &[]);
    copy_folder(kept, &reader.dir());
    reader.start();
    reader.client().call("DBSIZE")
}

fn copy_folder(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-rT").args([from, to]).status().unwrap().success());
}

fn join_as_replica(cluster: &Deployment, node: &Server, primary: &Server) {
    let line = format!("add-node --yes --replica-of {} {}", primary.address(), node.address());
    until("the node to join", || cluster.cli(&line).succeeded());
    wait_until_following(node, primary);
}

fn wait_until_following(node: &Server, primary: &Server) {
    node.wait_for("master_port", &primary.address().port().to_string());
    node.wait_for("master_link_status", "up");
}

fn rewind_sentinel(deployment: &Deployment, meanwhile: impl FnOnce()) {
    stop_and_rewind(deployment, meanwhile);
    deployment.servers().for_each(Server::start);
}

/// Runs `meanwhile`, and then puts every process down and the lone sentinel's store back as it was before.
fn stop_and_rewind(deployment: &Deployment, meanwhile: impl FnOnce()) {
    let (sentinel, folder) = (&deployment.sentinels[0], scratch_folder());
    let (store, backup) = (sentinel.dir().join("sentinel.redb"), folder.path().join("backup"));
    sentinel.terminate();
    fs::copy(&store, &backup).unwrap();
    sentinel.start();
    meanwhile();
    deployment.servers().filter(|server| server.is_running()).for_each(Server::kill);
    fs::copy(&backup, &store).unwrap();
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
fn a_node_that_a_restored_sentinel_takes_for_another_shards_primary_returns_to_the_one_that_it_led() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (mover, old) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let (heir, stale) = (cluster.replicas_of(mover)[0], cluster.replicas_of(old)[0]);
    let (earlier, mut later) = (fill(mover, "{bar}"), Vec::new());
    rewind_sentinel(&cluster, || {
        cluster.cli(&format!("failover --yes --to {}", heir.address())).success();
        stale.kill();
        cluster.cli(&format!("replicate --yes {} {}", mover.address(), old.address())).success();
        old.kill();
        mover.wait_for("role", "master");
        later = fill(mover, "{foo}");
    });
    until("the node to lead that shard again", || mover.probe::<bool>(("EXISTS", &later[0])).is_ok_and(|found| found));
    assert_none_lost(mover, &later);
    heir.wait_for("role", "master");
    assert_none_lost(heir, &earlier);
}

#[test]
fn a_node_that_changed_shards_returns_although_a_stale_member_has_told_the_restored_sentinel_of_its_epoch() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (mover, old) = (cluster.replicas_of(cluster.primary_of("bar"))[0], cluster.primary_of("foo"));
    let (stale, mut keys) = ([old, cluster.replicas_of(old)[0]], Vec::new());
    stop_and_rewind(&cluster, || {
        cluster.cli(&format!("replicate --yes {} {}", mover.address(), old.address())).success();
        cluster.cli(&format!("failover --yes --to {}", mover.address())).success();
        fill(mover, "{foo}shared");
        assert_eq!(mover.client().text("WAIT 2 0"), "2");
        stale.into_iter().for_each(Server::kill);
        keys = fill(mover, "{foo}");
    });
    stale.into_iter().chain(&cluster.sentinels).for_each(Server::start);
    until("the rewind to be on record", || cluster.cli("events").stdout.contains("the sentinels have lost"));
    mover.start();
    mover.wait_for("role", "master");
    assert_none_lost(mover, &keys);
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
fn a_replica_that_was_flushed_without_its_sentinels_loses_to_an_equal_that_was_not() {
    let group = Plan::group(2).sentinels(1).start();
    let primary = group.primary();
    let [flushed, intact] = group.replicas_of(primary)[..] else { panic!("not two replicas") };
    let keys = fill(primary, "key");
    assert_eq!(primary.client().text("WAIT 2 0"), "2");
    group.servers().for_each(Server::kill);
    primary.lose_disk();

    let alone = Server::new(Program::Node, &["--dir", flushed.dir().to_str().unwrap()]);
    alone.start();
    assert_eq!(alone.client().text("FLUSHALL"), "OK");
    alone.terminate();
    flushed.add_flags(&["--replica-priority", "1"]);
    group.servers().for_each(Server::start);

    assert_none_lost(successor(&group, primary), &keys);
    assert!(intact.reports("role", "master"));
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
fn function_libraries_are_set_aside_even_where_there_is_no_key() {
    let (primary, node) = (Server::node(&[]), Server::node(&[]));
    let library = "#!lua name=own\nredis.register_function('seven', function() return 7 end)";
    node.client().call::<()>(("FUNCTION", "LOAD", library));
    node.client().call::<()>(("REPLICAOF", "127.0.0.1", primary.port()));
    node.wait_for("master_link_status", "up");
    let [snapshot] = &files_set_aside(&node)[..] else { panic!("not one file: {}", node.log()) };
    assert_eq!(node_with(snapshot).client().text("FCALL seven 0"), "7");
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

#[test]
fn keys_that_moved_in_are_listed_with_the_other_writes_that_a_new_primary_lacks() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let stale = cluster.replicas_of(target)[0];
    assert_eq!(source.client().text("SET bar value EX 1000"), "OK");
    assert_eq!(source.client().text("RPUSH {bar}list a b"), "2");
    stale.terminate();
    cluster.cli(&format!("reshard --yes --slots 5061 --to {}", target.address())).success();
    accept_loss_of(&cluster, target, stale);
    target.start();
    target.wait_for("master_link_status", "up");

    let [list] = &files_named(target, "unreplicated-", ".txt")[..] else { panic!("not one file: {}", target.log()) };
    let mut client = stale.client();
    for line in fs::read_to_string(list).unwrap().lines().filter(|line| !line.starts_with('#')) {
        client.call::<()>(split_words(line.as_bytes()).unwrap());
    }
    assert_eq!([client.text("GET bar"), client.text("LRANGE {bar}list 0 -1")], ["value", "[a, b]"]);
    assert!((1..=1000).contains(&client.call::<i64>(("TTL", "bar"))));
}

#[test]
fn a_node_that_changes_shards_keeps_its_log_however_well_its_old_shard_seems() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (old, other) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let (stale, mere_copy) = (cluster.replicas_of(old)[0], cluster.replicas_of(other)[0]);
    let copied = fill(other, "{foo}");
    stale.terminate();
    let keys = fill(old, "{bar}");
    accept_loss_of(&cluster, old, stale);
    cluster.cli(&format!("remove-node --yes {}", old.address())).success();
    old.start();
    let line = format!("add-node --yes --replica-of {} {}", other.address(), old.address());
    until("the old primary to join another shard", || cluster.cli(&line).succeeded());
    old.wait_for("master_link_status", "up");
    assert_eq!(keys_in_kept_log(old), keys.len());

    cluster.cli(&format!("replicate --yes {} {}", mere_copy.address(), stale.address())).success();
    until("the copy to be replaced", || mere_copy.probe::<usize>("DBSIZE").is_ok_and(|count| count == 0));
    assert_eq!(keys_in_kept_log(mere_copy), copied.len());
    until("the check to pass", || cluster.cli("check").succeeded());
    assert!(cluster.cli("check").success().contains("delete it"));
}

#[test]
fn a_node_that_ran_alone_is_no_mere_copy_even_if_its_log_has_forgotten_its_old_shard() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (node, other) = (cluster.replicas_of(cluster.primary_of("bar"))[0], cluster.primary_of("foo"));
    cluster.cli(&format!("remove-node --yes {}", node.address())).success();
    node.terminate();

    let alone = Server::new(Program::Node, &["--dir", node.dir().to_str().unwrap()]);
    alone.start();
    assert_eq!(alone.client().text("CONFIG SET appendonly no"), "OK");
    let keys = fill(&alone, "own");
    assert_eq!(alone.client().text("CONFIG SET appendonly yes"), "OK");
    alone.wait_for("aof_rewrite_in_progress", "0");
    alone.terminate();
    node.start();

    let line = format!("add-node --yes --replica-of {} {}", other.address(), node.address());
    until("the node to join another shard", || cluster.cli(&line).succeeded());
    assert_eq!(keys_in_kept_log(node), keys.len());
}

#[test]
fn a_replica_that_leaves_a_primary_that_has_died_unnoticed_keeps_its_log() {
    let plan = Plan::cluster(2, 2).sentinels(1).sentinel_flags(&["--down-after-milliseconds", "60000"]);
    let mut cluster = plan.start();
    let newcomer = cluster.add_node();
    let (old, other) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let [replica, removed] = cluster.replicas_of(old)[..] else { panic!("not two replicas") };
    let keys = fill(old, "{bar}");
    assert_eq!(old.client().text("WAIT 2 0"), "2");
    cluster.cli(&format!("remove-node --yes {}", removed.address())).success();
    old.freeze();

    let moves = [
        (removed, cluster.node_at(newcomer), format!("add-node --yes {newcomer} {}", removed.address())),
        (replica, other, format!("replicate --yes {} {}", replica.address(), other.address())),
    ];
    thread::scope(|scope| {
        for (node, primary, line) in &moves {
            scope.spawn(|| cluster.cli(line));
            wait_until_following(node, primary);
        }
        // The commands wait until it has heard of the change.
        old.thaw();
    });
    assert_eq!([removed, replica].map(keys_in_kept_log), [keys.len(); 2]);
}

#[test]
fn a_replica_keeps_its_log_although_its_old_primary_was_well_when_the_sync_began() {
    let cluster = Plan::cluster(2, 1).sentinels(1).relayed().start();
    let (old, other) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let mover = cluster.replicas_of(old)[0];
    let keys = fill(old, "{bar}");
    assert_eq!(old.client().text("WAIT 1 0"), "1");
    let noise = "for i = 1, 20000 do redis.call('SADD', KEYS[1], redis.sha1hex(i)) end";
    other.client().call::<()>(("EVAL", noise, 1, "foo"));
    other.relay().throttle(500_000);
    thread::scope(|scope| {
        scope.spawn(|| cluster.cli(&format!("replicate --yes {} {}", mover.address(), other.address())));
        mover.wait_for("loading", "1");
        old.lose_disk();
    });
    wait_until_following(mover, other);
    assert_eq!(keys_in_kept_log(mover), keys.len());
}

#[test]
fn a_replica_that_a_restored_sentinel_sends_back_to_its_old_shard_keeps_its_log() {
    let cluster = Plan::cluster(2, 1).sentinels(1).sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let (home, lost) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let mover = cluster.replicas_of(home)[0];
    let keys = fill(lost, "{foo}");
    stop_and_rewind(&cluster, || {
        let line = format!("replicate --yes {} {}", mover.address(), lost.address());
        until("the replica to move", || cluster.cli(&line).succeeded());
        wait_until_following(mover, lost);
    });
    lost.start();
    lost.freeze();
    [home, mover, &cluster.sentinels[0]].into_iter().for_each(Server::start);
    wait_until_following(mover, home);
    assert_eq!(keys_in_kept_log(mover), keys.len());
}

#[test]
fn a_shard_that_began_as_a_copy_of_another_does_not_continue_its_log() {
    // The node is first behind the place where the two logs part, and then past it.
    for later_writes in [0, 1] {
        let cluster = Plan::cluster(1, 2).sentinels(1).start();
        let primary = cluster.primary_of("bar");
        let [node, offshoot] = cluster.replicas_of(primary)[..] else { panic!("not two replicas") };
        let keys = fill(primary, "{bar}");
        assert_eq!(primary.client().text("WAIT 2 0"), "2");
        cluster.cli(&format!("remove-node --yes {}", offshoot.address())).success();
        cluster.cli(&format!("add-node --yes {}", offshoot.address())).success();
        until("the new shard to be empty", || offshoot.probe::<usize>("DBSIZE") == Ok(0));
        for _ in 0..later_writes {
            assert_eq!(primary.client().text("INCR bar"), "1");
        }
        cluster.cli(&format!("remove-node --yes {}", node.address())).success();

        join_as_replica(&cluster, node, offshoot);
        assert_eq!(keys_in_kept_log(node), keys.len() + later_writes);
    }
}

#[test]
fn a_replica_that_rejoins_its_shard_keeps_its_log_only_if_slots_have_moved_since() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let node = cluster.replicas_of(source)[0];
    let keys = fill(source, "{bar}");
    assert_eq!(source.client().text("WAIT 1 0"), "1");
    cluster.cli(&format!("remove-node --yes {}", node.address())).success();
    join_as_replica(&cluster, node, source);
    assert!(files_named(node, "replaced-", "").is_empty());

    cluster.cli(&format!("remove-node --yes {}", node.address())).success();
    cluster.cli(&format!("reshard --yes --slots 5061 --to {}", target.address())).success();
    until("the source to drop the slot", || source.probe::<usize>("DBSIZE") == Ok(0));
    join_as_replica(&cluster, node, source);
    assert_eq!(keys_in_kept_log(node), keys.len());
    assert!(files_set_aside(source).is_empty());
    until("the check to pass", || cluster.cli("check").succeeded());
}

#[test]
fn a_snapshot_from_before_a_move_is_no_mere_copy() {
    let cluster = Plan::cluster(2, 1).sentinels(1).node_flags(&["--appendonly", "no"]).start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let node = cluster.replicas_of(source)[0];
    let keys = fill(source, "{bar}");
    assert_eq!(source.client().text("WAIT 1 0"), "1");
    assert!(node.terminate().success());
    cluster.cli(&format!("reshard --yes --slots 5061 --to {}", target.address())).success();
    until("the source to drop the slot", || source.probe::<usize>("DBSIZE") == Ok(0));
    node.start();
    wait_until_following(node, source);

    let [snapshot] = &files_set_aside(node)[..] else { panic!("not one file: {}", node.log()) };
    assert_none_lost(&node_with(snapshot), &keys);
}

#[test]
fn nodes_that_are_restored_to_before_a_move_set_the_moved_slots_aside() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let keys = fill(source, "{bar}");
    let backups = [source, target].map(|node| (node, scratch_folder()));
    for (node, backup) in &backups {
        copy_folder(&node.dir(), backup.path());
    }
    cluster.cli(&format!("reshard --yes --slots 5061 --to {}", target.address())).success();
    for (node, backup) in &backups {
        node.lose_disk();
        copy_folder(backup.path(), &node.dir());
        node.start();
    }

    until("the file to be on record", || cluster.cli("events").stdout.contains("set-aside-"));
    assert_none_lost(&node_with(&files_set_aside(source)[0]), &keys);
    assert!(source.log().contains("the log ends before the last slot move"));
}

#[test]
fn a_huge_value_that_moved_in_is_set_aside_since_no_list_could_bring_it_back() {
    let cluster = Plan::cluster(2, 1).sentinels(1).start();
    let (source, target) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let stale = cluster.replicas_of(target)[0];
    assert_eq!(source.client().text("SETRANGE bar 2000000 x"), "2000001");
    stale.terminate();
    cluster.cli(&format!("reshard --yes --slots 5061 --to {}", target.address())).success();
    accept_loss_of(&cluster, target, stale);
    target.start();
    target.wait_for("master_link_status", "up");

    let [snapshot] = &files_set_aside(target)[..] else { panic!("not one file: {}", target.log()) };
    assert_eq!(node_with(snapshot).client().text("GETRANGE bar 2000000 -1"), "x");
}

#[test]
fn a_member_that_started_from_a_snapshot_saves_nothing_over_it_after_a_failed_sync() {
    let group = Plan::group(1).sentinels(1).relayed().node_flags(&["--appendonly", "no"]).start();
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    let keys = fill(primary, "key");
    assert_eq!(primary.client().text("WAIT 1 0"), "1");
    assert!(replica.terminate().success());
    assert_eq!(primary.client().text("SETRANGE ballast 8000000 x"), "8000001");
    primary.relay().throttle(200_000);
    replica.spawn();
    until("the sync to begin", || replica.reports("master_sync_in_progress", "1") && replica.reports("loading", "1"));
    primary.relay().cut();
    primary.kill();
    replica.wait_for("loading", "0");

    assert!(replica.terminate().success());
    assert_none_lost(&node_with(&replica.dir().join("dump.rdb")), &keys);
}

#[test]
fn a_snapshot_counts_as_a_mere_copy_only_if_the_primary_has_all_that_is_in_it() {
    let old = Server::node(&["--appendonly", "no"]);
    let new = Server::node(&["--appendonly", "no", "--replicaof", "127.0.0.1", &old.port().to_string()]);
    new.wait_for("master_link_status", "up");
    fill(&old, "shared");
    assert_eq!(old.client().text("WAIT 1 0"), "1");
    assert!(new.terminate().success());
    new.start();
    new.wait_for("master_link_status", "up");
    assert!(files_set_aside(&new).is_empty());

    assert_eq!(new.client().text("REPLICAOF NO ONE"), "OK");
    let keys = fill(&old, "own");
    assert!(old.terminate().success());
    old.add_flags(&["--replicaof", "127.0.0.1", &new.port().to_string()]);
    old.start();
    old.wait_for("master_link_status", "up");
    let [snapshot] = &files_set_aside(&old)[..] else { panic!("not one file: {}", old.log()) };
    assert_none_lost(&node_with(snapshot), &keys);
}

#[test]
fn a_snapshot_does_not_speak_for_data_that_came_from_a_later_log() {
    let old = Server::node(&[]);
    let new = Server::node(&["--replicaof", "127.0.0.1", &old.port().to_string()]);
    new.wait_for("master_link_status", "up");
    fill(&old, "shared");
    assert_eq!(old.client().text("WAIT 1 0"), "1");
    assert_eq!(old.client().text("SAVE"), "OK");
    assert_eq!(new.client().text("REPLICAOF NO ONE"), "OK");
    let keys = fill(&old, "own");
    old.kill();

    old.add_flags(&["--appendonly", "no", "--replicaof", "127.0.0.1", &new.port().to_string()]);
    old.start();
    old.wait_for("master_link_status", "up");
    let [snapshot] = &files_set_aside(&old)[..] else { panic!("not one file: {}", old.log()) };
    assert_none_lost(&node_with(snapshot), &keys);
}
