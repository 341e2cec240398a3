//! A cluster as one Redis.

use std::collections::BTreeSet;

use picket_protocol::slot::key_slot;
use picket_tests::{Client, Deployment, until};

use super::{EARLY, LATE, check, in_database, move_database_1, move_slot};

#[test]
fn reads_span_the_shards_and_writes_keep_to_a_slot() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&[]);
    check(
        &mut gateway.client(),
        "SET a 1 => OK
        SET b 2 => OK
        MGET a x b a => [1, nil, 2, 1]
        EXISTS a x b a => 3
        DBSIZE => 2
        KEYS a* => [a]
        DEL a b => CROSSSLOT Keys in request don't hash to the same slot; give them one {hash tag}, or use a database...
        MSET {a}1 x {a}2 y => OK
        WAIT 0 0 => 0
        CLUSTER INFO => ERR This instance has cluster support disabled
        SHUTDOWN => ERR 'shutdown' is about one node...
        NOPE => ERR unknown command 'NOPE'
        GET => ERR wrong number of arguments for 'get' command
        CLIENT SETNAME app => OK
        CLIENT LIST => id=...
        FLUSHALL => OK
        RANDOMKEY => nil",
    );
    gateway.client().text("SET a 1");
    gateway.client().text("SET b 1");
    assert!(gateway.reports("redis_mode", "standalone") && gateway.reports("db0", "keys=2,expires=0,avg_ttl=0"));
    gateway.wire().send("CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nHELLO 3\r\n").expect(":2\r\n%7\r\n");
}

#[test]
fn transactions_run_whole_or_not_at_all() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&[]);
    let mut client = gateway.client();
    check(
        &mut client,
        "MULTI => OK
        INCR a => QUEUED
        PING => QUEUED
        EXEC => [1, PONG]
        MULTI => OK
        INCR a => QUEUED
        INCR b => CROSSSLOT ...
        EXEC => EXECABORT Transaction discarded because of previous errors.
        MULTI => OK
        AUTH other secret => ERR 'auth' is not allowed inside a transaction through a gateway
        DISCARD => OK
        WATCH a => OK
        MULTI => OK
        INCR a => QUEUED
        EXEC => [2]
        WATCH a => OK",
    );
    gateway.client().text("INCR a");
    check(&mut client, "MULTI => OK \n INCR a => QUEUED \n EXEC => nil \n GET a => 3");
}

#[test]
fn a_blocked_client_holds_up_nobody() {
    let cluster = Deployment::cluster(1, 0);
    let gateway = cluster.gateway(&[]);
    let (mut waiter, mut other) = (gateway.client(), gateway.client());
    let id = waiter.text("CLIENT ID");
    waiter.send("BLPOP jobs 0");
    cluster.primary().wait_for("blocked_clients", "1");
    check(&mut other, "RPUSH jobs a => 1");
    assert_eq!(waiter.receive(), "[jobs, a]");

    waiter.send("BLPOP jobs 0");
    cluster.primary().wait_for("blocked_clients", "1");
    check(&mut other, &format!("CLIENT UNBLOCK {id} => 1"));
    assert_eq!(waiter.receive(), "nil");

    waiter.send("BLPOP jobs 0");
    cluster.primary().wait_for("blocked_clients", "1");
    drop(waiter);
    cluster.primary().wait_for("blocked_clients", "0");
    check(&mut other, "RPUSH jobs b => 1 \n LLEN jobs => 1");
}

#[test]
fn a_script_works_on_every_shard_and_through_every_gateway() {
    let cluster = Deployment::cluster(2, 1);
    let gateways = [cluster.gateway(&[]), cluster.gateway(&[])];
    let script = "return redis.call('INCR', KEYS[1])";
    let sha: String = gateways[0].client().call(("SCRIPT", "LOAD", script));
    cluster.primary_of(LATE).kill();
    let mut client = gateways[1].client();
    check(&mut client, &format!("EVALSHA {sha} 1 {LATE} => 1"));
    cluster.primary_of(EARLY).kill();
    check(&mut client, &format!("MULTI => OK \n EVALSHA {sha} 1 {EARLY} => QUEUED \n EXEC => [1]"));
    check(&mut client, &format!("EVALSHA {} 0 => NOSCRIPT ...", "0".repeat(40)));

    let lookalike = "redis.call('INCR', KEYS[1]) return redis.error_reply('MOVED 1 127.0.0.1:1')";
    assert!(client.try_call::<()>(("EVAL", lookalike, 1, "n")).is_err());
    check(&mut client, "GET n => 1");
}

/// Runs `disturb` once, in mid-scan.
fn scan(client: &mut Client, command: &[&str], disturb: impl FnOnce()) -> BTreeSet<String> {
    let mut disturb = Some(disturb);
    let mut found = BTreeSet::new();
    let mut cursor = 0_u64;
    loop {
        let (next, page): (u64, Vec<String>) = client.call((command, cursor, "COUNT", 50));
        found.extend(page);
        if next == 0 {
            assert!(disturb.is_none(), "the scan was too short");
            return found;
        }
        cursor = next;
        if let Some(disturb) = disturb.take_if(|_| found.len() > 400) {
            disturb();
        }
    }
}

#[test]
fn a_scan_misses_nothing_while_its_keys_change_hands() {
    let cluster = Deployment::cluster(2, 1);
    let gateway = cluster.gateway(&[]);
    let names: BTreeSet<_> = (0..1000).map(|number| format!("{EARLY}{number}")).collect();
    let pairs: Vec<_> = names.iter().map(|name| (name, 1)).collect();
    let (mut sharded, mut whole) = (gateway.client(), in_database(&gateway, 1));
    sharded.call::<()>(("MSET", &pairs));
    let slot = key_slot(EARLY.as_bytes());
    assert_eq!(scan(&mut sharded, &["SCAN"], || move_slot(&cluster, slot, cluster.primary_of(LATE))), names);

    move_slot(&cluster, slot, cluster.primary());
    whole.call::<()>(("MSET", &pairs));
    assert_eq!(scan(&mut whole, &["SCAN"], || move_database_1(&cluster)), names);

    whole.call::<()>(("SADD", "set", &names));
    assert_eq!(scan(&mut whole, &["SSCAN", "set"], || cluster.primary().kill()), names);
}

#[test]
fn large_requests_and_replies_pass_and_a_slow_reader_costs_little() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&[]);
    let mut client = gateway.client();
    let value: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(4000);
    client.call::<()>(("SET", EARLY, &value));
    client.call::<()>(("SET", LATE, &value));
    let before = gateway.status_bytes("VmHWM");
    let mut slow = gateway.wire();
    slow.send([format!("GET {EARLY}\r\n").repeat(150), format!("GET {LATE}\r\n").repeat(150)].concat());
    until("the replies to wait", || client.info("gateway_client_memory").parse::<usize>().unwrap() > value.len());
    assert!(client.call::<Vec<u8>>(("GET", LATE)) == value);
    (0..300).for_each(|_| assert!(slow.reply().0.as_bytes() == Some(&value)));
    assert!(gateway.status_bytes("VmHWM") < before + (100 << 20));
}
