//! A folder that a killed node of log format 1 left. It must never be regenerated.

use std::fs;
use std::path::Path;

use picket_tests::Server;

use super::{check, damage, edit, json, log_file, node_on};

const CONTENTS: &str = "
    MGET in-base in-tail counter => [1, 2, 2]
    PEXPIRETIME in-tail => 4102444800000
    LRANGE list 0 -1 => [a, b, c]
    HPEXPIRETIME hash FIELDS 2 a b => [4102444800000, -1]
    XRANGE stream - + => [[1798913231926-0, [a, 1]]]
    PFCOUNT hll => 3
    SMEMBERS set => [x]
    FCALL answer 0 => 42
    SELECT 3 => OK
    ZSCORE zset a => 1.5
";

fn old_node(flags: &[&str]) -> Server {
    node_on(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/killed-1"), flags)
}

#[test]
fn it_opens_whole_and_goes_on_in_a_new_tail_of_format_2() {
    // Without a log to keep, nothing is rewritten, as after a kill before that was over.
    let node = old_node(&["--appendonly", "no", "--save", ""]);
    let old_tail = log_file(&node, "tail");
    let old_bytes = fs::read(&old_tail).unwrap();
    edit(&old_tail, |bytes| bytes.extend_from_within(24..40));
    node.start();
    check(&node, CONTENTS);
    assert_eq!(json(&log_file(&node, "manifest"))["format"], 2);
    assert_eq!(fs::read(&old_tail).unwrap(), old_bytes);

    node.set_flags(&[]);
    node.restart();
    check(&node, CONTENTS);
    check(&node, "INCR new => 1");
    node.restart();
    check(&node, CONTENTS);
    check(&node, "GET new => 1");
}

#[test]
fn it_is_rewritten_so_that_other_settings_cannot_make_later_records_differ() {
    let node = old_node(&[]);
    node.start();
    check(&node, "PFADD hll new => 1");
    node.wait_for("aof_rewrites", "1");
    node.set_flags(&["--hll-sparse-max-bytes", "10"]);
    node.restart();
    check(&node, "PFCOUNT hll => 4");
}

#[test]
fn damage_in_it_is_refused_since_nothing_says_how_far_it_was_fsynced() {
    let node = old_node(&[]);
    damage(&log_file(&node, "tail"), "in-tail");
    assert!(node.start_is_refused().contains("is damaged at offset"));
}
