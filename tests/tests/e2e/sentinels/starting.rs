//! What a sentinel says when it cannot start, and the folders that it must be able to start on.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use picket_tests::{Program, Server};

use super::loner;

#[track_caller]
fn assert_one_line_with(complaint: &str, parts: [&str; 2]) {
    assert!(complaint.lines().count() == 1 && parts.iter().all(|part| complaint.contains(part)), "{complaint}");
}

#[test]
fn a_taken_port_or_folder_is_named_with_its_remedy() {
    let first = loner(&[]);
    first.start();

    let second = loner(&["--port", &first.port().to_string()]);
    assert_one_line_with(&second.start_is_refused(), ["already in use", "--port"]);
    assert_eq!(fs::read_dir(second.dir()).unwrap().count(), 0);

    let third = loner(&["--dir", first.dir().to_str().unwrap()]);
    assert_one_line_with(&third.start_is_refused(), ["in use by another process", "--dir"]);
    first.wait_for("raft_role", "leader");
}

#[test]
fn a_bad_setting_is_named() {
    let complaint = loner(&["--down-after-milliseconds", "5"]).start_is_refused();
    assert_one_line_with(&complaint, ["--down-after-milliseconds", "at least"]);
    assert!(Server::new(Program::Sentinel, &["--peers", "nowhere"]).start_is_refused().contains("HOST:PORT"));
}

#[test]
fn its_files_are_private_and_damage_is_refused() {
    let sentinel = loner(&[]);
    sentinel.start();
    sentinel.wait_for("raft_role", "leader");
    assert!(sentinel.terminate().success());
    let file = sentinel.dir().join("sentinel.redb");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);

    let mut bytes = fs::read(&file).unwrap();
    bytes[4096..].fill(0x55);
    fs::write(&file, bytes).unwrap();
    assert_one_line_with(&sentinel.start_is_refused(), ["sentinel.redb", "rejoin"]);
}
