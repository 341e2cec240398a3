//! Round trips with real servers: their files and live stream in, Picket's snapshot back out, the contents equal.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use picket_tests::{Client, Outcome, Program, Server, Workload, render, scratch_folder, until};
use redis::Value;

const PEERS: [Program; 3] = [Program::Redis, Program::Valkey, Program::Redis7];
/// Valkey's later ones come in as this.
const LAST_FIELD_DEADLINE: i64 = (1 << 46) - 1;
const ROUNDS: u64 = 12;
const SCRIPTS_A_ROUND: usize = 300;

fn started(program: Program, flags: &[&str]) -> Server {
    let server =
        Server::new(program, &[&["--save", "", "--repl-diskless-sync-delay", "0", "--hz", "500"], flags].concat());
    server.start();
    server
}

/// Sends random commands of every family. Many are refused, some because the server is too old for them.
fn exercise(server: &Server, seed: u64) {
    let mut client = server.client();
    for request in Workload::repeatable().round(seed, SCRIPTS_A_ROUND).flatten() {
        _ = client.try_call::<Value>(&request.words);
    }
}

/// Adds values too large for any server to pack, and one of each thing that a newer version can hold.
fn add_landmarks(server: &Server) {
    let mut pipeline = redis::pipe();
    for number in 0..3000 {
        let text = format!("{number}-{}", "t".repeat(number % 150));
        pipeline.rpush("big-list", &text).sadd("big-set", &text).zadd("big-zset", &text, number as f64 / 7.0);
        pipeline.hset("big-hash", &text, number).cmd("XADD").arg(("big-stream", "*", number % 2, &text));
    }
    pipeline.exec(server.client().connection()).unwrap();
    let mut client = server.client();
    client.text("XGROUP CREATE big-stream readers 0");
    client.text("XREADGROUP GROUP readers reader COUNT 150 STREAMS big-stream >");
    client.text("HPEXPIREAT big-hash 4102444800000 FIELDS 1 0-");
    client.text("HPEXPIREAT big-hash 9000000000000000 FIELDS 1 1-t");
    let library = "#!lua name=library\nredis.register_function('answer', function() return 42 end)";
    client.call::<String>(("FUNCTION", "LOAD", "REPLACE", library));
}

/// All that a server holds, as ordinary commands show it.
fn contents(server: &Server) -> BTreeMap<String, String> {
    let mut client = server.client();
    let libraries: Vec<BTreeMap<String, Value>> = client.call(("FUNCTION", "LIST", "WITHCODE"));
    let mut contents: BTreeMap<_, _> =
        libraries.iter().map(|library| (render(&library["library_name"]), render(&library["library_code"]))).collect();
    for db in 0..16 {
        client.call::<()>(("SELECT", db));
        for key in client.call::<Vec<Vec<u8>>>(("KEYS", "*")) {
            let deadline: i64 = client.call(("PEXPIRETIME", &key));
            contents
                .insert(format!("{db}/{}", key.escape_ascii()), format!("{deadline} {}", describe(&mut client, &key)));
        }
    }
    contents
}

fn describe(client: &mut Client, key: &[u8]) -> String {
    let mut items: Vec<String> = match &*client.call::<String>(("TYPE", key)) {
        "string" => return client.call::<Vec<u8>>(("GET", key)).escape_ascii().to_string(),
        "list" => return format!("{:?}", client.call::<Value>(("LRANGE", key, 0, -1))),
        "zset" => return format!("{:?}", client.call::<Vec<(Vec<u8>, f64)>>(("ZRANGE", key, 0, -1, "WITHSCORES"))),
        "stream" => return describe_stream(client, key),
        "set" => client.call::<Vec<Value>>(("SMEMBERS", key)).iter().map(|member| format!("{member:?}")).collect(),
        _ => {
            let fields: Vec<(Vec<u8>, Value)> = client.call(("HGETALL", key));
            let mut deadline = |name: &[u8]| {
                client
                    .try_call(("HPEXPIRETIME", key, "FIELDS", 1, name))
                    .unwrap_or([-1])
                    .map(|at: i64| at.min(LAST_FIELD_DEADLINE))
            };
            fields
                .iter()
                .map(|(name, value)| format!("{}={value:?}{:?}", name.escape_ascii(), deadline(name)))
                .collect()
        }
    };
    items.sort();
    items.join(" ")
}

fn describe_stream(client: &mut Client, key: &[u8]) -> String {
    let summary: BTreeMap<String, Value> = client.call(("XINFO", "STREAM", key));
    let mut parts = ["last-generated-id", "entries-added"].map(|field| render(&summary[field])).to_vec();
    parts.push(format!("{:?}", client.call::<Value>(("XRANGE", key, "-", "+"))));
    for group in client.call::<Vec<BTreeMap<String, Value>>>(("XINFO", "GROUPS", key)) {
        let name: Vec<u8> = redis::from_redis_value_ref(&group["name"]).unwrap();
        parts.extend(["name", "last-delivered-id"].map(|field| render(&group[field])));
        let pending: Vec<(String, Value, Value, u64)> = client.call(("XPENDING", key, name, "-", "+", 1000));
        parts.extend(pending.iter().map(|(id, consumer, _idle, deliveries)| format!("{id} {consumer:?} {deliveries}")));
    }
    parts.join(" ")
}

#[track_caller]
fn assert_same(copy: &Server, original: &Server, what: &str) {
    let (copy, original) = (contents(copy), contents(original));
    for key in original.keys().chain(copy.keys()) {
        assert_eq!(copy.get(key), original.get(key), "{what}: {key}");
    }
}

fn tool(peer: Program, name: &str) -> Command {
    Command::new(peer.path().with_file_name(name))
}

fn link(from: std::path::PathBuf, to: &Server, name: &str) {
    std::os::unix::fs::symlink(from, to.dir().join(name)).unwrap();
}

#[test]
fn their_files_come_in_and_a_snapshot_goes_back() {
    for (peer, preamble) in PEERS.into_iter().zip(["yes", "no", "no"]) {
        let flags = ["--appendonly", "yes", "--aof-use-rdb-preamble", preamble, "--aof-timestamp-enabled", "yes"];
        let original = started(peer, &flags);
        (0..ROUNDS).for_each(|seed| exercise(&original, seed));
        add_landmarks(&original);
        original.client().text("BGREWRITEAOF");
        original.wait_for("aof_rewrite_in_progress", "0");
        add_landmarks(&original);
        assert_eq!(original.client().text("SAVE"), "OK");

        let [_, picket] = ["appendonlydir", "dump.rdb"].map(|name| {
            let picket = Server::new(Program::Node, &[]);
            link(original.dir().join(name), &picket, name);
            picket.start();
            assert_same(&picket, &original, &format!("{name} of {peer:?}"));
            picket
        });

        let (returned, scratch) = (Server::new(peer, &[]), scratch_folder());
        let file = scratch.path().join("shard-1.rdb");
        if peer == Program::Valkey {
            let folder = scratch.path().to_str().unwrap();
            Program::Cli.run(&["backup", folder, "--for-valkey", "--node", &picket.address().to_string()]).success();
        } else {
            Outcome::of(tool(peer, "redis-cli").args(["-p", &picket.port().to_string(), "--rdb"]).arg(&file)).success();
        }
        assert!(Outcome::of(tool(peer, "redis-check-rdb").arg(&file)).success().contains("RDB looks OK"));
        fs::copy(file, returned.dir().join("dump.rdb")).unwrap();
        returned.add_flags(&["--sanitize-dump-payload", "yes"]);
        returned.start();
        assert_same(&returned, &original, &format!("back in {peer:?}"));
    }
}

#[track_caller]
fn assert_caught_up(picket: &Server, original: &Server, what: &str) {
    let mut client = original.client();
    client.text("INCR progress");
    until("the replica to acknowledge", || {
        assert!(!picket.log().contains("stopped following"), "{what}");
        client.text("WAIT 1 200") == "1"
    });
    assert_same(picket, original, what);
}

#[test]
fn their_live_stream_is_followed_until_the_switch() {
    for (peer, diskless) in PEERS.into_iter().zip(["yes", "yes", "no"]) {
        let (original, picket) = (started(peer, &["--repl-diskless-sync", diskless]), started(Program::Node, &[]));
        let follower = started(Program::Node, &["--replicaof", "127.0.0.1", &picket.port().to_string()]);
        add_landmarks(&original);
        picket.client().text("SET replaced 1");
        picket.client().text(&format!("REPLICAOF 127.0.0.1 {}", original.port()));
        picket.wait_for("master_link_status", "up");
        assert_caught_up(&picket, &original, &format!("full sync from {peer:?}"));
        original.client().text("FLUSHALL");
        for seed in 0..ROUNDS {
            original.client().text(if seed == 5 { "CLIENT KILL TYPE replica" } else { "PING" });
            exercise(&original, seed);
            assert_caught_up(&picket, &original, &format!("round {seed} on {peer:?}"));
        }
        assert_eq!([original.client().info("sync_full"), original.client().info("sync_partial_ok")], ["1", "1"]);
        until("Picket's own replica to catch up", || {
            follower.probe("DBSIZE").is_ok_and(|_: u64| contents(&follower) == contents(&picket))
        });

        assert_eq!(picket.client().text("REPLICAOF NO ONE"), "OK");
        for server in [&picket, &original] {
            assert_eq!(server.client().text("SET switched 1"), "OK");
        }
        picket.restart();
        assert_same(&picket, &original, &format!("after the switch from {peer:?}"));
    }
}

#[test]
fn a_replica_with_a_password_can_be_followed_in_the_database_that_it_is_in() {
    let primary = started(Program::Redis, &[]);
    let middle =
        started(Program::Redis, &["--replicaof", "127.0.0.1", &primary.port().to_string(), "--requirepass", "word"]);
    let mut client = primary.client();
    until("the first replica to follow", || {
        ["SELECT 5", "SET before 1", "WAIT 1 200"].map(|command| client.text(command))[2] == "1"
    });
    let picket =
        started(Program::Node, &["--replicaof", "127.0.0.1", &middle.port().to_string(), "--masterauth", "word"]);
    picket.wait_for("master_link_status", "up");
    client.text("SET after 1");
    until("the write to arrive in its database", || contents(&picket) == contents(&primary));
}

#[test]
fn what_picket_cannot_hold_stops_the_link_and_is_named() {
    let original = started(Program::Redis, &[]);
    let follow = || started(Program::Node, &["--replicaof", "127.0.0.1", &original.port().to_string()]);
    let early = follow();
    early.wait_for("master_link_status", "up");
    original.client().text("ARSET sparse 0 a");
    until("the command to be named", || early.log().contains("cannot run its command ARSET"));
    early.wait_for("master_link_status", "down");
    let late = follow();
    until("the type to be named", || late.log().contains("cannot hold an array"));
}

#[test]
fn a_redis_that_tries_to_follow_picket_is_told_why_not_and_keeps_its_data() {
    let (picket, redis) = (started(Program::Node, &[]), started(Program::Redis, &[]));
    redis.client().text("SET kept 1");
    redis.client().text(&format!("REPLICAOF 127.0.0.1 {}", picket.port()));
    until("the refusal", || redis.log().contains("Only Picket can be a replica"));
    assert_eq!(redis.client().text("GET kept"), "1");
}

#[test]
fn keys_migrate_both_ways_and_a_live_server_is_imported() {
    for peer in PEERS {
        let [original, picket, returned] = [peer, Program::Node, peer].map(|program| started(program, &[]));
        add_landmarks(&original);
        // Valkey and Redis each have their own form for these, and RESTORE sends Redis's.
        original.client().text(if peer == Program::Valkey { "HPERSIST big-hash FIELDS 2 0- 1-t" } else { "PING" });
        Program::Cli
            .run(&["import", &original.address().to_string(), "--node", &picket.address().to_string()])
            .success();
        assert_same(&picket, &original, &format!("imported from {peer:?}"));

        let keys: Vec<String> = original.client().call(("KEYS", "*"));
        for (from, to) in [(&original, &picket), (&picket, &returned)] {
            let target = ("MIGRATE", "127.0.0.1", to.port(), "", 0, 30_000);
            from.client().call::<()>((target, "COPY", "REPLACE", "KEYS", &keys));
        }
        let libraries: Vec<u8> = picket.client().call(("FUNCTION", "DUMP"));
        returned.client().call::<()>(("FUNCTION", "RESTORE", libraries));
        assert_same(&returned, &original, &format!("migrated through Picket from {peer:?}"));
    }
}

#[test]
fn their_stock_config_file_starts_a_node() {
    let stock = Program::Redis.path().with_file_name("../etc/redis.conf");
    let node = Server::node(&[stock.to_str().unwrap(), "--pidfile", ""]);
    assert_eq!(node.client().text("CONFIG GET appendonly"), "[appendonly, no]");
    assert_eq!(node.log().matches("have no effect").count(), 1);
}
