//! What a sentinel says when it cannot start, and the folders that it must be able to start on.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;

use picket_tests::{Ports, Program, Server, Wire, until};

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

#[test]
fn the_metrics_port_tells_alive_from_ready() {
    let (port, absent) = (Ports::reserve(1), Server::new(Program::Sentinel, &[]));
    let sentinel = Server::new(Program::Sentinel, &["--metrics-port", &port.first().to_string()]);
    let peers = format!("{},{}", sentinel.address(), absent.address());
    [&sentinel, &absent].iter().for_each(|server| server.add_flags(&["--peers", &peers]));
    sentinel.start();
    let ask = |request: &str| Wire::connect((Ipv4Addr::LOCALHOST, port.first()).into()).send(request).until_closed();
    let get = |path: &str| ask(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"));

    assert!(get("/health").starts_with("HTTP/1.1 200"));
    assert!(get("/ready").starts_with("HTTP/1.1 503"));
    assert!(get("/other").starts_with("HTTP/1.1 404"));
    assert!(ask("*1\r\n$4\r\nPING\r\n").starts_with("HTTP/1.1 400"));
    absent.start();
    until("readiness", || get("/ready").starts_with("HTTP/1.1 200"));
    until("the metrics", || {
        get("/metrics").contains(&format!("picket_sentinel_up{{sentinel=\"{}\"}} 1", absent.address()))
    });
}
