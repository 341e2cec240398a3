//! The log on standalone nodes: on disk, through crashes, and on its way to replicas.

mod differences;
#[cfg(target_os = "linux")]
pub mod disk;
#[cfg(target_os = "linux")]
mod faults;
mod full_syncs;
mod moves;
mod recovery;
mod replication;
pub mod slow_replays;

use std::fs;
use std::path::PathBuf;

use picket_tests::{Client, Load, Server, until};

fn node(flags: &[&str]) -> Server {
    Server::node(&[&["--save", "", "--enable-debug-command", "yes"], flags].concat())
}

pub fn digest(server: &Server) -> String {
    server.client().text("DEBUG DIGEST")
}

/// Writes `keys` strings of `size` bytes.
fn fill(client: &mut Client, keys: usize, size: usize) {
    let (mut pipeline, value) = (redis::pipe(), "v".repeat(size));
    (0..keys).for_each(|key| _ = pipeline.set(format!("key:{key}"), &value));
    pipeline.exec(client.connection()).unwrap();
}

fn rewrite(server: &Server) {
    assert_eq!(server.client().text("BGREWRITEAOF"), "Background append only file rewriting started");
    server.wait_for("aof_rewrite_in_progress", "0");
}

/// The log's files whose names start with `prefix`.
fn log_files(server: &Server, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(server.dir().join("log")).unwrap().map(Result::unwrap);
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix)).map(|entry| entry.path()).collect()
}

/// A client that steps two counters in transactions, and records the last step that was acknowledged.
fn teller(server: &Server) -> Load<u64> {
    let (mut client, mut transaction) = (server.client(), redis::pipe());
    transaction.atomic().incr("debit", 1).set("memo", "m".repeat(500)).ignore().incr("credit", 1).ignore();
    let teller = Load::start(0, move |last| transaction.query(client.connection()).map(|(step,)| *last = step).is_ok());
    teller.advance(1);
    teller
}

/// Asserts that the server has a teller's steps up to `step`, and no half of one.
#[track_caller]
fn assert_balanced(server: &Server, step: u64) {
    let (debit, credit): (Option<u64>, Option<u64>) = server.client().call(("MGET", "debit", "credit"));
    assert_eq!(debit, credit, "half a transaction");
    assert!(debit.unwrap_or(0) >= step, "step {step} was acknowledged, but the last is {debit:?}");
}

fn follow(replica: &Server, port: u16) {
    assert_eq!(replica.client().text(&format!("REPLICAOF 127.0.0.1 {port}")), "OK");
}

fn replica_of(primary: &Server, flags: &[&str]) -> Server {
    let replica = node(&[&["--replicaof", "127.0.0.1", &primary.port().to_string()], flags].concat());
    replica.wait_for("master_link_status", "up");
    replica
}

#[track_caller]
fn wait_until_equal(primary: &Server, replica: &Server) {
    until("the replica to catch up", || {
        replica.reports("master_link_status", "up")
            && replica.reports("slave_repl_offset", &primary.client().info("master_repl_offset"))
    });
    assert_eq!(digest(replica), digest(primary));
}

fn syncs(primary: &Server) -> [String; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| primary.client().info(field))
}
