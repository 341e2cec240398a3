//! Putting a node that has data under sentinels.

use picket_tests::{Deployment, Plan, Server, eventually, until};

use super::assert_refused;

fn ask(node: &Server, line: &str) -> String {
    let mut client = node.client();
    client.text("AUTH word");
    client.text(line)
}

#[test]
fn a_node_with_a_password_and_its_replica_become_a_group_and_keep_their_keys() {
    let sentinels = Plan::group(0).sentinels(1).start_processes();
    let locked = ["--requirepass", "word", "--masterauth", "word"];
    let (primary, empty, stranger) = (Server::node(&locked), Server::node(&locked), Server::node(&locked));
    let replica = Server::node(&[&locked[..], &["--replicaof", "127.0.0.1", &primary.port().to_string()]].concat());
    assert_eq!(ask(&primary, "SET migrated data"), "OK");
    assert_eq!(ask(&stranger, "SET other data"), "OK");
    until("the replica to follow", || ask(&replica, "INFO replication").contains("master_link_status:up"));
    let create = |nodes: &[&Server]| {
        let nodes: Vec<_> = nodes.iter().map(|node| node.address().to_string()).collect();
        sentinels.cli(&format!("--password word create --name app --yes {}", nodes.join(" ")))
    };

    assert_refused(create(&[&replica, &empty]), &["still follows", "REPLICAOF NO ONE"]);
    assert_refused(create(&[&empty, &primary]), &["holds 1 key", "name this one first"]);
    assert_refused(create(&[&primary, &stranger]), &["holds 1 key", "is not a replica of"]);
    assert_eq!(ask(&stranger, "GET other"), "data");

    assert!(create(&[&primary, &replica, &empty]).success().contains("with the 1 key of its primary"));
    for successor in [&empty, &replica] {
        sentinels.cli(&format!("failover --to {} --yes", successor.address())).success();
        assert_eq!(ask(successor, "GET migrated"), "data");
    }
}

/// Sentinels that share a `maxmemory`, and a node of 250 keys that is over it.
fn sentinels_and_oversized_node() -> (Deployment, Server) {
    let (group, node) = (Plan::group(0).sentinels(1).start(), Server::node(&[]));
    group.cli("config set maxmemory 20MB maxmemory-policy allkeys-lru --yes").success();
    node.client().call::<()>(("EVAL", "for i = 1, 250 do redis.call('SETRANGE', i, 100000, 'x') end", 0));
    (group, node)
}

#[test]
fn a_node_is_not_adopted_under_a_shared_limit_that_would_evict_its_keys() {
    let (group, node) = sentinels_and_oversized_node();
    let create = format!("create --name app --yes {}", node.address());
    assert_refused(group.cli(&format!("{create} --dry-run")), &["would give it a maxmemory"]);
    assert_refused(group.cli(&create), &["would give it a maxmemory"]);
    assert_eq!(node.client().text("CONFIG SET maxmemory 0"), "OK");
    group.cli(&create).success();
    assert_eq!(node.client().text("DBSIZE"), "250");
}

#[test]
fn sentinel_monitor_refuses_a_node_whose_keys_a_shared_limit_would_evict() {
    let (group, node) = sentinels_and_oversized_node();
    let monitor = || group.leader().client().text(&format!("SENTINEL MONITOR app 127.0.0.1 {} 1", node.port()));
    let refusal = monitor();
    assert!(refusal.contains("would give it a maxmemory"), "{refusal}, with {} keys", node.client().text("DBSIZE"));
    assert_eq!(node.client().text("CONFIG SET maxmemory 0"), "OK");
    assert_eq!(monitor(), "OK");
    assert_eq!(eventually("the group to serve", || node.probe::<u64>("DBSIZE")), 250);
}

#[test]
fn sentinel_monitor_adopts_a_pair_that_has_a_password() {
    let sentinels = Plan::group(0).sentinels(1).start_processes();
    let locked = ["--requirepass", "word", "--masterauth", "word"];
    let primary = Server::node(&locked);
    let replica = Server::node(&[&locked[..], &["--replicaof", "127.0.0.1", &primary.port().to_string()]].concat());
    assert_eq!(ask(&primary, "SET migrated data"), "OK");
    until("the replica to follow", || ask(&replica, "INFO replication").contains("master_link_status:up"));
    let mut client = sentinels.leader().client();
    let mut monitor = |node: &Server| client.text(&format!("SENTINEL MONITOR app 127.0.0.1 {} 1", node.port()));

    assert!(monitor(&replica).contains("is not a primary"));
    assert_eq!(monitor(&primary), "OK");
    sentinels.cli("failover --shard app --yes").success();
    assert_eq!(ask(&replica, "GETDEL migrated"), "data");
}
