//! A primary is killed or frozen, and no acknowledged write is lost.

use picket_tests::{Deployment, Load, Server, eventually};
use redis::Commands;

use super::{assert_none_lost, fill, successor, writer};

/// One for each of three shards.
const TAGS: [&str; 3] = ["a", "b", "c"];

#[test]
fn a_cluster_client_loses_nothing_while_primaries_are_killed_again_and_again() {
    let cluster = Deployment::cluster(3, 1);
    let loads = TAGS.map(|tag| {
        let (library, mut client, mut numbers) = (cluster.cluster_library(), cluster.cluster_client(), 0u64..);
        Load::start(Vec::new(), move |acknowledged| {
            let number = numbers.next().unwrap();
            let key = format!("{{{tag}}}{number}");
            let is_written = client.set(&key, number).map(|()| acknowledged.push(key)).is_ok();
            if !is_written && let Ok(fresh) = library.get_connection() {
                client = fresh;
            }
            is_written
        })
    });
    for tag in TAGS.iter().cycle().take(9) {
        let victim = cluster.primary_of(tag);
        victim.kill();
        loads.iter().for_each(|load| load.advance(50));
        victim.start();
        cluster.wait_until_whole();
    }

    for (tag, acknowledged) in TAGS.iter().zip(loads.map(Load::stop)) {
        assert_none_lost(cluster.primary_of(tag), &acknowledged);
    }
}

#[test]
fn a_killed_primary_hands_its_last_pipelines_to_its_successor() {
    let group = Deployment::group(2);
    let old = group.primary();
    let writers = ["left", "right"].map(|prefix| writer(old, prefix, &[], 64));
    writers.iter().for_each(|writer| writer.advance(20));
    old.kill();
    assert_none_lost(successor(&group, old), &writers.map(Load::stop).concat());
}

#[test]
fn a_frozen_primary_wakes_to_serve_nothing_stale_and_rejoins() {
    let group = Deployment::group(1);
    let old = group.primary();
    let (writer, mut reader) = (writer(old, "key", &[], 64), old.wire());
    reader.send("PING\r\n").expect("+PONG\r\n");
    writer.advance(20);
    old.freeze();
    let new = successor(&group, old);
    reader.send("GET probe\r\n");
    old.thaw();

    assert!(!reader.until_closed().contains("$-1"), "the old primary missed its successor's write");
    assert_none_lost(new, &writer.stop());
    group.wait_until_whole();
    assert_eq!(old.client().info("master_port"), new.port().to_string());
}

#[test]
fn every_shard_recovers_when_a_zone_takes_all_the_primaries_and_the_leader() {
    let cluster = Deployment::cluster(3, 1);
    let mut client = cluster.cluster_client();
    TAGS.iter().for_each(|key| client.set(key, key).unwrap());
    let zone: Vec<_> = TAGS.iter().map(|key| cluster.primary_of(key)).chain([cluster.leader()]).collect();
    zone.into_iter().for_each(Server::kill);
    for key in TAGS {
        assert_eq!(eventually("a read", || cluster.cluster_client().get::<_, String>(key)), key);
    }
}

#[test]
fn a_second_failover_follows_the_first_though_the_leader_dies_too() {
    let group = Deployment::group(2);
    let first = group.primary();
    let mut keys = fill(first, "first");
    first.kill();
    let second = successor(&group, first);
    keys.extend(fill(second, "second"));
    second.kill();
    group.leader().kill();
    assert_none_lost(successor(&group, second), &keys);
}
