//! The gateway as a process: its sockets, its limits, its metrics and its end.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use picket_tests::{Deployment, Ports, Program, Server, until};

use super::{EARLY, LATE, check, http};

#[test]
fn it_serves_a_unix_socket_again_after_a_kill() {
    let group = Deployment::group(0);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("redis.sock");
    let gateway = group.gateway(&["--unixsocket", path.to_str().unwrap()]);
    gateway.restart();
    let mut socket = UnixStream::connect(&path).unwrap();
    socket.write_all(b"INCR n\r\nQUIT\r\n").unwrap();
    let mut replies = String::new();
    socket.read_to_string(&mut replies).unwrap();
    assert_eq!(replies, ":1\r\n+OK\r\n");
}

#[test]
fn it_is_ready_once_it_knows_the_shards_and_drains_on_sigterm() {
    let group = Deployment::group(0);
    let ports = Ports::reserve(1);
    let metrics = ports.first();
    let lost = Server::new(Program::Gateway, &["--sentinels", &group.peers(), "--metrics-port", &metrics.to_string()]);
    lost.spawn();
    until("it to say what is wrong", || lost.log().contains("to serve a sentinel group, give --name"));
    assert!(http(metrics, "/ready").contains("503"));
    lost.kill();

    let gateway = group.gateway(&["--metrics-port", &metrics.to_string()]);
    assert!(http(metrics, "/ready").contains("200"));
    assert!(http(metrics, "/metrics").contains(r#"picket_gateway_shard_up{shard="1"} 1"#));
    let (mut blocked, mut queueing) = (gateway.wire(), gateway.client());
    blocked.send("BLPOP jobs 0\r\n");
    group.primary().wait_for("blocked_clients", "1");
    let mut waiting = gateway.wire();
    waiting.send("WAIT 1 0\r\n");
    group.primary().wait_for("blocked_clients", "2");
    check(&mut queueing, "MULTI => OK \n RPUSH jobs a => QUEUED");
    std::thread::scope(|scope| {
        let exit = scope.spawn(|| gateway.terminate());
        assert_eq!(blocked.until_closed(), "*-1\r\n");
        assert_eq!(waiting.until_closed(), ":0\r\n");
        assert!(http(metrics, "/ready").contains("shutting down"));
        check(&mut queueing, "EXEC => [1]");
        assert!(exit.join().unwrap().success());
    });
    check(&mut group.primary().client(), "LLEN jobs => 1");
}

#[test]
fn bad_input_ends_only_its_own_connection() {
    let group = Deployment::group(0);
    let gateway = group.gateway(&["--proto-max-bulk-len", "2mb"]);
    check(&mut gateway.client(), "CONFIG SET proto-max-bulk-len 1mb => OK");
    let mut bystander = gateway.client();
    assert_eq!(
        gateway.wire().send("*1\r\n$3000000\r\n").until_closed(),
        "-ERR Protocol error: invalid bulk length\r\n"
    );
    assert_eq!(gateway.wire().send("POST / HTTP/1.1\r\nSET k v\r\n").until_closed(), "");
    assert!(gateway.client().try_call::<()>(("SET", "k", vec![0_u8; 1_500_000])).is_err());
    check(&mut bystander, "GET k => nil");
}

#[test]
fn a_read_that_was_split_counts_against_the_memory_of_clients_as_it_is_gathered() {
    let cluster = Deployment::cluster(2, 0);
    let gateway = cluster.gateway(&["--maxmemory-clients", "8mb"]);
    for key in [EARLY, LATE] {
        gateway.client().call::<()>(("SET", key, vec![b'x'; 1 << 20]));
    }
    let before = gateway.status_bytes("VmHWM");
    let request = format!("MGET{}\r\n", format!(" {EARLY} {LATE}").repeat(150));
    assert_eq!(gateway.wire().send(request).until_closed(), "");
    assert!(gateway.status_bytes("VmHWM") < before + (100 << 20));
}
