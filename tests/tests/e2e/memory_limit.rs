//! A full cache of every type and size saves, syncs, moves and restarts within 1.3 times its `maxmemory`.

use std::collections::HashMap;

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Host, Load, MemoryCgroup, Plan, Server, until};
use redis::{Cmd, cmd};

const MEGABYTE: usize = 1 << 20;
const MAXMEMORY: usize = 256 * MEGABYTE;
const LARGEST_VALUE: usize = 10 * MEGABYTE;
/// Each type comes in each of these sizes, this many times in a round.
const SIZES: [(usize, usize); 5] = [(100, 20), (10 << 10, 10), (100 << 10, 5), (MEGABYTE, 1), (LARGEST_VALUE, 1)];
const TYPES: [&str; 7] = ["string", "list", "set", "zset", "hash", "stream", "bloom"];
/// How much is written as new keys during each event.
const NEW_IN_AN_EVENT: usize = 24 * MEGABYTE;
const TAG: &str = "{cache}";

/// An endless series of values, in which the types and sizes take turns.
#[derive(Default)]
struct Values {
    made: usize,
}

impl Values {
    /// The commands that write the next one, and its size.
    fn next(&mut self) -> (Vec<Cmd>, usize) {
        let sizes: Vec<_> = SIZES.iter().flat_map(|&(size, times)| vec![size; times]).collect();
        // The two lengths have no common factor, so every pair comes up.
        let (kind, size) = (TYPES[self.made % TYPES.len()], sizes[self.made % sizes.len()]);
        let key = format!("{TAG}{kind}:{}", self.made);
        self.made += 1;
        let commands = match kind {
            "string" => vec![cmd("SET").arg(&key).arg(vec![b'v'; size]).clone()],
            // Ten bits an item give this rate.
            "bloom" => vec![cmd("BF.RESERVE").arg(&key).arg(0.016).arg(size * 8 / 10).clone()],
            _ => {
                let element_len = (size / 10).min(50_000);
                (0..size / element_len).map(|index| change(&key, index, element_len)).collect()
            }
        };
        (commands, size)
    }
}

/// A command that sets or adds one element of a key, whose name tells its type.
fn change(key: &str, index: usize, len: usize) -> Cmd {
    let mut element = vec![0; len];
    element[..size_of::<usize>()].copy_from_slice(&index.to_le_bytes());
    match key[TAG.len()..].split(':').next().unwrap() {
        "string" => cmd("SETRANGE").arg(key).arg(0).arg(element).clone(),
        "list" => cmd("RPUSH").arg(key).arg(element).clone(),
        "set" => cmd("SADD").arg(key).arg(element).clone(),
        "zset" => cmd("ZADD").arg(key).arg(index).arg(element).clone(),
        "hash" => cmd("HSET").arg(key).arg(index).arg(element).clone(),
        "stream" => cmd("XADD").arg(key).arg("*").arg("item").arg(element).clone(),
        _ => cmd("BF.ADD").arg(key).arg(index).clone(),
    }
}

/// The memory that each key takes, on the node that has them now.
fn sizes(cluster: &Deployment) -> HashMap<String, usize> {
    let mut client = cluster.primary_of(TAG).client();
    let keys: Vec<String> = client.call(("KEYS", "*"));
    let with_size = |key: String| client.call::<Option<usize>>(("MEMORY", "USAGE", &key)).map(|size| (key, size));
    keys.into_iter().filter_map(with_size).collect()
}

/// Runs `event` while new keys are written and old ones are changed, and checks what that has evicted.
fn under_writes(cluster: &Deployment, values: Values, name: &str, event: impl FnOnce()) -> Values {
    let before = sizes(cluster);
    let old_keys: Vec<_> = before.keys().cloned().collect();
    let mut connection = cluster.cluster_client();
    let writer = Load::start((values, 0), move |(values, written)| {
        if *written < NEW_IN_AN_EVENT {
            let (commands, size) = values.next();
            *written += size;
            // A node that restarts takes none.
            if !commands.iter().all(|command| command.exec(&mut connection).is_ok()) {
                return false;
            }
        }
        *written += 10;
        change(&old_keys[fastrand::usize(..old_keys.len())], fastrand::usize(..100), 10).exec(&mut connection).is_ok()
    });
    writer.advance(1);
    event();
    writer.advance(20);
    let (values, written) = writer.stop();

    // A key that was evicted and then changed is there again, and small.
    let after = sizes(cluster);
    let evicted: usize = before.iter().map(|(key, size)| size.saturating_sub(*after.get(key).unwrap_or(&0))).sum();
    // The last key to go may be the largest, and as much again is in buffers.
    assert!(evicted <= written * 5 / 4 + 2 * LARGEST_VALUE, "{name}: {written} bytes evicted {evicted}");
    values
}

fn run_in_background(node: &Server, command: &str, in_progress: &str, status: &str) {
    node.client().call::<()>(command);
    until("the snapshot to end", || node.reports(in_progress, "0"));
    assert_eq!(node.client().info(status), "ok");
}

/// For two primaries and a replica.
fn cgroups() -> [MemoryCgroup; 3] {
    [(); 3].map(|()| MemoryCgroup::new(MAXMEMORY as u64 * 13 / 10))
}

fn two_shards_in(cgroups: &[MemoryCgroup]) -> Deployment {
    let hosts = [Host::default()].into_iter().chain(cgroups.iter().map(MemoryCgroup::host)).collect();
    Plan::cluster(2, 0)
        .sentinels(1)
        .hosts(hosts)
        .node_flags(&["--maxmemory", &MAXMEMORY.to_string(), "--maxmemory-policy", "allkeys-lru"])
        .node_flags(&["--save", "", "--auto-aof-rewrite-percentage", "0"])
        .sentinel_flags(&["--down-after-milliseconds", "10000"])
        .start()
}

fn other_primary<'a>(cluster: &'a Deployment, primary: &Server) -> &'a Server {
    cluster.nodes[..2].iter().find(|node| node.address() != primary.address()).unwrap()
}

fn move_slot(cluster: &Deployment, target: &Server) {
    let slot = key_slot(TAG.as_bytes());
    cluster.cli(&format!("reshard --slots {slot} --to {} --yes", target.address())).success();
}

fn restart(node: &Server) {
    node.restart();
    until("the node to serve again", || node.probe::<()>(("EXISTS", TAG)).is_ok());
}

#[test]
fn one_value_that_fills_the_memory_moves_and_comes_back_from_a_snapshot() {
    const ENTRY_LEN: usize = 100_000;
    let cgroups = cgroups();
    let cluster = two_shards_in(&cgroups);
    let source = cluster.primary_of(TAG);
    let target = other_primary(&cluster, source);
    let entries = MAXMEMORY * 3 / 4 / ENTRY_LEN;
    let mut client = source.client();
    let item = vec![b'v'; ENTRY_LEN];
    (0..entries).for_each(|_| client.call::<()>(("XADD", TAG, "*", "item", &item)));

    move_slot(&cluster, target);
    run_in_background(target, "BGREWRITEAOF", "aof_rewrite_in_progress", "aof_last_bgrewrite_status");
    restart(target);
    assert_eq!(target.client().call::<usize>(("XLEN", TAG)), entries);
    assert_eq!(cgroups.each_ref().map(MemoryCgroup::oom_kills), [0; 3]);
}

#[test]
fn nothing_is_killed_and_eviction_stays_in_proportion_to_the_writes() {
    let cgroups = cgroups();
    let mut cluster = two_shards_in(&cgroups);
    let spare = cluster.add_node();
    let source = cluster.primary_of(TAG);
    let target = other_primary(&cluster, source);

    let mut values = Values::default();
    let mut client = source.client();
    while client.info("evicted_keys") == "0" {
        values.next().0.iter().for_each(|command| command.exec(client.connection()).unwrap());
    }
    let held: usize = sizes(&cluster).values().sum();
    assert!(held > MAXMEMORY * 3 / 4, "the cache is full at {held} bytes");

    let events: [(&str, &dyn Fn()); 5] = [
        ("a save", &|| run_in_background(source, "BGSAVE", "rdb_bgsave_in_progress", "rdb_last_bgsave_status")),
        ("a rewrite", &|| {
            run_in_background(source, "BGREWRITEAOF", "aof_rewrite_in_progress", "aof_last_bgrewrite_status");
        }),
        ("a full sync", &|| {
            cluster.cli(&format!("add-node {spare} --replica-of {} --yes", source.address())).success();
            cluster.wait_until_whole();
        }),
        ("a slot move", &|| move_slot(&cluster, target)),
        ("a restart", &|| restart(target)),
    ];
    for (name, event) in events {
        values = under_writes(&cluster, values, name, event);
        assert_eq!(cgroups.each_ref().map(MemoryCgroup::oom_kills), [0; 3], "{name}");
    }
}
