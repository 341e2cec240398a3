//! `import` and `restore` end with every key in place, or fail.

use std::path::PathBuf;
use std::thread;

use picket_tests::{Outcome, Plan, Program, Relay, Server, until};

use super::{check, fixture, node};

const KEYS: u64 = 12_000;
const LIBRARY: &str = "#!lua name=library\nredis.register_function('answer', function() return 42 end)";
/// In bytes a second. An import of [`KEYS`] then takes a few seconds.
const SLOW: u32 = 400_000;

/// A node with a library and [`KEYS`] keys, and its snapshot.
fn source() -> (Server, PathBuf) {
    let source = node(&[]);
    let mut client = source.client();
    let fill = "for i = 1, ARGV[1] do redis.call('SADD', 'key:' .. i, 'a', 'b', 'c', 'member ' .. i) end";
    client.call::<()>(("EVAL", fill, 0, KEYS));
    client.call::<String>(("FUNCTION", "LOAD", LIBRARY));
    client.call::<()>("SAVE");
    let file = source.dir().join("dump.rdb");
    (source, file)
}

fn key_count(node: &Server) -> u64 {
    node.probe("DBSIZE").unwrap_or(0)
}

fn cli(line: &str) -> Outcome {
    Program::Cli.run(&line.split(' ').collect::<Vec<_>>())
}

#[test]
fn what_no_replica_has_confirmed_is_not_reported_as_loaded() {
    let (_source, file) = source();
    let plan = Plan::group(1).sentinels(1).relayed().sentinel_flags(&["--down-after-milliseconds", "60000"]);
    let group = plan.node_flags(&["--confirm-writes", "none", "--replica-max-lag-ms", "10000"]).start();
    let primary = group.primary();
    primary.relay().cut();
    let said = cli(&format!("import {} --node {} --timeout 1", file.display(), primary.direct_address())).failure();
    assert!(said.contains("stopped after 0 of"), "{said}");
}

#[test]
fn an_import_carries_on_through_a_partition() {
    let (_source, file) = source();
    let group = Plan::group(1).sentinels(1).relayed().node_flags(&["--confirm-writes", "none"]).start();
    let old = group.primary();
    old.relay().throttle(SLOW);
    thread::scope(|scope| {
        let import = scope.spawn(|| group.cli(&format!("import {} --name mymaster --timeout 60", file.display())));
        until("the import to be under way", || key_count(old) > 0);
        old.relay().throttle(0);
        until("the replica to be in sync", || group.cli("check").succeeded());
        old.relay().cut();
        until("the failover", || group.primary().address() != old.address());
        old.relay().heal();
        assert!(import.join().unwrap().success().contains("Loaded 12,000 keys"));
    });
    check(group.primary(), &format!("DBSIZE => {KEYS} \n FCALL answer 0 => 42"));
}

#[test]
fn a_batch_that_is_sent_again_tells_its_own_keys_from_those_that_were_there() {
    let (source, file) = source();
    let target = node(&[]);
    let relay = Relay::to(target.address());
    // The first of a snapshot is the first of a scan.
    let (_, first): (u64, Vec<String>) = source.client().call(("SCAN", 0));
    check(&target, &format!("SET {} mine", first[0]));
    relay.throttle(SLOW / 4);
    thread::scope(|scope| {
        let import = scope.spawn(|| cli(&format!("import {} --node {} --timeout 2", file.display(), relay.address())));
        until("the import to be under way", || key_count(&target) > 1);
        check(&target, "CLIENT KILL TYPE normal");
        relay.throttle(0);
        let outcome = import.join().unwrap();
        assert!(outcome.stdout.contains("Loaded 11,999 keys"), "{outcome:?}");
        assert!(outcome.failure().contains(&format!("1 key (\"{}\" first)", first[0])));
    });
    check(&target, &format!("GET {} => mine", first[0]));
}

#[test]
fn an_import_carries_on_through_a_slot_move_to_a_new_shard() {
    let (_source, file) = source();
    let mut cluster = Plan::cluster(1, 0).sentinels(1).relayed().start();
    let added = cluster.add_node();
    cluster.nodes[0].relay().throttle(SLOW / 4);
    thread::scope(|scope| {
        let import = scope.spawn(|| cluster.cli(&format!("import {} --timeout 60", file.display())));
        until("the import to be under way", || key_count(&cluster.nodes[0]) > 0);
        cluster.cli(&format!("add-node {added} --yes")).success();
        cluster.cli("rebalance --yes").success();
        cluster.nodes[0].relay().throttle(0);
        import.join().unwrap().success();
    });
    assert_eq!(cluster.nodes.iter().map(key_count).sum::<u64>(), KEYS);
    cluster.nodes.iter().for_each(|node| check(node, "FCALL answer 0 => 42"));
}

#[test]
fn a_target_that_loses_what_it_confirmed_fails_the_import() {
    let (_source, file) = source();
    let target = node(&[]);
    let relay = Relay::to(target.address());
    relay.throttle(SLOW);
    thread::scope(|scope| {
        let import = scope.spawn(|| cli(&format!("import {} --node {} --timeout 60", file.display(), relay.address())));
        until("a batch to be confirmed", || key_count(&target) > 2500);
        target.restart();
        assert!(import.join().unwrap().failure().contains("lacks keys that were loaded earlier"));
    });
}

#[test]
fn eviction_fails_an_import_unless_it_is_allowed() {
    let (source, target) = (node(&[]), node(&["--maxmemory-policy", "allkeys-lru", "--maxmemory", "24mb"]));
    source.client().call::<()>(("EVAL", "for i = 1, 400 do redis.call('SETRANGE', i, 100000, 'x') end", 0));
    let import = format!("import {} --node {}", source.address(), target.address());
    assert!(cli(&import).failure().contains("--allow-eviction"));
    cli(&format!("{import} --allow-eviction --replace --yes")).success();
    assert!(key_count(&target) < 400);
}

#[test]
fn a_library_is_left_alone_only_if_it_differs() {
    let (source, target) = (node(&[]), node(&[]));
    source.client().call::<String>(("FUNCTION", "LOAD", LIBRARY));
    let import = format!("import {} --node {}", source.address(), target.address());
    cli(&import).success();
    cli(&import).success();
    source.client().call::<String>(("FUNCTION", "LOAD", "REPLACE", LIBRARY.replace("42", "43")));
    assert!(cli(&import).failure().contains("the library 'library'"));
    check(&target, "FCALL answer 0 => 42");
    cli(&format!("{import} --replace --yes")).success();
    check(&target, "FCALL answer 0 => 43");
}

#[test]
fn values_of_every_type_that_are_too_long_for_one_request_arrive_whole_or_not_at_all() {
    const NAMES: [&str; 7] = ["string", "list", "set", "zset", "hash", "stream", "filter"];
    let source = node(&[]);
    let fill = "for i = 1, 150 do
            local text = i .. string.rep('x', 10000)
            redis.call('APPEND', 'string', text)
            redis.call('RPUSH', 'list', text)
            redis.call('SADD', 'set', text)
            redis.call('ZADD', 'zset', i, text)
            redis.call('HSET', 'hash', i, text)
            redis.call('XADD', 'stream', i .. '-0', 'field', text)
        end";
    source.client().call::<()>(("EVAL", fill, 0));
    check(
        &source,
        "PEXPIREAT list 4102444800000 \n HPEXPIREAT hash 4102444800000 FIELDS 1 7 \n XGROUP CREATE stream readers 0
         XREADGROUP GROUP readers reader COUNT 2 STREAMS stream > \n BF.RESERVE filter 0.001 1000000 \n BF.ADD filter a",
    );
    let limits = ["--proto-max-bulk-len", "1mb", "--client-query-buffer-limit", "1mb"];
    let cluster = Plan::cluster(1, 1).sentinels(1).node_flags(&limits).start();
    let (import, primary) = (format!("import {}", source.address()), cluster.primary());

    let used: u64 = primary.client().info("used_memory").parse().unwrap();
    check(primary, &format!("CONFIG SET maxmemory {}", used + 500_000));
    assert!(cluster.cli(&import).failure().contains("OOM"));
    check(primary, "DBSIZE => 0 \n CONFIG SET maxmemory 0");

    cluster.cli(&import).success();
    assert!(cluster.cli(&import).failure().contains("7 keys"));
    cluster.cli("failover --shard 1 --yes").success();
    cluster.primary().restart();
    let (mut copy, mut original) = (cluster.primary().client(), source.client());
    until("the shard to serve", || cluster.primary().probe("DBSIZE") == Ok(NAMES.len()));
    for line in [
        "GET string",
        "LRANGE list 0 -1",
        "PEXPIRETIME list",
        "SORT set ALPHA",
        "ZRANGE zset 0 -1 WITHSCORES",
        "HMGET hash 1 7 150",
        "HLEN hash",
        "HPEXPIRETIME hash FIELDS 2 1 7",
        "XRANGE stream - +",
        "XPENDING stream readers",
        "BF.INFO filter",
        "BF.MEXISTS filter a b",
    ] {
        assert!(copy.text(line) == original.text(line), "{line}");
    }
}

#[test]
fn one_shard_of_a_cluster_does_not_pass_for_the_whole() {
    let (cluster, target) = (Plan::cluster(2, 0).sentinels(1).start(), node(&[]));
    ["a", "b"].iter().for_each(|key| check(cluster.primary_of(key), &format!("SET {key} 1")));
    let [first, second] = [0, 1].map(|at| cluster.nodes[at].address());
    let import = format!("import --node {} --replace --yes {first}", target.address());
    assert!(cli(&import).failure().contains(&format!("name {second} too")));
    check(&target, "DBSIZE => 0");
    assert!(cli(&format!("{import} --partial")).success().contains("Loaded 1 key"));
    assert!(cli(&format!("{import} {second}")).success().contains("Loaded 2 keys"));
}

#[test]
fn a_cluster_node_that_serves_none_of_its_keys_does_not_pass_for_an_empty_cluster() {
    let (source, target) = (node(&[]), node(&[]));
    check(&source, "SET stranded 1 \n SAVE");
    source.add_flags(&["--cluster-enabled", "yes"]);
    source.restart();
    let import = format!("import {} --node {}", source.address(), target.address());
    assert!(cli(&import).failure().contains("no owner for the slots 0-16383"));
    assert!(cli(&format!("{import} --partial")).success().contains("Loaded 1 key"));
}

#[test]
fn the_start_of_an_append_only_file_does_not_pass_for_the_whole() {
    for file in ["redis-6.2/appendonly.aof", "redis-8.8/appendonlydir/appendonly.aof.2.base.rdb"] {
        let target = node(&[]);
        let import = format!("import {} --node {}", fixture(file).display(), target.address());
        assert!(cli(&import).failure().contains("later writes follow its snapshot"));
        check(&target, "DBSIZE => 0");
        cli(&format!("{import} --partial")).success();
    }
}

#[test]
fn the_base_of_a_log_does_not_pass_for_the_whole() {
    let (source, target) = (Server::node(&[]), node(&[]));
    check(&source, "SET early 1 \n BGREWRITEAOF");
    source.wait_for("aof_rewrite_in_progress", "0");
    check(&source, "SET late 1");
    source.kill();
    let files = std::fs::read_dir(source.dir().join("log")).unwrap().map(|entry| entry.unwrap().path());
    let base = files.filter(|path| path.extension().is_some_and(|it| it == "rdb")).max().unwrap();

    let import = format!("import {} --node {}", base.display(), target.address());
    assert!(cli(&import).failure().contains("start picket-node on a copy"));
    check(&target, "DBSIZE => 0");
    assert!(cli(&format!("{import} --partial")).success().contains("Loaded 1 key"));
}
