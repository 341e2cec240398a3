//! Starting on a folder that Redis or Valkey left.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use picket_tests::Server;

use super::{check, copy_into, fixture, new_node};

const CONTENTS: &str = "
    DBSIZE => 18
    PEXPIRETIME expiring => 4102444800000
    LRANGE list 0 2 => [a, 0, 12]
    SMISMEMBER intset 70000 5 => [1, 0]
    ZRANGE small-zset 0 -1 WITHSCORES => [b, -inf, a, 1.5, 7, 3]
    HGET small-hash b => two
    XRANGE stream 2 3 => [[3-0, [b, 3, c, 4]]]
    XPENDING stream group => [1, 1-5, 1-5, [[consumer, 1]]]
    SELECT 3
    GET elsewhere => here
";

const NEWER_CONTENTS: &str = "
    HPEXPIRETIME large-timed FIELDS 2 a b => [4102444800000, -1]
    FCALL answer 0 => 42
";

fn node_on(fixtures: &[&str]) -> Server {
    let node = new_node(&["--appendonly", "yes"]);
    fixtures.iter().for_each(|name| copy_into(&fixture(name), &node.dir()));
    node
}

fn append(node: &Server, file: &str, bytes: &str) {
    File::options().create(true).append(true).open(node.dir().join(file)).unwrap().write_all(bytes.as_bytes()).unwrap();
}

#[test]
fn each_kind_of_file_is_taken_over_into_the_log() {
    for (name, is_newer) in [
        ("redis-6.2/dump.rdb", false),
        ("redis-6.2/appendonly.aof", false),
        ("redis-7.0/appendonlydir", false),
        ("redis-8.8/dump.rdb", true),
        ("redis-8.8/appendonlydir", true),
        ("valkey-9.1/dump.rdb", true),
        ("valkey-9.1/appendonlydir", true),
    ] {
        let node = node_on(&[name]);
        node.start();
        let original = node.dir().join(name.split_once('/').unwrap().1);
        fs::rename(original, node.dir().join("elsewhere")).unwrap();
        node.restart();
        check(&node, CONTENTS);
        check(&node, if is_newer { NEWER_CONTENTS } else { "" });
    }
}

#[test]
fn the_original_snapshot_outlives_the_saves_that_replace_it() {
    let node = node_on(&["redis-8.8/dump.rdb"]);
    node.start();
    check(&node, "FLUSHALL \n SAVE \n SAVE");
    assert_eq!(
        fs::read(node.dir().join("dump.rdb.original")).unwrap(),
        fs::read(fixture("redis-8.8/dump.rdb")).unwrap()
    );
    assert!(!node.dir().join("dump.rdb.original-2").exists());
}

#[test]
fn an_append_only_file_wins_over_the_snapshot_unless_it_is_a_leftover() {
    for (changed_at, keys) in [(SystemTime::now() + Duration::from_secs(1 << 32), "1"), (SystemTime::UNIX_EPOCH, "18")]
    {
        let node = node_on(&["redis-6.2/dump.rdb"]);
        append(&node, "appendonly.aof", "*3\r\n$3\r\nSET\r\n$1\r\na\r\n$1\r\n1\r\n");
        File::open(node.dir().join("appendonly.aof")).unwrap().set_modified(changed_at).unwrap();
        node.start();
        assert_eq!(node.client().text("DBSIZE"), keys);
    }
}

#[test]
fn pickets_own_snapshot_wins_over_an_append_only_file_however_new_that_looks() {
    let node = node_on(&["redis-6.2/appendonly.aof"]);
    node.start();
    check(&node, "FLUSHALL \n SET moved-on 1 \n SAVE");
    node.kill();

    // As after restoring a backup that left out the log, and gave each file the time at which it was copied.
    fs::remove_dir_all(node.dir().join("log")).unwrap();
    let later = SystemTime::now() + Duration::from_secs(60);
    File::open(node.dir().join("appendonly.aof")).unwrap().set_modified(later).unwrap();
    node.start();
    check(&node, "KEYS * => [moved-on]");
}

#[test]
fn a_transaction_that_a_crash_cut_short_is_left_out() {
    let node = node_on(&["redis-6.2/appendonly.aof"]);
    append(&node, "appendonly.aof", "#TS:1700000000\r\n*1\r\n$5\r\nMULTI\r\n*1\r\n$8\r\nFLUSHALL\r\n*1\r\n$4\r\nEX");
    node.start();
    check(&node, CONTENTS);
    assert!(node.log().contains("cut short"));
}

#[test]
fn what_cannot_be_taken_over_stops_the_start_and_is_named() {
    let node = node_on(&["redis-6.2/appendonly.aof"]);
    append(&node, "appendonly.aof", "*2\r\n$8\r\nJSON.DEL\r\n$7\r\nprivate\r\n");
    let complaint = node.start_is_refused();
    assert!(complaint.contains("appendonly.aof") && complaint.contains("JSON.DEL"), "{complaint}");
    assert!(!complaint.contains("private") && !node.dir().join("log").exists());

    let node = node_on(&["redis-8.8/dump.rdb"]);
    node.add_flags(&["--databases", "2"]);
    assert!(node.start_is_refused().contains("the key \"elsewhere\" is in database 3"));

    let node = node_on(&["redis-8.8/dump.rdb"]);
    File::options().write(true).open(node.dir().join("dump.rdb")).unwrap().set_len(500).unwrap();
    assert!(node.start_is_refused().contains("the data ends early (at byte 500"));

    let node = node_on(&["redis-8.8/appendonlydir"]);
    fs::remove_file(node.dir().join("appendonlydir/appendonly.aof.2.incr.aof")).unwrap();
    assert!(node.start_is_refused().contains("appendonly.aof.2.incr.aof"));
}
