//! Bad input is refused with its cause and remedy, before anything changes.

use picket_tests::{Plan, Ports, Program, Server, until};

use super::assert_refused;
use crate::reshard::{hold_snapshots, release_snapshots};

#[test]
fn an_address_that_leads_to_no_sentinel() {
    let ask = |address: String| Program::Cli.run(&["--sentinel", &address, "--timeout", "1", "status"]);
    let (nobody, standalone) = (Ports::reserve(1), Server::node(&[]));
    assert_refused(ask(format!("127.0.0.1:{}", nobody.first())), &["cannot reach a sentinel", "--sentinel"]);
    assert_refused(ask(standalone.address().to_string()), &["is a standalone node", "--sentinel"]);
}

#[test]
fn create_over_nodes_that_do_not_fit() {
    let group = Plan::group(0).sentinels(1).start_processes();
    let (spare, full, nobody) = (group.nodes[0].address(), Server::node(&[]), Ports::reserve(1));
    full.client().text("SET precious data");
    let create = |rest: String| group.cli(&format!("create --yes {rest}"));

    assert_refused(
        create(format!("--name g {spare} {}", full.address())),
        &["holds 1 key", "name this one first", "import"],
    );
    assert_refused(create(format!("--name g {spare} {spare}")), &["named twice"]);
    assert_refused(create(format!("--replicas 1 {spare}")), &["takes 2 nodes", "--replicas"]);
    assert_refused(create(spare.to_string()), &["--cluster-enabled yes"]);
    assert_refused(create(group.sentinels[0].address().to_string()), &["is not a picket-node"]);
    assert_refused(create(format!("--timeout 1 127.0.0.1:{}", nobody.first())), &["cannot reach", "start picket-node"]);
    assert_refused(group.cli(&format!("create --name g {spare}")), &["nothing was changed", "--yes"]);

    assert_eq!(full.client().text("GET precious"), "data");
    assert_eq!(full.client().text("PICKET.SENTINELS"), "[]");
    assert_eq!(group.cli("status --json").json()["shards"], serde_json::json!([]));
}

#[test]
fn moves_and_removals_that_would_do_harm() {
    let cluster = Plan::cluster(2, 0).sentinels(1).start();
    let (first, second, nobody) = (&cluster.nodes[0], &cluster.nodes[1], Ports::reserve(1));
    let refused = |line: &str, words: &[&str]| assert_refused(cluster.cli(&format!("{line} --yes")), words);
    refused(&format!("reshard --slots 0 --to 127.0.0.1:{}", nobody.first()), &["know no node", "status"]);
    refused("reshard --slots 0 --to 9", &["no shard '9'"]);
    refused("reshard --count 9000 --to 2", &["only 8,192 slots"]);
    refused("rebalance --drain 1,2", &["has to keep the slots"]);
    refused("failover --shard 1", &["has no replica"]);
    refused(&format!("replicate {} 2", first.address()), &["last copy"]);
    refused(&format!("add-node {}", first.address()), &["member of shard 1 already"]);
    refused(&format!("sentinel remove {}", cluster.peers()), &["sentinel"]);
    refused("config set maxmemroy 1gb", &["did you mean maxmemory"]);
    refused("config set maxmemory lots", &["maxmemory"]);
    refused("config set port 1", &["cannot change while a node runs"]);
    refused("config set down-after-milliseconds 1", &["at least"]);
    assert!(cluster.cli("reshard --slots 16000-16384 --to 1 --yes").failure().contains("not a slot from 0 to 16383"));

    first.client().text("SETRANGE {b}large 30000000 x");
    second.client().text("CONFIG SET maxmemory 20mb");
    until("the sentinels to know", || !cluster.cli("reshard --slots 0-8191 --to 2 --dry-run").succeeded());
    refused("reshard --slots 0-8191 --to 2", &["memory free", "maxmemory"]);
    refused("reshard --slots 3300 --to 2", &["memory free", "maxmemory"]);
    assert_eq!(cluster.cli("jobs").success(), "There have been no jobs.\n");
    first.client().text("DEL {b}large");
    second.client().text("CONFIG SET maxmemory 0");

    hold_snapshots(first, 1);
    until("there is room", || cluster.cli("reshard --slots 0-99 --to 2 --yes --detach").succeeded());
    refused("reshard --slots 90-199 --to 2", &["job 1 is moving slots 90-99"]);
    refused("rebalance", &["job 1 is moving slots"]);
    cluster.cli("jobs cancel 1 --yes").success();
    assert_refused(cluster.cli("jobs watch 1"), &["was cancelled"]);
    release_snapshots(first, 1);

    cluster.cli(&format!("remove-node {} --yes", second.address())).success();
    refused(&format!("remove-node {}", first.address()), &["last copy"]);
}

#[test]
fn a_missing_or_wrong_secret_or_password() {
    let plan = Plan::group(0).sentinels(1).sentinel_flags(&["--cluster-secret", "sesame"]);
    let group = plan.node_flags(&["--cluster-secret", "sesame"]).start_processes();
    assert_refused(group.cli("status"), &["requires the cluster secret"]);
    assert_refused(group.cli("status --cluster-secret barley"), &["does not match"]);

    let admitted = |line: &str| group.cli(&format!("--cluster-secret sesame {line}"));
    admitted(&format!("create --name g --yes {}", group.nodes[0].address())).success();
    assert!(!admitted("config set requirepass hunter2 --yes").success().contains("hunter2"));
    assert!(admitted("config get").success().contains("requirepass  (secret)"));
    assert_refused(admitted("hotkeys"), &["wants a password", "--password"]);
    assert_refused(admitted("--password guess hotkeys"), &["WRONGPASS"]);
    admitted("--password hunter2 hotkeys").success();
}
