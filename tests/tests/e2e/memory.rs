//! `maxmemory` against the real allocator, and memory coming back.

use picket_tests::{Client, Server, until};

const LIMIT: u64 = 16 << 20;

fn figure(client: &mut Client, field: &str) -> u64 {
    client.info(field).parse().unwrap()
}

fn counted_memory(client: &mut Client) -> u64 {
    let info = client.try_info().unwrap();
    let figure = |field: &str| info[field].parse::<u64>().unwrap();
    figure("used_memory").saturating_sub(figure("mem_not_counted_for_evict"))
}

/// Writes 30 MB, and returns how many of the writes were accepted.
fn overfill(node: &Server, options: &str) -> usize {
    let (mut wire, value) = (node.wire(), "v".repeat(1000));
    let accepted_in_round = |round: usize| {
        wire.send((0..100).map(|key| format!("SET {round}:{key} {value} {options}\r\n")).collect::<String>());
        (0..100).filter(|_| wire.line() == "+OK").count()
    };
    (0..300).map(accepted_in_round).sum()
}

#[test]
fn a_cache_stays_near_its_limit_and_its_replica_holds_the_same() {
    let node = Server::node(&["--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru"]);
    let replica = Server::node(&["--maxmemory", "8mb", "--replicaof", &format!("127.0.0.1 {}", node.port())]);
    replica.wait_for("master_link_status", "up");
    assert_eq!(overfill(&node, ""), 30_000);

    let mut client = node.client();
    until("memory under the limit", || counted_memory(&mut client) < LIMIT * 102 / 100);
    assert!(client.call::<u64>("DBSIZE") > 11_000, "most of the limit holds keys");
    until("the same keys on the replica", || replica.client().text("DBSIZE") == client.text("DBSIZE"));
    assert_eq!(replica.client().info("evicted_keys"), "0");
}

#[test]
fn without_eviction_writes_are_refused_until_there_is_room() {
    let node = Server::node(&["--maxmemory", "16mb", "--appendonly", "no"]);
    let accepted = overfill(&node, "");
    assert!((12_000..16_500).contains(&accepted), "{accepted}");
    let mut client = node.client();
    assert_eq!(client.call::<usize>("DBSIZE"), accepted);
    assert_eq!(client.text("CONFIG SET maxmemory 8mb"), "OK");
    assert!(client.text("SET k v").starts_with("OOM"));
    assert_eq!((client.text("FLUSHALL"), client.text("SET k v")), ("OK".into(), "OK".into()));
}

#[test]
fn large_replies_evict_nothing() {
    let node = Server::node(&["--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru", "--appendonly", "no"]);
    let mut client = node.client();
    client.text("SETRANGE big 5000000 x");
    for round in 0..40 {
        assert_eq!(client.call::<Vec<u8>>(("GET", "big")).len(), 5_000_001);
        client.text(&format!("SET {round} v"));
    }
    assert_eq!(client.info("evicted_keys"), "0");
}

#[test]
fn keys_that_nobody_asks_for_expire_and_their_memory_comes_back() {
    let node = Server::node(&["--appendonly", "no"]);
    overfill(&node, "PX 300");
    let mut client = node.client();
    until("every key to expire", || client.text("DBSIZE") == "0");
    assert_eq!(figure(&mut client, "expired_keys"), 30_000);
    until("the memory to be free", || figure(&mut client, "used_memory") < LIMIT / 2);
}

#[test]
fn pages_that_a_few_survivors_keep_are_given_back() {
    let node = Server::node(&["--appendonly", "no"]);
    let (mut client, value) = (node.client(), "v".repeat(400));
    let keys: Vec<u32> = (0..100_000).collect();
    for keys in keys.chunks(1000) {
        client.call::<()>(("MSET", keys.iter().map(|key| (key, &value)).collect::<Vec<_>>()));
    }
    client.call::<()>(("DEL", keys.iter().filter(|key| *key % 10 != 0).collect::<Vec<_>>()));
    until("the pages to be packed", || figure(&mut client, "allocator_active") < LIMIT);
    assert_eq!(client.call::<String>(("GET", 99_990)), value);
}

#[test]
fn so_are_pages_that_a_few_members_of_large_values_keep() {
    let node = Server::node(&["--appendonly", "no"]);
    let mut client = node.client();
    let members: Vec<_> = (0..30_000).map(|member| format!("{member:0400}")).collect();
    for members in members.chunks(1000) {
        client.call::<()>(("HSET", "hash", members.iter().map(|member| (member, 1)).collect::<Vec<_>>()));
        client.call::<()>(("SADD", "set", members));
        client.call::<()>(("ZADD", "zset", members.iter().map(|member| (1, member)).collect::<Vec<_>>()));
    }
    let leaving: Vec<_> = members.iter().filter(|member| !member.ends_with('0')).collect();
    // All at once, since a round between two of them could leave too little waste to start another.
    let mut removals = redis::pipe();
    for removal in [("HDEL", "hash"), ("SREM", "set"), ("ZREM", "zset")] {
        removals.atomic().cmd(removal.0).arg(removal.1).arg(&leaving);
    }
    removals.exec(client.connection()).unwrap();
    until("the pages to be packed", || figure(&mut client, "allocator_active") < LIMIT * 3 / 4);
    assert_eq!(client.call::<u64>(("ZRANK", "zset", &members[29_990])), 2999);
}
