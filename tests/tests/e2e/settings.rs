//! A node's settings as an operator meets them.

use std::fs;

use picket_tests::{Program, Server, until};

#[test]
fn changed_settings_outlast_a_restart_once_rewritten() {
    let node = Server::node(&[]);
    for command in ["SET maxmemory-policy ALLKEYS-LRU timeout 900", "REWRITE", "SET timeout 5"] {
        assert_eq!(node.client().text(&format!("CONFIG {command}")), "OK");
    }
    node.restart();
    assert_eq!(node.client().text("CONFIG GET TIMEOUT maxmemory-p*"), "[timeout, 900, maxmemory-policy, allkeys-lru]");
    assert_eq!(node.client().info("maxmemory_policy"), "allkeys-lru");
}

#[test]
fn a_daemon_is_ready_or_has_said_why_not_when_its_starter_exits() {
    let node = Server::new(Program::Node, &["--daemonize", "yes", "--pidfile", "pid"]);
    fs::write(node.dir().join("dump.rdb"), "not a snapshot").unwrap();
    assert!(node.start_is_refused().contains("this is not RDB data"));
    fs::remove_file(node.dir().join("dump.rdb")).unwrap();

    node.spawn();
    let started = node.wait_for_exit();
    let (mut client, pid_file) = (node.client(), node.dir().join("pid"));
    let (named, pid, reply) = (fs::read_to_string(&pid_file), client.info("process_id"), client.text("SET a 1"));
    client.send("SHUTDOWN NOSAVE");
    assert!(started.success());
    assert_eq!([named.unwrap().trim(), &reply], [&pid, "OK"]);
    until("the pid file to go", || !pid_file.exists());
}

#[test]
fn the_log_can_be_json_and_is_quiet_while_all_is_well() {
    let node = Server::node(&["--log-format", "json"]);
    until("the first line", || node.log().contains("ready to accept"));
    let before = node.log();
    assert!(before.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["level"] == "INFO"));
    for line in ["SET k v", "LPOP k", "NONSENSE"] {
        node.client().text(line);
    }
    assert_eq!(node.log(), before);
}
