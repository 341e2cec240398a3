//! Power cuts, and disks that are full or hang.

use std::time::{Duration, Instant};

use picket_tests::{eventually, until};

use super::disk::Disk;
use super::{assert_balanced, fill, follow, log_files, node, teller};

const REWRITING_ALL_THE_TIME: [&str; 4] = ["--auto-aof-rewrite-min-size", "0", "--auto-aof-rewrite-percentage", "1"];

#[test]
fn a_power_cut_loses_nothing_under_appendfsync_always() {
    let disk = Disk::with_node(&[&["--appendfsync", "always"][..], &REWRITING_ALL_THE_TIME].concat());
    fill(&mut disk.node.client(), 3000, 100);
    for round in 0..6 {
        let teller = teller(&disk.node);
        teller.advance(fastrand::u64(1..100));
        if round % 2 == 0 {
            disk.node.client().text("BGREWRITEAOF");
        }
        disk.cut_power();
        let step = teller.stop();
        disk.node.start();
        assert_balanced(&disk.node, step);
        assert_eq!(disk.node.client().text("DBSIZE"), "3003");
    }
}

#[test]
fn a_power_cut_loses_only_what_followed_the_last_periodic_fsync() {
    let disk = Disk::with_node(&[]);
    let mut client = disk.node.client();
    client.text("SET early 1");
    until("the periodic fsync", || client.info("aof_unsynced_bytes") == "0");
    disk.set("hung", true);
    assert_eq!(client.text("SET late 1"), "OK");
    disk.cut_power();
    disk.set("hung", false);
    disk.node.start();
    assert_eq!(disk.node.client().text("MGET early late"), "[1, nil]");
}

#[test]
fn waitaof_returns_once_the_write_survives_a_power_cut() {
    let disk = Disk::with_node(&["--appendfsync", "no"]);
    let mut client = disk.node.client();
    disk.set("hung", true);
    client.text("SET key 1");
    assert_eq!(client.text("WAITAOF 1 0 50"), "[0, 0]");
    disk.set("hung", false);
    assert_eq!(client.text("WAITAOF 1 0 0"), "[1, 0]");
    disk.cut_power();
    disk.node.start();
    assert_eq!(disk.node.client().text("GET key"), "1");
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers_unaided() {
    let disk = Disk::with_node(&[]);
    disk.node.client().text("SET before 1");
    disk.set("full", true);
    assert_eq!(disk.node.wire().send("SET unsure 1\r\n").until_closed(), "");

    let mut client = disk.node.client();
    assert_eq!(client.text("GET before"), "1");
    let refusal = client.text("SET refused 1");
    assert!(refusal.starts_with("MISCONF") && refusal.contains("No space left on device"), "{refusal}");
    assert_eq!(client.info("aof_last_write_status"), "err");
    disk.node.wait_for("aof_last_bgrewrite_status", "err");

    disk.set("full", false);
    eventually("writes to be taken again", || client.try_call::<()>(("SET", "after", 1)));
    disk.node.restart();
    assert_eq!(disk.node.client().text("MGET before refused after"), "[1, nil, 1]");
    assert_eq!((log_files(&disk.node, "base").len(), log_files(&disk.node, "tail").len()), (1, 1));
}

#[test]
fn a_node_that_starts_with_a_broken_log_serves_its_first_read() {
    let disk = Disk::with_node(&[]);
    disk.node.client().text("SET before 1");
    disk.node.kill();
    disk.set("full", true);
    disk.node.start();
    disk.node.wait_for("aof_last_write_status", "err");
    disk.node.wire().send("GET before\r\n").expect("$1\r\n1\r\n");
}

#[test]
fn a_replica_that_cannot_set_its_keys_aside_asks_for_snapshots_ever_more_slowly() {
    let (primary, disk) = (node(&[]), Disk::with_node(&[]));
    assert_eq!(disk.node.client().text("SET own 1"), "OK");
    disk.set("cramped", true);
    let began = Instant::now();
    follow(&disk.node, primary.port());
    until("a third attempt", || primary.client().info("sync_full").parse::<u32>().unwrap() >= 3);
    assert!(began.elapsed() >= Duration::from_secs(3));

    disk.set("cramped", false);
    disk.node.wait_for("master_link_status", "up");
}
