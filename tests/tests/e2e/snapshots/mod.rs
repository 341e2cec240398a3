//! Data in RDB form: saved, taken over from Redis's files, moved between servers, and wound back.

mod backup;
mod backup_faults;
mod following;
mod import_faults;
mod migrate;
mod moving_in;
mod rewind;
mod saving;

use std::fs;
use std::path::{Path, PathBuf};

use picket_tests::{Program, Server};

/// A node that has not been started, and keeps nothing on disk unless `flags` say so.
fn new_node(flags: &[&str]) -> Server {
    Server::new(
        Program::Node,
        &[&["--save", "", "--appendonly", "no", "--enable-debug-command", "yes"], flags].concat(),
    )
}

fn node(flags: &[&str]) -> Server {
    let node = new_node(flags);
    node.start();
    node
}

/// What a real server made of the `commands.txt` that lies beside it.
fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../node/rdb/tests/fixtures").join(name)
}

fn copy_into(source: &Path, folder: &Path) {
    let target = folder.join(source.file_name().unwrap());
    if source.is_dir() {
        fs::create_dir(&target).unwrap();
        fs::read_dir(source).unwrap().for_each(|entry| copy_into(&entry.unwrap().path(), &target));
    } else {
        fs::copy(source, target).unwrap();
    }
}

/// Sends each `COMMAND => reply` line, or a bare command that must only succeed, on one connection.
#[track_caller]
fn check(server: &Server, transcript: &str) {
    let mut client = server.client();
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        match line.split_once(" => ") {
            Some((command, expected)) => assert_eq!(client.text(command), expected, "{command}"),
            None => _ = client.call::<redis::Value>(line.split(' ').collect::<Vec<_>>()),
        }
    }
}
