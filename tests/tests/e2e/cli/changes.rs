//! The commands that change a cluster. Each returns only once its result is live, so nothing here waits.

use picket_tests::{Deployment, Plan, Program, Server, until};
use serde_json::json;

#[test]
fn nodes_come_change_places_and_go() {
    let mut cluster = Plan::cluster(2, 0).sentinels(1).start();
    let stranger = Server::node(&["--cluster-enabled", "yes"]);
    let [first, second, spare] = [cluster.nodes[0].address(), cluster.nodes[1].address(), cluster.add_node()];
    cluster.node_at(first).client().text("SET {b}key value");

    let plan = cluster.cli(&format!("add-node --replica {spare} {} --dry-run", stranger.address())).success();
    assert!(plan.contains(&format!("Make {spare} a replica of shard 1")) && plan.contains("nothing was changed"));
    assert_eq!(stranger.client().text("PICKET.SENTINELS"), "[]");
    cluster.cli(&format!("add-node --replica {spare} {} --yes", stranger.address())).success();
    assert_eq!(stranger.client().info("master_port"), second.port().to_string());

    cluster.cli(&format!("replicate {} {first} --yes", stranger.address())).success();
    assert_eq!(stranger.client().text("DBSIZE"), "1");

    cluster.cli(&format!("failover --to localhost:{} --yes", spare.port())).success();
    assert_eq!(cluster.node_at(spare).client().text("GET {b}key"), "value");
    assert_eq!(cluster.node_at(first).client().text("GET {b}key"), format!("MOVED 3300 {spare}"));

    cluster.cli(&format!("remove-node {spare} --yes")).success();
    let members = &cluster.cli("status --json").json()["shards"][0]["members"];
    assert_eq!(members.as_array().unwrap().len(), 2);
    assert_eq!(members[0]["state"], "serving");
    assert_ne!(members[0]["address"], spare.to_string());
}

#[test]
fn slots_move_by_count_and_by_weight() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    let mut client = cluster.cluster_client();
    let keys = |at: usize| cluster.nodes[at].client().call::<u64>("DBSIZE");
    for number in 0..400 {
        redis::cmd("SET")
            .arg(number)
            .arg("x".repeat(if number == 7 { 500_000 } else { 100 }))
            .exec(&mut client)
            .unwrap();
    }
    cluster.cli("reshard --count 8000 --from 1 --to 2 --yes").success();
    assert_eq!(cluster.cli("status --json").json()["shards"][0]["slots"], "0-191");

    cluster.cli("rebalance --by keys --threshold 0 --yes").success();
    assert_eq!((keys(0), keys(1)), (200, 200));
    assert!(cluster.cli("rebalance --by keys --yes").success().contains("nothing to move"));

    cluster.cli("rebalance --by memory --yes").success();
    assert_eq!(keys(0).min(keys(1)), 1);
    let jobs = cluster.cli("jobs --json").json();
    assert_eq!((&jobs[2]["state"], &jobs[2]["percent"]), (&json!("done"), &json!(100)));
}

#[test]
fn shared_settings_reach_every_node_but_yield_to_its_own() {
    let mut group = Plan::group(1).sentinels(1).start();
    let limit = |node: &Server| node.client().call::<Vec<String>>(("CONFIG", "GET", "slowlog-max-len")).remove(1);
    group.nodes[1].client().text("CONFIG SET slowlog-max-len 5");

    let said =
        group.cli("config set commandlog-slow-execution-max-len 77 down-after-milliseconds 5000 --yes").failure();
    assert!(said.contains(&format!("not in force on {} (its own", group.nodes[1].address())), "{said}");
    let newcomer = group.add_node();
    group.cli(&format!("add-node --replica {newcomer} --yes")).success();
    assert_eq!(group.nodes.iter().map(limit).collect::<Vec<_>>(), ["77", "5", "77"]);
    let listing = json!([{ "name": "slowlog-max-len", "value": "77", "shard": null }]);
    assert_eq!(group.cli("config get slow* --json").json(), listing);

    group.cli("config unset slowlog-max-len --yes").success();
    assert_eq!(limit(&group.nodes[0]), "128");
}

#[test]
fn a_dead_sentinel_is_replaced() {
    let group = Deployment::group(0);
    let (dead, heir) = (&group.sentinels[2], Server::new(Program::Sentinel, &[]));
    heir.add_flags(&["--peers", &format!("{},{}", group.peers(), heir.address())]);
    heir.start();
    dead.kill();
    let said = group.cli(&format!("sentinel replace {} {} --yes", dead.address(), heir.address())).success();
    let members = said.lines().last().unwrap();
    assert!(members.contains(&heir.address().to_string()) && !members.contains(&dead.address().to_string()), "{said}");
}

#[test]
fn a_change_made_right_after_a_restart_waits_for_that_node() {
    let group = Plan::group(1).sentinels(1).start();
    let replica = group.replicas_of(group.primary())[0];
    for round in 1..=5 {
        replica.kill();
        let is_down = || group.leader().log().matches(&format!("{} is down", replica.address())).count() >= round;
        until("the sentinel to miss it", is_down);
        replica.start();
        group.cli(&format!("config set maxclients {} --yes", 100 + round)).success();
        assert_eq!(
            replica.probe::<Vec<String>>(&["CONFIG", "GET", "maxclients"]).unwrap()[1],
            (100 + round).to_string()
        );
    }
}
