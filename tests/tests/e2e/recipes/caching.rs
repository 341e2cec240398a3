use std::collections::HashSet;

use picket_tests::{Client, Server, until};

use super::{at_once, everywhere, play};

#[test]
fn a_login_code_is_unreadable_after_its_deadline_on_a_replica_too() {
    let primary = Server::node(&[]);
    let replica = Server::node(&["--replicaof", &format!("127.0.0.1 {}", primary.port())]);
    replica.wait_for("master_link_status", "up");
    play(&primary, "SET code 1234 PX 1000 \n WAIT 1 0 => 1");
    let mut client = replica.client();
    let deadline: i64 = client.call(("PEXPIRETIME", "code"));
    // With its primary frozen, no deletion can reach the replica.
    primary.freeze();
    until("the deadline", || (client.call::<(i64, i64)>("TIME").0 - 1) * 1000 > deadline);
    play(&replica, "GET code => nil \n TTL code => -2");
}

#[test]
fn one_field_of_a_cart_expires() {
    everywhere("cart", |node| {
        play(node, "HSET cart tea 1 coupon half \n HINCRBY cart tea 2 => 3 \n HPEXPIRE cart 20 FIELDS 1 coupon => [1]");
        until("the coupon to expire", || node.client().text("HGETALL cart") == "[tea, 3]");
        play(node, "TTL cart => -1");
    });
}

#[test]
fn a_missing_entry_is_rebuilt_once_for_all_who_want_it() {
    everywhere("page", |node| {
        let rebuilds = at_once(node, 50, |client, token| {
            (0..20).filter(|_| client.text(&format!("SET {{page}}:rebuild {token} NX GET PX 60000")) == "nil").count()
        });
        assert_eq!(rebuilds.iter().sum::<usize>(), 1);
    });
}

#[test]
fn a_warm_cache_comes_back_from_disk_and_shows_its_hit_rate() {
    let node = Server::node(&[]);
    node.wire()
        .send((0..5000).map(|key| format!("SET {key} v\r\n")).collect::<String>())
        .expect("+OK\r\n".repeat(5000));
    node.restart();
    play(&node, "DBSIZE => 5000 \n MGET 1 2 3 none => [v, v, v, nil]");
    assert!(node.reports("keyspace_hits", "3") && node.reports("keyspace_misses", "1"));
}

#[test]
fn a_scan_misses_no_key_while_the_keyspace_grows() {
    everywhere("walk", |node| {
        let mut client = node.client();
        let pairs = |prefix: &str| (0..500).map(|key| (format!("{{walk}}:{prefix}:{key}"), 1)).collect::<Vec<_>>();
        client.call::<()>(("MSET", pairs("old")));
        let (mut cursor, mut seen) = (0_u64, HashSet::new());
        for step in 0.. {
            let (next, keys): (u64, Vec<String>) = client.call(("SCAN", cursor, "MATCH", "{walk}:old:*", "COUNT", 200));
            seen.extend(keys);
            cursor = next;
            match step {
                _ if cursor == 0 => break,
                0..10 => client.call::<()>(("MSET", pairs(&step.to_string()))),
                _ => {}
            }
        }
        assert_eq!(seen.len(), 500);
    });
}

/// Memory's `field` in INFO, less the log's buffers.
fn memory(client: &mut Client, field: &str) -> u64 {
    let info = client.try_info().unwrap();
    let figure = |field: &str| info[field].parse::<u64>().unwrap();
    figure(field).saturating_sub(figure("mem_not_counted_for_evict"))
}

#[test]
fn the_system_gets_its_memory_back_when_all_keys_expire_at_once() {
    const FILL: &str = "for key = 1, 30000 do redis.call('SET', key, string.rep('v', 3000)) end";
    const EXPIRE: &str = "for key = 1, 30000 do redis.call('PEXPIRE', key, 1) end";
    let node = Server::node(&["--appendonly", "no"]);
    let mut client = node.client();
    let empty = memory(&mut client, "used_memory_rss");
    client.call::<()>(("EVAL", FILL, 0));
    let growth = memory(&mut client, "used_memory_rss") - empty;
    assert!(growth > 80_000_000, "{growth}");

    client.call::<()>(("EVAL", EXPIRE, 0));
    node.wait_for("expired_keys", "30000");
    until("the memory to be back", || memory(&mut client, "used_memory_rss") < empty + growth / 3);
}

#[test]
fn each_policy_keeps_a_cache_in_bounds_and_all_but_chance_keep_its_hot_keys() {
    const LIMIT: u64 = 8 << 20;
    let (hot, value): (Vec<_>, _) = ((0..50).map(|key| format!("hot:{key}")).collect(), "v".repeat(4000));
    let kinds = ["allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random"];
    for policy in kinds.into_iter().chain(["volatile-ttl"]) {
        let node =
            Server::node(&["--maxmemory", &LIMIT.to_string(), "--maxmemory-policy", policy, "--appendonly", "no"]);
        let mut client = node.client();
        hot.iter().for_each(|key| client.call(("SET", key, &value, "EX", 9000)));
        let payload: Vec<u8> = client.call(("DUMP", &hot[0]));
        for round in 0..100 {
            client.call::<()>(("TOUCH", &hot));
            let mut cold = redis::pipe();
            // Age counts in whole seconds. These keys arrive old, so that the test need not wait for them to be.
            (0..50)
                .for_each(|key| _ = cold.cmd("RESTORE").arg((round * 50 + key, 3_000_000, &payload, "IDLETIME", 600)));
            cold.exec(client.connection()).unwrap();
            assert!(memory(&mut client, "used_memory") < LIMIT * 110 / 100, "{policy}");
        }
        assert!(client.call::<u64>("DBSIZE") > 1000, "{policy} fills most of the limit with keys");
        assert_eq!(client.call::<usize>(("EXISTS", &hot)) == hot.len(), !policy.ends_with("random"), "{policy}");
    }
}
