//! What a Redis sees of a node that follows it. The test plays the Redis.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use picket_tests::{Ports, Program, Server, TIMEOUT, until};

use super::{check, fixture, node};
use crate::log::disk::Disk;

fn line(link: &mut BufReader<TcpStream>) -> String {
    let mut line = String::new();
    assert_ne!(link.read_line(&mut line).unwrap(), 0, "the node hung up");
    line.trim_end().to_owned()
}

fn command(link: &mut BufReader<TcpStream>) -> String {
    let count: usize = line(link)[1..].parse().unwrap();
    let words: Vec<_> = (0..count).map(|_| [line(link), line(link)][1].clone()).collect();
    words.join(" ")
}

/// Answers the handshake, and returns the link once it has asked for a sync.
fn accept_replica(listener: &TcpListener) -> BufReader<TcpStream> {
    loop {
        let mut link = BufReader::new(listener.accept().unwrap().0);
        link.get_ref().set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut asked = command(&mut link);
        if asked.starts_with("PICKET.LINK") {
            link.get_mut().write_all(b"-ERR unknown command 'PICKET.LINK'\r\n").unwrap();
            continue;
        }
        while !asked.starts_with("PSYNC") {
            assert!(!asked.contains("listening-port"), "Redis Sentinel would find the node");
            link.get_mut().write_all(b"+OK\r\n").unwrap();
            asked = command(&mut link);
        }
        return link;
    }
}

/// Gives the follower a snapshot that holds only `key`, and returns the link once that is loaded.
fn full_sync(listener: &TcpListener, follower: &Server, history: &str, offset: usize, key: &str) -> TcpStream {
    let source = node(&[]);
    check(&source, &format!("SET {key} 1 \n SAVE"));
    let snapshot = fs::read(source.dir().join("dump.rdb")).unwrap();
    let mut link = accept_replica(listener);
    write!(link.get_mut(), "+FULLRESYNC {} {offset}\r\n${}\r\n", history.repeat(40), snapshot.len()).unwrap();
    link.get_mut().write_all(&snapshot).unwrap();
    until("the sync", || follower.probe(("EXISTS", key)) == Ok(true));
    link.into_inner()
}

/// A node with all the keys that `follower` has set aside.
fn rescue(follower: &Server) -> Server {
    let rescued = node(&[]);
    for file in fs::read_dir(follower.dir()).unwrap().map(|entry| entry.unwrap().path().display().to_string()) {
        if file.contains("set-aside-") {
            Program::Cli.run(&["import", &file, "--node", &rescued.address().to_string()]).success();
        }
    }
    rescued
}

#[test]
fn a_node_keeps_the_link_alive_while_it_loads_and_while_it_writes_its_first_log() {
    let (disk, port) = (Disk::with_node(&[]), Ports::reserve(1));
    let listener = TcpListener::bind(("127.0.0.1", port.first())).unwrap();
    disk.node.client().text(&format!("REPLICAOF 127.0.0.1 {}", port.first()));
    let mut link = accept_replica(&listener);
    let snapshot = fs::read(fixture("redis-8.8/dump.rdb")).unwrap();
    let (first_half, second_half) = snapshot.split_at(snapshot.len() / 2);
    write!(link.get_mut(), "+FULLRESYNC {} 0\r\n${}\r\n", "a".repeat(40), snapshot.len()).unwrap();

    link.get_mut().write_all(first_half).unwrap();
    disk.node.wait_for("loading", "1");
    assert_eq!(line(&mut link), "");

    disk.set("hung", true);
    link.get_mut().write_all(second_half).unwrap();
    for _ in 0..4 {
        assert_eq!(line(&mut link), "");
    }
    disk.set("hung", false);
    disk.node.wait_for("master_link_status", "up");
    assert_eq!(disk.node.client().text("DBSIZE"), "18");
}

#[test]
fn a_full_sync_sets_aside_all_but_an_older_copy_of_the_same_stream() {
    let (follower, port) = (Server::node(&[]), Ports::reserve(1));
    let listener = TcpListener::bind(("127.0.0.1", port.first())).unwrap();
    check(&follower, &format!("SET mine 1 \n REPLICAOF 127.0.0.1 {}", port.first()));
    for (history, key) in [("a", "first"), ("a", "second"), ("b", "restarted")] {
        full_sync(&listener, &follower, history, 0, key);
    }
    check(&rescue(&follower), "DBSIZE => 2 \n EXISTS mine second => 2");
}

#[test]
fn a_restart_sets_aside_only_what_the_redis_may_lack() {
    const WRITE: &str = "*3\r\n$3\r\nSET\r\n$8\r\nstreamed\r\n$1\r\n1\r\n";
    for appendonly in ["yes", "no"] {
        let port = Ports::reserve(1);
        let (own, upstream) = (["--appendonly", appendonly, "--save", "3600 1"], format!("127.0.0.1 {}", port.first()));
        let following = [&own[..], &["--replicaof", &upstream]].concat();
        let follower = Server::node(&following);
        // A listener that lasted would have the connections of earlier runs waiting.
        let sync = |history, offset, key| {
            let listener = TcpListener::bind(("127.0.0.1", port.first())).unwrap();
            full_sync(&listener, &follower, history, offset, key)
        };
        let stream = |link: &mut TcpStream| {
            link.write_all(WRITE.as_bytes()).unwrap();
            until("the write", || follower.probe(("EXISTS", "streamed")) == Ok(true));
        };
        let stop_and_start = || {
            assert!(follower.terminate().success());
            follower.start();
        };

        let mut link = sync("a", 100, "killed");
        check(&follower, "SAVE");
        stream(&mut link);
        follower.restart();
        stream(&mut sync("a", 100 + WRITE.len(), "stopped-twice"));
        stop_and_start();
        stop_and_start();
        stream(&mut sync("a", 200, "ahead"));
        check(&rescue(&follower), "DBSIZE => 0");

        stop_and_start();
        sync("a", 200 + WRITE.len() - 1, "of-another-history");
        stop_and_start();
        sync("b", 1000, "promoted");
        check(&follower, "REPLICAOF NO ONE \n SET mine 1");
        stop_and_start();
        sync("b", 1000, "last");
        check(&rescue(&follower), "DBSIZE => 5 \n EXISTS ahead streamed of-another-history promoted mine => 5");
    }
}

#[test]
fn nothing_runs_after_a_command_that_picket_lacks() {
    let (follower, port) = (Server::node(&[]), Ports::reserve(1));
    let listener = TcpListener::bind(("127.0.0.1", port.first())).unwrap();
    check(&follower, &format!("REPLICAOF 127.0.0.1 {}", port.first()));
    let mut link = full_sync(&listener, &follower, "a", 0, "first");
    let mut stream = Vec::new();
    for command in ["SET before 1", "XTRIM stream MAXLEN 2 NOVEL", "SET after 1"] {
        picket_protocol::resp::encode_command(&mut stream, command.split(' ').collect::<Vec<_>>());
    }
    link.write_all(&stream).unwrap();
    until("the command to be named", || follower.log().contains("cannot run its command XTRIM"));
    check(&follower, "EXISTS before => 1 \n EXISTS after => 0");
}
