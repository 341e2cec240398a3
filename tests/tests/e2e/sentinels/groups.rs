//! Redis's Sentinel protocol, as client libraries use it.

use std::collections::HashMap;

use picket_tests::{Client, Deployment, GROUP_NAME, Server, eventually, until};
use redis::Commands;
use redis::sentinel::Sentinel;

use super::trio;

type Record = HashMap<String, String>;

fn spaced(node: &Server) -> String {
    format!("127.0.0.1 {}", node.port())
}

/// Reads messages, which end in `channel, text]`, up to the first on `last`.
fn events_until(subscriber: &mut Client, last: &str) -> Vec<String> {
    let mut events = Vec::<String>::new();
    while !events.last().is_some_and(|event| event.starts_with(last)) {
        let message = subscriber.receive();
        events.push(message.split_once("*, ").unwrap().1.trim_end_matches(']').replacen(", ", " ", 1));
    }
    events
}

#[test]
fn every_sentinel_describes_the_group_in_both_protocols() {
    let group = Deployment::group(1);
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    for (sentinel, protocol) in group.sentinels.iter().zip([2, 3, 2]) {
        sentinel.wait_for("sentinel_degraded_shards", "0");
        let mut client = sentinel.client();
        client.text(&format!("HELLO {protocol}"));
        let opening = if protocol == 3 { "{name: mymaster, ip: " } else { "[name, mymaster, ip, " };
        assert!(client.text("SENTINEL MASTER mymaster").starts_with(opening));

        let [record] = &client.call::<Vec<Record>>(("SENTINEL", "MASTERS"))[..] else { panic!("one group") };
        let fields = ["port", "flags", "num-slaves", "num-other-sentinels", "quorum"].map(|field| &record[field]);
        assert_eq!(fields, [&primary.port().to_string(), "master", "1", "2", "2"]);

        let expected = [&replica.port().to_string(), "slave", "ok", &primary.port().to_string()];
        until("the replica's record", || {
            let records = client.call::<Vec<Record>>(("SENTINEL", "SLAVES", GROUP_NAME));
            ["port", "flags", "master-link-status", "master-port"].map(|field| &records[0][field]) == expected
        });

        let others = client.call::<Vec<Record>>(("SENTINEL", "SENTINELS", GROUP_NAME));
        assert_eq!(others.iter().filter(|other| other["port"] != sentinel.port().to_string()).count(), 2);
        assert_eq!(client.text("ROLE"), "[sentinel, [mymaster]]");
    }
}

#[test]
fn every_sentinel_publishes_a_failover_and_a_client_follows_it() {
    let group = Deployment::group(1);
    let old = group.primary();
    let new = group.replicas_of(old)[0];
    let addresses = group.sentinels.iter().map(|sentinel| format!("redis://{}", sentinel.address()));
    let mut library = Sentinel::build(addresses.collect()).unwrap();
    let mut increment =
        || eventually("a write", || library.master_for(GROUP_NAME, None)?.incr::<_, _, u64>("count", 1));
    assert_eq!(increment(), 1);
    let subscribe = |sentinel: &Server| {
        sentinel.wait_for("sentinel_masters", "1");
        let mut subscriber = sentinel.client();
        subscriber.text("PSUBSCRIBE *");
        subscriber
    };
    let mut subscribers: Vec<_> = group.sentinels.iter().map(subscribe).collect();

    old.kill();
    let as_replica = format!("slave {} {} @ mymaster {}", old.address(), spaced(old), spaced(new));
    for subscriber in &mut subscribers {
        let events = events_until(subscriber, "+slave");
        assert!(events.contains(&format!("+odown master mymaster {} #quorum 2/2", spaced(old))), "{events:?}");
        let switch = format!("+switch-master mymaster {} {}", spaced(old), spaced(new));
        assert!(events.ends_with(&[switch, format!("+slave {as_replica}")]), "{events:?}");
    }
    assert_eq!(increment(), 2);

    old.start();
    assert_eq!(events_until(&mut subscribers[0], "-sdown slave").last().unwrap(), &format!("-sdown {as_replica}"));
}

#[test]
fn a_running_pair_can_be_monitored_tuned_and_let_go() {
    let sentinels = trio();
    let primary = Server::node(&[]);
    let replica = Server::node(&["--replicaof", &spaced(&primary)]);
    assert_eq!(primary.client().text("SET kept 1"), "OK");
    replica.wait_for("master_link_status", "up");

    for sentinel in &sentinels.sentinels {
        assert_eq!(sentinel.client().text(&format!("SENTINEL MONITOR cache {} 2", spaced(&primary))), "OK");
        sentinels.sentinels.iter().for_each(|sentinel| sentinel.wait_for("sentinel_masters", "1"));
    }
    let mut client = sentinels.sentinels[0].client();
    assert_eq!(client.text("SENTINEL SET cache down-after-milliseconds 5000 parallel-syncs 1"), "OK");
    assert_eq!(client.call::<Record>(("SENTINEL", "MASTER", "cache"))["down-after-milliseconds"], "5000");
    assert!(client.text("SENTINEL SET cache down-after-milliseconds soon").starts_with("ERR"));
    assert!(client.text("SENTINEL SET cache requirepass x").starts_with("ERR Unknown option"));

    until("a handover", || client.text("SENTINEL FAILOVER cache") == "OK");
    assert_eq!(eventually("the new primary", || replica.probe::<u64>(("INCR", "kept"))), 2);

    assert_eq!(client.text("SENTINEL REMOVE cache"), "OK");
    assert_eq!(client.text("SENTINEL MASTERS"), "[]");
    sentinels.sentinels.iter().for_each(Server::kill);
    assert_eq!(eventually("a write", || replica.probe::<u64>(("INCR", "kept"))), 3);
}

#[test]
fn a_sentinel_that_knows_it_missed_a_failover_sends_clients_elsewhere() {
    let group = Deployment::group(1);
    let (old, sleeper) = (group.primary(), &group.sentinels[0]);
    sleeper.wait_for("sentinel_masters", "1");
    assert!(sleeper.terminate().success());
    group.cli(&format!("failover --yes --to {}", group.replicas_of(old)[0].address())).success();
    group.sentinels.iter().for_each(Server::kill);

    sleeper.start();
    until("it to notice", || {
        sleeper.client().text("SENTINEL GET-MASTER-ADDR-BY-NAME mymaster").contains("ask another")
    });
}
