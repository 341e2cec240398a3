//! Redis's Sentinel protocol, as client libraries use it.

use std::collections::HashMap;

use picket_tests::{Client, Deployment, GROUP_NAME, Plan, Server, eventually, until};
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
fn one_set_fails_its_groups_over_apart_and_by_priority() {
    let mut set = Deployment::group(1);
    let [primary, never, last, first] = [(); 4].map(|()| set.add_node());
    for (address, priority) in [(never, 0), (first, 10)] {
        set.node_at(address).add_flags(&["--replica-priority", &priority.to_string()]);
        set.node_at(address).restart();
    }
    set.cli(&format!("create --name other --replicas 3 --yes {primary} {never} {last} {first}")).success();
    set.wait_until_whole();
    let (mut client, untouched) = (set.leader().client(), set.primary().address());
    let replicas = client.call::<Vec<Record>>(("SENTINEL", "REPLICAS", "other"));
    let left_out = replicas.iter().filter(|replica| replica["in-sync"] == "0").map(|replica| &replica["name"]);
    assert_eq!(left_out.collect::<Vec<_>>(), [&never.to_string()]);

    assert_eq!(client.text("SENTINEL FAILOVER other"), "OK");
    until("the preferred replica to lead", || client.primary_of_group("other") == Ok(Some(first)));
    assert_eq!(client.primary_of_group(GROUP_NAME), Ok(Some(untouched)));
}

#[test]
fn a_group_that_moves_to_sentinels_with_lower_epochs_still_survives_a_cold_start() {
    let (old, new) = (Plan::group(1).sentinels(1).start(), Plan::cluster(0, 0).sentinels(1).start_processes());
    let primary = old.replicas_of(old.primary())[0];
    old.cli(&format!("failover --yes --to {}", primary.address())).success();
    assert_eq!(old.leader().client().text("SENTINEL REMOVE mymaster"), "OK");
    until("both to be let go", || old.nodes.iter().all(|node| node.log().contains("carries on by itself")));
    old.sentinels[0].kill();
    let replica = old.replicas_of(primary)[0];
    primary.set_flags(&["--appendfsync", "no"]);
    replica.set_flags(&["--replicaof", &spaced(primary)]);
    old.nodes.iter().for_each(Server::restart);
    replica.wait_for("master_link_status", "up");

    // The disk has the old epoch and, as nothing asks for another fsync, not the new one.
    let mut client = primary.client();
    assert_eq!([client.text("SET kept 1"), client.text("WAITAOF 1 0 0")], ["OK", "[1, 0]"]);
    assert_eq!(new.leader().client().text(&format!("SENTINEL MONITOR moved {} 1", spaced(primary))), "OK");
    new.wait_until_whole();
    old.nodes.iter().for_each(Server::kill);
    old.nodes.iter().for_each(Server::start);
    until("the group to serve", || old.nodes.iter().any(|node| node.probe(("INCR", "kept")) == Ok(2)));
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
