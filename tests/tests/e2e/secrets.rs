//! Who may read a node's stream of writes, and where secrets and data must not show.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use picket_tests::{Deployment, Outcome, Plan, Program, Relay, Server, TIMEOUT, until};

fn refused_replica_of(primary: &Server, flags: &[&str]) -> Server {
    let replica = Server::node(&[&["--replicaof", &format!("127.0.0.1 {}", primary.port())], flags].concat());
    until("the refusal", || replica.log().contains("'masterauth' and 'masteruser' are not those of a user"));
    replica
}

#[test]
fn without_a_cluster_secret_a_replica_logs_in_as_a_user_who_may_sync() {
    let primary = Server::node(&["--requirepass", "open sesame"]);
    let mut operator = primary.client();
    operator.call::<()>(("AUTH", "open sesame"));
    operator.text("ACL SETUSER app on >apple ~* +@all -@dangerous");
    operator.text("ACL SETUSER copier on >copy +psync");
    assert!(primary.wire().send("PICKET.LINK replication 2\r\n").until_closed().starts_with("-WRONGPASS"));
    refused_replica_of(&primary, &["--masterauth", "guess"]);
    refused_replica_of(&primary, &["--masteruser", "app", "--masterauth", "apple"]);

    for (user, password) in [("", "open sesame"), ("copier", "copy")] {
        let replica = refused_replica_of(&primary, &[]);
        replica.client().call::<()>(("CONFIG", "SET", "masteruser", user, "masterauth", password));
        replica.wait_for("master_link_status", "up");
    }
}

#[test]
fn a_group_with_a_password_and_no_secret_serves_only_its_own_replicas() {
    let group = Deployment::group(1);
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    group.cli("acl set default >sesame").success();
    refused_replica_of(primary, &[]);
    replica.restart();
    // A node closes its clients when it gets a role.
    let link_status = || {
        let mut client = replica.connect(TIMEOUT).ok()?;
        client.try_call::<()>(("AUTH", "sesame")).and_then(|()| client.try_info()).ok()?.remove("master_link_status")
    };
    until("the replica to follow", || link_status().is_some_and(|status| status == "up"));
}

#[test]
fn a_long_cluster_secret_opens_a_link() {
    let secret = "x".repeat(40_000);
    let primary = Server::node(&["--cluster-secret", &secret]);
    let replica = Server::node(&["--cluster-secret", &secret, "--replicaof", &format!("127.0.0.1 {}", primary.port())]);
    replica.wait_for("master_link_status", "up");
}

/// Takes the port of a stopped server, says `+OK` to whatever comes, and reports all that each caller sent.
fn listen_in_place_of(server: &Server) -> mpsc::Receiver<String> {
    let (listener, (report, heard)) = (TcpListener::bind(server.address()).unwrap(), mpsc::channel());
    thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let report = report.clone();
            if report.send(String::new()).is_err() {
                return;
            }
            thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(length @ 1..) = caller.read(&mut buffer) {
                    report.send(String::from_utf8_lossy(&buffer[..length]).into_owned()).ok();
                    caller.write_all(b"+OK\r\n").ok();
                }
            });
        }
    });
    heard
}

#[test]
fn whoever_listens_at_a_members_address_gets_no_secret_and_no_password() {
    let group = Plan::group(0).sentinels(1).secret("opal").start();
    let node = &group.nodes[0];
    group.cli("config set masterauth hunter2 --yes").success();
    node.kill();
    let heard = listen_in_place_of(node);

    until("the sentinel's complaint", || group.sentinels[0].log().contains("cannot prove"));
    let call = group.cli("--password hunter2 call PING");
    assert!(format!("{}{}", call.stdout, call.stderr).contains("cannot prove"), "{}{}", call.stdout, call.stderr);
    let heard: String = heard.try_iter().collect();
    assert!(heard.contains("PICKET.LINK") && !heard.contains("opal") && !heard.contains("hunter2"), "{heard}");
}

#[test]
fn a_link_is_passed_on_only_from_an_address_that_its_listener_owns() {
    let group = Plan::group(0).sentinels(1).secret("opal").start_processes();
    let (sentinel, node) = (&group.sentinels[0], &group.nodes[0]);

    let relay = Relay::to(sentinel.address());
    let status = || {
        let words = ["--cluster-secret", "opal", "--sentinel", &relay.address().to_string(), "status"];
        Outcome::of(Program::Cli.command().args(words))
    };
    assert!(status().failure().contains("is not this process's address"));
    sentinel.add_flags(&["--aliases", &relay.address().to_string()]);
    sentinel.restart();
    status().success();

    let relay = Relay::to(node.address());
    let port = relay.address().port().to_string();
    let replica = Server::node(&["--cluster-secret", "opal", "--replicaof", &format!("127.0.0.1 {port}")]);
    until("the refusal", || replica.log().contains("is not this process's address"));
    node.set_flags(&["--cluster-secret", "opal", "--cluster-announce-port", &port]);
    node.lose_disk();
    node.start();
    replica.wait_for("master_link_status", "up");
}

#[test]
fn passwords_stay_out_of_what_operators_read() {
    let verbose = ["--loglevel", "verbose"];
    let group = Plan::group(0).node_flags(&verbose).node_flags(&["--slowlog-log-slower-than", "0"]);
    let group = group.sentinel_flags(&verbose).start();
    let (mut client, mut monitor) = (group.nodes[0].client(), group.nodes[0].client());
    assert_eq!(monitor.text("MONITOR"), "OK");
    let mut seen = String::new();
    for line in [
        "config set masterauth hunter2 --yes",
        "acl set app on >hunter2",
        "acl list",
        "config get",
        "status --json",
        "events --json",
    ] {
        seen += &group.cli(line).success();
    }
    for line in [
        "AUTH app hunter2",
        "HELLO 2 AUTH default hunter2",
        "MIGRATE 127.0.0.1 1 none 0 1 AUTH hunter2",
        "ACL SETUSER own >hunter2",
        "CONFIG SET masterauth hunter2",
        "ECHO done",
    ] {
        client.text(line);
    }
    while !seen.contains("done") {
        seen += &monitor.receive();
    }
    seen.extend(["SLOWLOG GET -1", "ACL LOG", "CLIENT LIST", "INFO everything"].map(|line| client.text(line)));
    seen.extend(group.servers().map(Server::log));
    assert!(seen.contains("(redacted)") && !seen.contains("hunter2"), "{seen}");
}

#[test]
fn data_files_are_private_and_cannot_be_moved_over_the_wire() {
    let group = Deployment::group(0);
    group.cli("acl set app on").success();
    let mut client = group.nodes[0].client();
    assert_eq!(["SET k v", "SAVE", "CONFIG REWRITE"].map(|line| client.text(line)), ["OK"; 3]);
    for name in ["dir", "dbfilename", "appendfilename", "appenddirname", "aclfile", "logfile", "pidfile"] {
        assert!(client.text(&format!("CONFIG SET {name} elsewhere")).contains("immutable"), "{name}");
    }
    assert!(client.text("DEBUG SLEEP 0").contains("not allowed"));
    group.servers().for_each(Server::kill);
    group.servers().for_each(|server| assert_files_are_private(&server.dir()));
}

fn assert_files_are_private(folder: &Path) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            assert_files_are_private(&path);
        } else {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
}
