//! A gateway before real nodes.

mod commands;
mod databases;
mod faults;
mod logins;
mod messages;
mod running;

use std::io::Write;
use std::net::TcpStream;

use picket_protocol::slot::{Slot, database_slot};
use picket_tests::{Client, Deployment, Server};

/// Of two shards, the first has this hash tag, and the second has [`LATE`].
const EARLY: &str = "{b}";
const LATE: &str = "{a}";

/// Each line is `COMMAND => reply`. Expected text that ends in `...` is a prefix.
#[track_caller]
fn check(client: &mut Client, transcript: &str) {
    for line in transcript.lines().map(str::trim) {
        let (command, expected) = line.split_once(" => ").expect("a command and its reply");
        let reply = client.text(command);
        let is_met = expected.strip_suffix("...").map_or(reply == expected, |start| reply.starts_with(start));
        assert!(is_met, "{line}\n but got {reply}");
    }
}

fn in_database(gateway: &Server, database: usize) -> Client {
    let mut client = gateway.client();
    assert_eq!(client.text(&format!("SELECT {database}")), "OK");
    client
}

#[track_caller]
fn move_slot(cluster: &Deployment, slot: Slot, target: &Server) {
    cluster.cli(&format!("reshard --slots {slot} --to {} --yes", target.address())).success();
}

/// Database 1 begins on the second of two shards.
#[track_caller]
fn move_database_1(cluster: &Deployment) {
    move_slot(cluster, database_slot(1), cluster.primary_of(EARLY));
}

fn http(port: u16, path: &str) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(socket).unwrap()
}
