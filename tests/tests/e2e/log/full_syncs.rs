//! Full syncs under pressure: slow links, many replicas at once, and links that break halfway.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, thread};

use picket_tests::{Relay, Server, until};

use super::{assert_balanced, fill, follow, node, replica_of, syncs, teller, wait_until_equal};

/// Has `replica` begin a full sync that stalls halfway. Returns the means to break its links.
fn stall_in_a_full_sync(primary: &Server, replica: &Server) -> impl FnOnce() + use<> {
    fill(&mut primary.client(), 5000, 200);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    follow(replica, listener.local_addr().unwrap().port());
    let pipe = |from: &TcpStream, to: &TcpStream, limit| {
        let (from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from.take(limit), &mut to));
    };
    let link = |near: io::Result<TcpStream>| {
        let (near, far) = (near.unwrap(), TcpStream::connect(primary.address()).unwrap());
        pipe(&near, &far, u64::MAX);
        pipe(&far, &near, 600_000);
        [near, far]
    };
    let links: Vec<_> = listener.incoming().take(2).flat_map(link).collect();
    replica.wait_for("loading", "1");
    move || links.iter().for_each(|link| drop(link.shutdown(Shutdown::Both)))
}

#[test]
fn a_small_log_a_slow_link_and_a_huge_value_take_one_full_sync() {
    let primary = node(&["--repl-backlog-size", "1mb", "--client-output-buffer-limit", "replica 1mb 0 0"]);
    let replica = node(&[]);
    let (mut client, relay) = (primary.client(), Relay::to(primary.address()));
    fill(&mut client, 100, 10_000);
    relay.throttle(2_500_000);
    let teller = teller(&primary);
    follow(&replica, relay.address().port());
    primary.wait_for("connected_slaves", "1");
    client.call::<()>(("SET", "huge", vec![b'h'; 8 << 20]));
    replica.wait_for("master_link_status", "up");
    teller.advance(10);
    teller.stop();
    wait_until_equal(&primary, &replica);
    assert_eq!(syncs(&primary), ["1", "0"]);
}

/// The sizes of the files that a node has open and that have no name.
fn nameless_bytes(node: &Server) -> u64 {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap();
    let files = descriptors.filter_map(|descriptor| fs::metadata(descriptor.ok()?.path()).ok());
    files.filter(|file| file.is_file() && file.nlink() == 0).map(|file| file.len()).sum()
}

#[test]
fn a_snapshot_for_a_slow_replica_goes_to_the_disk_only_when_another_needs_the_turn() {
    let (primary, replica) = (node(&[]), node(&[]));
    let (mut client, relay) = (primary.client(), Relay::to(primary.address()));
    // Far more than the sockets hold.
    client.call::<()>(("SETRANGE", "huge", 40 << 20, "x"));
    relay.throttle(1_000_000);
    follow(&replica, relay.address().port());
    replica.wait_for("loading", "1");
    let base = replica.dir().join("log");
    let received = || fs::read_dir(&base).unwrap().filter_map(|file| file.ok()?.metadata().ok()).map(|file| file.len());
    until("a part of the snapshot to arrive", || received().sum::<u64>() > 1 << 20);
    assert!(nameless_bytes(&primary) < 1 << 20);

    client.call::<()>("BGSAVE");
    primary.wait_for("rdb_bgsave_in_progress", "0");
    assert!(nameless_bytes(&primary) > 1 << 20 && replica.reports("loading", "1"));
    relay.throttle(0);
    replica.wait_for("master_link_status", "up");
    wait_until_equal(&primary, &replica);
    assert_eq!(syncs(&primary), ["1", "0"]);
}

#[test]
fn replicas_that_come_together_under_writes_sync_at_the_first_attempt() {
    let primary = node(&["--repl-backlog-size", "16kb"]);
    fill(&mut primary.client(), 10_000, 200);
    let replicas = [node(&[]), node(&["--appendonly", "no"])];
    let teller = teller(&primary);
    replicas.iter().for_each(|replica| follow(replica, primary.port()));
    primary.client().call::<()>(("SET", "huge", vec![b'h'; 12 << 20]));
    replicas.iter().for_each(|replica| replica.wait_for("master_link_status", "up"));
    let chained = replica_of(&replicas[1], &[]);
    teller.stop();
    replicas.iter().chain([&chained]).for_each(|replica| wait_until_equal(&primary, replica));
    assert_eq!(syncs(&primary), ["2", "0"]);
}

#[test]
fn five_replicas_that_return_at_once_wait_their_turn_for_a_snapshot() {
    let primary = node(&["--repl-backlog-size", "16kb"]);
    let (mut client, relay) = (primary.client(), Relay::to(primary.address()));
    let replicas = [(); 5].map(|()| node(&[]));
    replicas.iter().for_each(|replica| follow(replica, relay.address().port()));
    replicas.iter().for_each(|replica| replica.wait_for("master_link_status", "up"));
    relay.cut();
    fill(&mut client, 100, 10_000);

    // An armed digest holds the turn until its mark.
    until("the turn to be taken", || client.text("PICKET.DIGEST ARM turn") == "OK");
    relay.heal();
    primary.wait_for("sync_full", "10");
    assert_eq!(client.info("connected_slaves"), "0");
    let teller = teller(&primary);
    assert_eq!(client.text("PICKET.DIGEST MARK turn"), "OK");
    replicas.iter().for_each(|replica| replica.wait_for("master_link_status", "up"));
    teller.stop();
    replicas.iter().for_each(|replica| wait_until_equal(&primary, replica));
    assert_eq!(syncs(&primary), ["10", "0"]);
}

#[test]
fn the_old_data_outlives_a_full_sync_that_is_cut_short() {
    let (primary, replica) = (node(&[]), node(&[]));
    let step = teller(&replica).stop();
    for is_killed in [true, false] {
        let break_links = stall_in_a_full_sync(&primary, &replica);
        assert!(replica.client().text("GET key:1").starts_with("LOADING"));
        if is_killed {
            replica.restart();
        }
        break_links();
        replica.wait_for("loading", "0");
        assert_balanced(&replica, step);
        assert_eq!(replica.client().text("DBSIZE"), "3");
    }
}

#[test]
fn a_partial_copy_never_rewrites_the_log() {
    let (primary, replica) = (node(&[]), node(&[]));
    let step = teller(&replica).stop();
    // With its log switched off, the replica has nothing to fall back on when the sync breaks.
    replica.add_flags(&["--appendonly", "no"]);
    replica.restart();
    let (break_links, mut client) = (stall_in_a_full_sync(&primary, &replica), replica.client());
    assert!(client.text("BGREWRITEAOF").starts_with("LOADING"));
    break_links();
    replica.wait_for("loading", "0");

    assert!(client.text("BGREWRITEAOF").starts_with("LOADING"));
    assert_eq!(client.text("CONFIG SET appendonly yes"), "OK");
    assert!(replica.terminate().success());
    replica.start();
    assert_balanced(&replica, step);
    assert_eq!(replica.client().text("DBSIZE"), "3");
}

/// Whether any file in the folder, however deep, has the text in it.
fn is_kept_in(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| {
        if path.is_dir() {
            is_kept_in(&path, text)
        } else {
            String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text)
        }
    })
}

fn assert_kept_when_the_primary_dies_in_a_full_sync_and_returns_empty(flags: &[&str]) {
    let (primary, replica) = (node(&["--repl-backlog-size", "16kb"]), node(flags));
    let relay = Relay::to(primary.address());
    assert_eq!(primary.client().text("SET precious 1"), "OK");
    follow(&replica, relay.address().port());
    wait_until_equal(&primary, &replica);
    assert_eq!(replica.client().text("SAVE"), "OK");
    relay.cut();
    stall_in_a_full_sync(&primary, &replica)();
    replica.wait_for("loading", "0");
    primary.lose_disk();
    primary.start();

    follow(&replica, primary.port());
    wait_until_equal(&primary, &replica);
    assert_eq!(replica.client().text("SAVE"), "OK");
    assert!(is_kept_in(&replica.dir(), "precious"));
}

#[test]
fn data_that_was_only_a_copy_at_the_first_attempt_is_set_aside_at_the_next() {
    assert_kept_when_the_primary_dies_in_a_full_sync_and_returns_empty(&[]);
}

#[test]
fn files_are_kept_if_a_failed_attempt_has_left_the_data_nowhere_else() {
    assert_kept_when_the_primary_dies_in_a_full_sync_and_returns_empty(&["--appendonly", "no", "--save", "3600 1"]);
}

#[test]
fn a_node_without_persistence_keeps_the_files_of_the_data_that_a_sync_replaces() {
    let empty = node(&[]);
    for (appendonly, command, kept) in [("no", "SAVE", "dump.rdb"), ("yes", "CONFIG SET appendonly no", "log")] {
        let replica = node(&["--appendonly", appendonly, "--save", ""]);
        assert_eq!(replica.client().text("SET precious 1"), "OK");
        assert_eq!(replica.client().text(command), "OK");
        follow(&replica, empty.port());
        wait_until_equal(&empty, &replica);

        assert_eq!(replica.client().text("CONFIG SET appendonly yes"), "OK");
        replica.wait_for("aof_rewrite_in_progress", "0");
        assert_eq!(replica.client().text("SAVE"), "OK");
        assert!(is_kept_in(&replica.dir(), "precious"), "{kept} is gone");
    }
}
