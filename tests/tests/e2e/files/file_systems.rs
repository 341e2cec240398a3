//! File systems that lack a feature, or the room for a rewrite.

use std::os::unix::fs::MetadataExt;

use picket_tests::{Program, Server};

use super::{check, named, rewrite};
use crate::shim::Shim;

fn node() -> (Server, Shim) {
    let shim = Shim::compile(include_str!("file_systems.c"));
    let node = Server::on(shim.host(), Program::Node, &[]);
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
