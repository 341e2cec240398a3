//! The whole databases of a cluster: finding, weighing and moving them.

use picket_tests::{Client, Deployment, Plan, Server, eventually};
use serde_json::{Value, json};

use super::assert_refused;

fn client_in(node: &Server, database: usize) -> Client {
    let mut client = node.client();
    client.call::<()>(("PICKET.SELECT", database));
    client
}

fn fill(node: &Server, database: usize, keys: usize) {
    let pairs: Vec<_> = (0..keys).map(|number| (number, database)).collect();
    client_in(node, database).call::<()>(("MSET", pairs));
}

fn shard_of(cluster: &Deployment, database: usize) -> Value {
    cluster.cli(&format!("locate --database {database} --json")).json()[0]["shard"].clone()
}

/// A busy primary may be too slow to count its databases for a report.
#[track_caller]
fn until_it_says(cluster: &Deployment, line: &str, words: &str) {
    eventually(words, || {
        let text = cluster.cli(line).success();
        if text.contains(words) { Ok(()) } else { Err(text) }
    });
}

#[test]
fn a_database_is_found_weighed_and_moved() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    let (low, high) = (&cluster.nodes[0], &cluster.nodes[1]);
    fill(high, 1, 300);
    fill(low, 2, 200);
    client_in(low, 2).call::<()>(("RPUSH", "long", (0..5000).collect::<Vec<_>>()));

    until_it_says(&cluster, "status", "DB 1:      shard 2, 300 keys\nDB 2:      shard 1, 201 keys\nSentinels");
    eventually("the databases in JSON", || {
        let found = cluster.cli("status --json").json()["databases"].take();
        let second = json!({ "database": 2, "slot": 4096, "shard": 1, "keys": 201 });
        if found[1] == second && found[2].is_null() { Ok(()) } else { Err(found) }
    });
    let place = &cluster.cli("locate --database 2 long --json").json()[0];
    assert_eq!((&place["slot"], &place["primary"]), (&json!(4096), &json!(low.address().to_string())));
    assert_refused(cluster.cli("locate --database 0"), &["name a key"]);
    cluster.cli("locate --database 16").failure();
    cluster.cli("reshard --database 0 --to 1 --yes").failure();
    let sizes = cluster.cli("bigkeys --json").json();
    let largest = ["key", "db", "slot", "length"].map(|field| sizes["keys"][0][field].clone());
    assert_eq!(largest, [json!("long"), json!(2), json!(4096), json!(5000)]);
    assert_eq!(sizes["types"]["string"]["keys"], 500);

    let warning = "Database 1 (300 keys) moves from shard 2 to shard 1, which it will share with database 2.";
    until_it_says(&cluster, &format!("remove-node {} --dry-run", high.address()), warning);
    until_it_says(&cluster, "reshard --database 1 --to 1 --dry-run", warning);
    cluster.cli("reshard --database 1 --to 1 --yes").success();
    assert_eq!((shard_of(&cluster, 1), client_in(low, 1).text("DBSIZE")), (json!(1), "300".to_owned()));
    assert!(cluster.cli("reshard --database 1 --to 1").success().contains("has that database already"));

    cluster.cli("rebalance --by keys --yes").success();
    assert_ne!(shard_of(&cluster, 1), shard_of(&cluster, 2));
}

#[test]
fn evening_out_the_slots_does_not_stack_databases() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    cluster.cli("reshard --slots 8192-8200 --to 1 --yes").success();
    fill(&cluster.nodes[0], 1, 10);
    fill(&cluster.nodes[1], 3, 10);
    // Shard 1 gives up its last nine slots, except for that of database 1.
    until_it_says(&cluster, "rebalance --dry-run", "8191,8193-8200");
}

#[test]
fn a_node_with_keys_in_any_database_is_not_empty() {
    let (group, other) = (Plan::group(0).sentinels(1).start(), Server::node(&[]));
    client_in(&other, 3).call::<()>(("SET", "precious", 1));
    assert_refused(group.cli(&format!("add-node --replica {} --yes", other.address())), &["holds 1 key"]);
}

#[test]
fn status_says_when_it_may_not_count_the_databases() {
    let cluster = Plan::cluster(1, 0).sentinels(1).start();
    fill(&cluster.nodes[0], 5, 1);
    cluster.cli("acl set default >sesame").success();
    until_it_says(&cluster, "status", "Databases: not known for shard 1");
    until_it_says(&cluster, "status --password sesame", "DB 5:      shard 1, 1 key");
}
