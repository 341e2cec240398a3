//! What a node finds in its log when it starts again.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use picket_tests::{Program, Server, until};

use super::{assert_balanced, digest, fill, log_files, node, rewrite, teller};

fn contents(server: &Server) -> BTreeMap<PathBuf, Vec<u8>> {
    log_files(server, "").into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_restart_finds_the_same_data_with_the_same_deadlines() {
    let node = node(&[]);
    let mut client = node.client();
    for line in ["SET a 1 EX 1000", "SELECT 3", "INCR b", "SET gone 1 PX 1", "SET c 1", "PEXPIRE c 99999", "SWAPDB 3 4"]
    {
        client.text(line);
    }
    client.text("SELECT 4");
    until("the key to expire", || client.text("EXISTS gone") == "0");
    let before = digest(&node);
    node.restart();
    assert_eq!(digest(&node), before);
    rewrite(&node);
    assert!(node.terminate().success());
    node.start();
    assert_eq!(digest(&node), before);
}

#[test]
fn a_kill_at_any_moment_of_a_rewrite_or_a_save_loses_nothing() {
    let node = node(&[]);
    fill(&mut node.client(), 5000, 100);
    for round in 0..8 {
        let teller = teller(&node);
        let answer = node.client().text(if round % 4 == 3 { "BGSAVE" } else { "BGREWRITEAOF" });
        assert!(answer.ends_with("started"), "{answer}");
        teller.advance(fastrand::u64(0..1 << round));
        node.kill();
        let step = teller.stop();
        node.start();
        assert_balanced(&node, step);
        assert_eq!(node.client().text("DBSIZE"), "5003");
    }
}

#[test]
fn a_log_that_has_grown_is_rewritten_and_its_old_files_go() {
    let node = node(&["--auto-aof-rewrite-min-size", "100kb"]);
    let mut client = node.client();
    (0..20).for_each(|_| fill(&mut client, 10, 1000));
    until("a rewrite", || {
        log_files(&node, "").iter().flat_map(fs::metadata).map(|file| file.len()).sum::<u64>() < 120_000
    });
    let before = digest(&node);
    node.restart();
    assert_eq!(digest(&node), before);
}

#[test]
fn a_torn_or_zero_filled_tail_is_trimmed_and_written_on() {
    let node = node(&[]);
    for (round, zeros) in [(1, 0), (2, 4096)] {
        node.client().text("INCR kept");
        node.client().text("SET torn 1");
        node.kill();
        edit(&log_files(&node, "tail")[0], |bytes| drop(bytes.splice(bytes.len() - 5.., vec![0; zeros])));
        node.start();
        assert_eq!(node.client().text("MGET kept torn"), format!("[{round}, nil]"));
        assert_eq!(node.log().matches("trimmed").count(), round);
    }
}

#[test]
fn damage_or_a_missing_file_refuses_the_start_and_changes_nothing() {
    let node = node(&[]);
    fill(&mut node.client(), 100, 100);
    rewrite(&node);
    (0..20).for_each(|_| drop(node.client().text("INCR n")));
    node.kill();
    let intact = contents(&node);
    for (prefix, flipped, expected) in [
        ("tail", true, "is damaged at offset"),
        ("base", true, "cannot be loaded"),
        ("manifest", true, "cannot be loaded"),
        ("tail", false, "is missing"),
        ("base", false, "is missing"),
        ("manifest", false, "is missing"),
    ] {
        let path = log_files(&node, prefix).remove(0);
        let flip =
            |bytes: &mut Vec<u8>| bytes.iter_mut().skip(intact[&path].len() / 2).take(1).for_each(|byte| *byte ^= 0x80);
        if flipped {
            edit(&path, flip)
        } else {
            fs::remove_file(&path).unwrap()
        }
        let before = contents(&node);
        let complaint = node.start_is_refused();
        assert!(complaint.contains(expected) && complaint.contains(&format!("{path:?}")), "{complaint}");
        assert!(contents(&node) == before);
        fs::write(&path, &intact[&path]).unwrap();
    }
    node.start();
    assert_eq!(node.client().text("GET n"), "20");
}

#[test]
fn the_log_can_be_switched_on_and_off_under_writes() {
    let node = node(&["--appendonly", "no"]);
    let (mut client, teller) = (node.client(), teller(&node));
    assert!(!node.dir().join("log").exists());
    for setting in ["yes", "no", "yes"] {
        client.text(&format!("CONFIG SET appendonly {setting}"));
        node.wait_for("aof_rewrite_in_progress", "0");
        teller.advance(50);
    }
    node.set_flags(&["--save", ""]);
    node.restart();
    assert_balanced(&node, teller.stop());
}

/// The folder holds every kind of record, as the first release of its format wrote it. It must never be regenerated.
#[test]
fn a_log_of_format_1_still_opens() {
    let node = Server::new(Program::Node, &["--cluster-enabled", "yes"]);
    fs::create_dir(node.dir().join("log")).unwrap();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/log-1")).unwrap().map(Result::unwrap)
    {
        fs::copy(entry.path(), node.dir().join("log").join(entry.file_name())).unwrap();
    }
    node.start();

    // A cluster node with no slots shows no key, so a standalone node reads its snapshot.
    assert_eq!(node.client().text("SAVE"), "OK");
    let reader = Server::new(Program::Node, &[]);
    fs::copy(node.dir().join("dump.rdb"), reader.dir().join("dump.rdb")).unwrap();
    reader.start();
    let mut client = reader.client();
    assert_eq!(client.text("MGET in-base in-tail imported counter"), "[1, 2, 3, 4]");
    assert_eq!(client.text("PEXPIRETIME in-tail"), "4102444800000");
    assert_eq!(client.text("DBSIZE"), "4");
}
