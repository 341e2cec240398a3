//! Putting a node that has data under sentinels.

use picket_tests::{Plan, Server, until};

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
