//! What becomes of a node's files: after a power cut, after damage, after an upgrade, and when others take their place.

#[cfg(target_os = "linux")]
mod completeness;
#[cfg(target_os = "linux")]
mod file_systems;
mod kept;
mod salvage;
#[cfg(target_os = "linux")]
mod small_disks;
#[cfg(target_os = "linux")]
mod torn;
mod upgrade;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use picket_tests::{Program, Server};

/// Sends each `COMMAND => reply` line on one connection.
#[track_caller]
fn check(server: &Server, transcript: &str) {
    let mut client = server.client();
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (command, expected) = line.split_once(" => ").expect("a command and its reply");
        assert_eq!(client.text(command), expected, "{command}");
    }
}

/// Sets `PREFIX:0` and so on, each in a record of its own, and returns the keys.
fn write_keys(server: &Server, prefix: &str, count: usize) -> Vec<String> {
    let keys: Vec<_> = (0..count).map(|number| format!("{prefix}:{number}")).collect();
    let mut client = server.client();
    keys.iter().for_each(|key| client.call::<()>(("SET", key, "v".repeat(100))));
    keys
}

fn count_existing(server: &Server, keys: &[String]) -> usize {
    server.client().call(("EXISTS", keys))
}

fn rewrite(server: &Server) {
    check(server, "BGREWRITEAOF => Background append only file rewriting started");
    server.wait_for("aof_rewrite_in_progress", "0");
    assert_eq!(server.client().info("aof_last_bgrewrite_status"), "ok");
}

/// The entries of a folder whose names start with `prefix`, in order.
fn named(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let entries = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[track_caller]
fn only(folder: &Path, prefix: &str) -> PathBuf {
    let [path] = named(folder, prefix).try_into().unwrap_or_else(|found| panic!("one {prefix}, not {found:?}"));
    path
}

#[track_caller]
fn log_file(server: &Server, prefix: &str) -> PathBuf {
    only(&server.dir().join("log"), prefix)
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn position_of(text: &str, bytes: &[u8]) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).expect(text)
}

/// Flips a bit of the first `text` in a file.
fn damage(path: &Path, text: &str) {
    edit(path, |bytes| {
        let position = position_of(text, bytes);
        bytes[position] ^= 1;
    });
}

/// The files of a folder, by name.
fn contents(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let files = named(folder, "").into_iter().filter(|path| path.is_file());
    files.map(|path| (path.file_name().unwrap().into(), fs::read(&path).unwrap())).collect()
}

/// Writes into the files that exist, as `cp` does, and leaves the others.
fn write_over(folder: &Path, files: &BTreeMap<OsString, Vec<u8>>) {
    fs::create_dir_all(folder).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
}

/// A node with a copy of a data folder's snapshot and log, not yet started.
fn node_on(folder: &Path, flags: &[&str]) -> Server {
    let node = Server::new(Program::Node, flags);
    write_over(&node.dir(), &contents(folder));
    write_over(&node.dir().join("log"), &contents(&folder.join("log")));
    node
}

/// A running node that has loaded a snapshot.
fn node_from(snapshot: &Path) -> Server {
    let node = Server::new(Program::Node, &[]);
    fs::copy(snapshot, node.dir().join("dump.rdb")).unwrap();
    node.start();
    node
}

fn json(path: &Path) -> serde_json::Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn lineage(server: &Server) -> u64 {
    json(&log_file(server, "lineage.json"))["lineage"].as_u64().unwrap()
}
