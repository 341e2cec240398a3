//! File systems that lack a feature, or the room for a rewrite.

use std::os::unix::fs::MetadataExt;

use picket_tests::{Plan, Program, Server, scratch_folder};

use super::{check, lineage, named, rewrite};
use crate::log::slow_replays::{SELDOM, work_for};
use crate::shim::Shim;

fn node() -> (Server, Shim) {
    let shim = Shim::compile(include_str!("file_systems.c"));
    let node = Server::on(shim.host(), Program::Node, &SELDOM);
    node.start();
    (node, shim)
}

#[test]
fn a_file_system_that_cannot_fsync_folders_will_do() {
    let (node, _shim) = node();
    check(&node, "SET key 1 => OK \n SAVE => OK \n CONFIG REWRITE => OK");
    rewrite(&node);
    node.restart();
    check(&node, "GET key => 1");
}

#[test]
fn it_will_do_for_a_sentinel_and_a_backup_too() {
    let shim = Shim::compile(include_str!("file_systems.c"));
    let cluster = Plan::cluster(1, 0).sentinels(1).hosts(vec![shim.host()]).start();
    check(&cluster.nodes[0], "SET key 1 => OK");
    let scratch = scratch_folder();
    let backup = cluster.cli_on(&shim.host(), &format!("backup {}/new/backup", scratch.path().display()));
    assert!(backup.success().contains("Saved 1 key"));
}

#[test]
fn a_rewrite_that_fails_at_shutdown_leaves_a_complete_log() {
    let (node, shim) = node();
    work_for(&node, 1000);
    let before = lineage(&node);
    shim.set("tight", true);
    assert!(node.terminate().success());
    assert!(node.log().contains("cannot rewrite the log"));
    node.start();
    check(&node, "LLEN sorted => 20000");
    assert_eq!(lineage(&node), before);
}

#[test]
fn a_start_deletes_what_a_kill_left_unfinished() {
    let node = Server::node(&[]);
    check(&node, "SET key 1 => OK \n SAVE => OK");
    node.kill();
    let drafts =
        ["dump.rdb", "set-aside-1.rdb", "log/base-2.rdb"].map(|name| node.dir().join(format!("{name}.picket-draft")));
    drafts.iter().for_each(|draft| _ = std::fs::copy(node.dir().join("dump.rdb"), draft).unwrap());
    node.start();
    assert!(!drafts.iter().any(|draft| draft.exists()));
    check(&node, "GET key => 1 \n PICKET.FILES => []");
}

#[test]
fn rewrites_that_fail_take_no_more_and_more_space() {
    let (node, shim) = node();
    let log = node.dir().join("log");
    shim.set("tight", true);
    for count in 1..=5 {
        check(
            &node,
            &format!("INCR counter => {count} \n BGREWRITEAOF => Background append only file rewriting started"),
        );
        node.wait_for("aof_rewrite_in_progress", "0");
        assert_eq!(node.client().info("aof_last_bgrewrite_status"), "err");
    }
    let tails = named(&log, "tail");
    assert_eq!(tails.len(), 2);
    assert!(tails[0].metadata().unwrap().blocks() * 512 < 1 << 20, "the finished tail still holds its reserve");

    shim.set("tight", false);
    rewrite(&node);
    check(&node, "INCR counter => 6");
    node.restart();
    check(&node, "GET counter => 6");
    assert_eq!((named(&log, "base").len(), named(&log, "tail").len()), (1, 1));
}
