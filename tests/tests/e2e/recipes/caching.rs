use std::collections::HashSet;

use picket_tests::{Server, until};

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
        let rebuilds = at_once(node, 50, |client, _| {
            (0..20).filter(|_| client.text("SET {page}:rebuild 1 NX PX 60000") == "OK").count()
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
