//! Processes are known by their ids, wherever they turn up, and keep their state in their data folders.

use std::fs;

use picket_tests::{Deployment, Plan, Program, Server, scratch_folder, until};
use redis::Commands;

use super::{assert_none_lost, fill, successor};

#[test]
fn a_group_heals_when_everything_returns_on_other_addresses() {
    let group = Deployment::group(1);
    let keys = fill(group.primary(), "key");
    group.servers().for_each(Server::kill);

    // The nodes and two sentinels trade places, and the third sentinel is somewhere new.
    let elsewhere = Server::new(Program::Sentinel, &[]);
    group.nodes[0].swap_ports(&group.nodes[1]);
    group.sentinels[0].swap_ports(&group.sentinels[1]);
    group.sentinels[2].swap_ports(&elsewhere);
    group.sentinels.iter().for_each(|sentinel| sentinel.set_flags(&["--peers", &group.peers()]));
    group.nodes.iter().for_each(|node| node.set_flags(&["--sentinels", &group.peers()]));
    group.servers().for_each(Server::start);

    until("the group to serve", || group.nodes.iter().any(|node| node.probe::<()>(("SET", "probe", 1)).is_ok()));
    group.wait_until_whole();
    assert_none_lost(group.primary(), &keys);
    let moved = group.sentinels[2].address().to_string();
    until("the new address to be on record", || group.cli("status").stdout.contains(&moved));
    assert_eq!(group.leader().client().info("raft_voters"), "3");
}

#[test]
fn a_node_of_another_cluster_on_a_recycled_address_is_turned_away() {
    let (ours, theirs) = (Deployment::group(1), Plan::group(0).sentinels(1).start());
    let (old, stranger) = (ours.primary(), theirs.primary());
    let (our_keys, their_keys) = (fill(old, "ours"), fill(stranger, "theirs"));
    old.kill();
    stranger.kill();
    // The stranger remembers its own sentinel, and could rejoin it without ever dialling ours.
    theirs.sentinels[0].kill();
    stranger.swap_ports(old);
    stranger.set_flags(&["--sentinels", &ours.peers()]);
    stranger.start();

    until("the stranger to be told", || stranger.log().contains("another cluster"));
    assert_none_lost(successor(&ours, old), &our_keys);
    assert_eq!(ours.leader().client().info("sentinel_nodes"), "2");

    theirs.sentinels[0].start();
    stranger.set_flags(&["--sentinels", &theirs.peers()]);
    stranger.restart();
    assert_none_lost(stranger, &their_keys);
}

#[test]
fn host_names_are_dialled_and_given_to_clients() {
    let group = Plan::group(1).node_flags(&["--cluster-announce-ip", "localhost"]).start_processes();
    let [first, second] = [0, 1].map(|at| format!("localhost:{}", group.nodes[at].port()));
    group.cli(&format!("create --replicas 1 --name mymaster --yes {first} {second}")).success();
    group.wait_until_whole();
    let old = group.primary();
    old.kill();
    let expected = format!("[localhost, {}]", successor(&group, old).port());
    assert_eq!(group.leader().client().text("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster"), expected);
}

#[test]
fn a_failover_leaves_the_configuration_file_alone() {
    let folder = scratch_folder();
    let (file, text) = (folder.path().join("redis.conf"), "appendfsync everysec\n");
    fs::write(&file, text).unwrap();
    let group = Plan::group(1).node_flags(&[file.to_str().unwrap()]).start();
    let old = group.primary();
    old.kill();
    let keys = fill(successor(&group, old), "key");
    group.servers().for_each(Server::kill);
    group.servers().for_each(Server::start);

    assert_none_lost(successor(&group, old), &keys);
    assert_eq!(fs::read_to_string(file).unwrap(), text);
}

#[test]
fn clients_are_redirected_to_the_port_that_a_node_announces() {
    let cluster = Plan::cluster(2, 0).relayed().start();
    let (owner, stranger) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    assert_eq!(stranger.client().text("GET bar"), format!("MOVED 5061 {}", owner.relay().address()));
    cluster.cluster_client().set::<_, _, ()>("bar", 1).unwrap();
    assert_eq!(owner.client().text("GET bar"), "1");
}

#[test]
fn a_watched_node_takes_no_role_from_its_configuration() {
    let (node, other) = (Server::new(Program::Node, &[]), Server::new(Program::Node, &[]));
    node.add_flags(&[
        "--sentinels",
        &other.address().to_string(),
        "--replicaof",
        "127.0.0.1",
        &other.port().to_string(),
    ]);
    assert!(node.start_is_refused().contains("replicaof cannot go with sentinels"));
}
