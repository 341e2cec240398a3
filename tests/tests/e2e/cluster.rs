//! What a cluster's nodes tell clients: redirections, the CLUSTER listings, and the changes that they pass on.

use picket_tests::{Deployment, Plan, Server, until};

/// `bar` is in slot 5061, of the first of two shards, and `foo` in slot 12182, of the second.
fn two_shards() -> Deployment {
    Deployment::cluster(2, 1)
}

fn id_of(node: &Server) -> String {
    node.client().text("CLUSTER MYID")
}

/// The fields of the line of CLUSTER NODES in which `viewer` describes the node with this id.
fn line_about(viewer: &Server, id: &str) -> Option<Vec<String>> {
    let listing = viewer.client().text("CLUSTER NODES");
    listing.lines().find(|line| line.starts_with(id)).map(|line| line.split(' ').map(str::to_owned).collect())
}

#[test]
fn keys_are_served_by_their_owner_and_redirected_by_everyone_else() {
    let cluster = two_shards();
    let (owner, stranger) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    let moved = format!("MOVED 5061 {}", owner.address());
    let mut client = owner.client();
    assert_eq!(client.text("MSET bar 1 {bar}too 2"), "OK");
    assert_eq!(client.text("MGET bar baz"), "CROSSSLOT Keys in request don't hash to the same slot");
    assert_eq!(stranger.client().text("GET bar"), moved);
    assert_eq!(client.text("CLUSTER KEYSLOT {bar}too"), "5061");
    assert_eq!(client.text("CLUSTER COUNTKEYSINSLOT 5061"), "2");
    assert_eq!(client.call::<Vec<String>>(("CLUSTER", "GETKEYSINSLOT", 5061, 1)).len(), 1);
    assert_eq!(client.text("CLUSTER COUNTKEYSINSLOT 16384"), "ERR Invalid slot");
    assert_eq!(client.text("CLUSTER GETKEYSINSLOT 1 -1"), "ERR Invalid slot or number of keys");
    assert!(client.text("CLUSTER SETSLOT 5061 STABLE").contains("use cluster-cli"));

    let mut reader = cluster.replicas_of(owner)[0].client();
    assert_eq!(reader.text("GET bar"), moved);
    assert_eq!(reader.text("READONLY"), "OK");
    until("the replica to have the key", || reader.text("GET bar") == "1");
    assert_eq!(reader.text("SET bar 2"), moved);
    assert!(reader.text("GET foo").starts_with("MOVED 12182"));
    assert_eq!(reader.text("READWRITE"), "OK");
    assert_eq!(reader.text("GET bar"), moved);
}

#[test]
fn the_listings_have_the_shapes_that_clients_parse() {
    let cluster = Plan::cluster(1, 1).node_flags(&["--cluster-announce-hostname", "cache.test"]).start();
    let primary = cluster.primary();
    let replica = cluster.replicas_of(primary)[0];
    let (mut client, [first, second]) = (primary.client(), [primary, replica].map(id_of));
    let (port, other_port) = (primary.port(), replica.port());

    let entry = |port, id| format!("[127.0.0.1, {port}, {id}, [hostname, cache.test]]");
    let slots = format!("[[0, 16383, {}, {}]]", entry(port, &first), entry(other_port, &second));
    until("both nodes to be listed", || client.text("CLUSTER SLOTS") == slots);

    let own = line_about(primary, &first).unwrap();
    assert_eq!(own[1..4], [&*format!("127.0.0.1:{port}@{port},cache.test"), "myself,master", "-"]);
    assert_eq!(own[6..], ["1", "connected", "0-16383"]);
    assert_eq!(line_about(primary, &second).unwrap()[2..4], ["slave", &*first]);
    assert!(client.text(&format!("CLUSTER REPLICAS {first}")).starts_with(&format!("[{second} ")));
    assert_eq!(client.text(&format!("CLUSTER REPLICAS {second}")), "ERR The specified node is not a master");
    assert_eq!(client.text("CLUSTER MYSHARDID"), replica.client().text("CLUSTER MYSHARDID"));

    let shards = client.text("CLUSTER SHARDS");
    assert!(shards.starts_with(&format!("[[slots, [0, 16383], nodes, [[id, {first}, port, {port}, ip, 127.0.0.1")));
    assert!(shards.ends_with("role, replica, replication-offset, 0, health, online]]]]"), "{shards}");
    let info = client.text("CLUSTER INFO");
    assert!(info.starts_with("cluster_state:ok\r\ncluster_slots_assigned:16384\r\n"), "{info}");
    assert!(info.contains("cluster_known_nodes:2\r\ncluster_size:1\r\n"), "{info}");

    replica.kill();
    until("the replica to be shown as failed", || line_about(primary, &second).unwrap()[2] == "slave,fail");
    assert_eq!(client.text("CLUSTER SLOTS"), format!("[[0, 16383, {}]]", entry(port, &first)));
}

#[test]
fn a_node_is_met_made_a_replica_promoted_and_its_predecessor_forgotten() {
    let cluster = Deployment::cluster(1, 0);
    let (founder, fresh) = (cluster.primary(), Server::node(&["--cluster-enabled", "yes"]));
    let [founder_id, fresh_id] = [founder, &fresh].map(id_of);
    assert_eq!(founder.client().text("SET bar 1"), "OK");
    assert_eq!(fresh.client().text("GET bar"), "CLUSTERDOWN Hash slot not served");
    assert!(fresh.client().text("CLUSTER INFO").starts_with("cluster_state:fail"));

    assert_eq!(founder.client().text(&format!("CLUSTER MEET 127.0.0.1 {}", fresh.port())), "OK");
    until("the two to know each other", || {
        line_about(founder, &fresh_id).is_some() && line_about(&fresh, &founder_id).is_some()
    });
    assert_eq!(fresh.client().text(&format!("CLUSTER REPLICATE {fresh_id}")), "ERR Can't replicate myself");
    assert_eq!(fresh.client().text(&format!("CLUSTER REPLICATE {founder_id}")), "OK");
    assert_eq!(founder.client().text("CLUSTER FAILOVER"), "ERR You should send CLUSTER FAILOVER to a replica");
    assert!(fresh.client().text(&format!("CLUSTER FORGET {founder_id}")).contains("is the primary of shard 1"));

    until("the replica to be in sync", || fresh.client().text("CLUSTER FAILOVER") == "OK");
    assert_eq!(fresh.client().text("GET bar"), "1");
    until("the founder to be forgotten", || fresh.client().text(&format!("CLUSTER FORGET {founder_id}")) == "OK");
    assert_eq!(line_about(&fresh, &founder_id), None);

    // It was never given --sentinels.
    fresh.restart();
    until("it to serve again", || fresh.client().text("GET bar") == "1");
    assert_eq!(id_of(&fresh), fresh_id);
}

#[test]
fn a_client_that_blocks_on_a_primary_is_redirected_once_when_it_hands_over() {
    let cluster = Deployment::cluster(1, 1);
    let old = cluster.primary();
    let new = cluster.replicas_of(old)[0];
    let mut wire = old.wire();
    wire.send("BLPOP bar 0\r\nPING\r\n");
    old.wait_for("blocked_clients", "1");
    assert_eq!(new.client().text("CLUSTER FAILOVER"), "OK");
    wire.expect(format!("-MOVED 5061 {}\r\n+PONG\r\n", new.address()));
}

#[test]
fn a_shard_without_a_primary_does_not_take_the_others_down() {
    let cluster = two_shards();
    let (doomed, healthy) = (cluster.primary_of("bar"), cluster.primary_of("foo"));
    cluster.replicas_of(doomed)[0].kill();
    doomed.kill();
    until("the failure to be known", || healthy.client().text("CLUSTER INFO").contains("cluster_slots_fail:8192"));
    assert!(healthy.client().text("CLUSTER INFO").starts_with("cluster_state:ok"));
    assert_eq!(healthy.client().text("SET foo 1"), "OK");
}

#[test]
fn a_standalone_node_says_that_it_is_no_cluster() {
    let node = Server::node(&[]);
    for line in ["CLUSTER INFO", "CLUSTER KEYSLOT a", "CLUSTER MEET 127.0.0.1 1", "READONLY"] {
        assert_eq!(node.client().text(line), "ERR This instance has cluster support disabled");
    }
    assert_eq!(node.client().text("PICKET.SENTINELS"), "[]");
}
