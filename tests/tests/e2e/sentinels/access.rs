//! Handshakes, passwords, the cluster secret and bad input, on a sentinel's port.

use picket_tests::{Plan, Server, until};

use super::loner;

fn started(flags: &[&str]) -> Server {
    let sentinel = loner(flags);
    sentinel.start();
    sentinel
}

#[test]
fn a_handshake_pipelined_behind_hello_is_answered_in_resp3() {
    let sentinel = started(&["--requirepass", "sesame"]);
    let mut client = sentinel.client();
    assert_eq!(client.text("PING"), "NOAUTH Authentication required.");
    assert!(client.text("HELLO 3").starts_with("NOAUTH HELLO must be called"));
    assert!(client.text("HELLO 3 AUTH default sesam").starts_with("WRONGPASS"));
    assert_eq!(client.text("HELLO 4"), "NOPROTO unsupported protocol version");

    client.send("HELLO 3 AUTH default sesame SETNAME app");
    client.send("CLIENT GETNAME");
    let hello = client.receive();
    assert!(hello.contains("proto: 3") && hello.ends_with("mode: sentinel, modules: []}"), "{hello}");
    assert_eq!(client.receive(), "app");
    assert_eq!(client.text("CLIENT SETINFO lib-name test"), "OK");
    assert!(client.text("CLIENT MAINT_NOTIFICATIONS ON").starts_with("ERR unknown subcommand"));
    assert_eq!(client.text("ROLE"), "[sentinel, []]");
    assert_eq!(client.info("redis_mode"), "sentinel");
}

#[test]
fn mistakes_get_the_errors_of_redis() {
    let sentinel = started(&[]);
    let mut client = sentinel.client();
    for (command, error) in [
        ("GET a", "ERR unknown command 'GET', with args beginning with: 'a' "),
        ("SENTINEL", "ERR wrong number of arguments for 'sentinel' command"),
        ("SENTINEL MASTER", "ERR wrong number of arguments for 'sentinel|master' command"),
        ("sentinel foo", "ERR unknown subcommand 'foo'. Try SENTINEL HELP."),
        ("SENTINEL MASTER x", "ERR No such master with that name"),
        ("SENTINEL FAILOVER x", "ERR No such master with that name"),
        ("SENTINEL MONITOR x 127.0.0.1 1 0", "ERR Quorum must be 1 or greater."),
        ("SENTINEL MONITOR x 127.0.0.1 a 1", "ERR Invalid port"),
        ("HELLO 3 foo", "ERR Syntax error in HELLO option 'foo'"),
    ] {
        assert_eq!(client.text(command), error);
    }
    sentinel.wire().send("SENTINEL GET-MASTER-ADDR-BY-NAME x\r\n").expect("*-1\r\n");
}

#[test]
fn a_subscriber_is_confined_in_resp2_only() {
    let sentinel = started(&[]);
    let mut wire = sentinel.wire();
    wire.send("SUBSCRIBE a\r\nPING\r\nROLE\r\n").expect("*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n");
    assert!(wire.expect("*2\r\n$4\r\npong\r\n$0\r\n\r\n").line().starts_with("-ERR Can't execute 'role'"));
    wire.send("UNSUBSCRIBE\r\nPING\r\n").expect("*3\r\n$11\r\nunsubscribe\r\n$1\r\na\r\n:0\r\n+PONG\r\n");

    let mut client = sentinel.client();
    client.text("HELLO 3");
    assert_eq!(client.text("PSUBSCRIBE *"), ">psubscribe [*, 1]");
    assert_eq!(client.text("PING"), "PONG");
}

#[test]
fn bad_input_closes_only_its_own_connection() {
    let sentinel = started(&[]);
    let mut bystander = sentinel.client();
    for (input, reply) in [
        ("PING\r\n*1\r\n$-5\r\n", "+PONG\r\n-ERR Protocol error: invalid bulk length\r\n"),
        ("*1\r\n$500000000\r\n", "-ERR Protocol error: invalid bulk length\r\n"),
        ("POST / HTTP/1.1\r\n\r\nSHUTDOWN\r\n", ""),
        ("PING\r\nHost: localhost\r\n\r\nSHUTDOWN\r\n", "+PONG\r\n"),
        ("PICKET.LINK admin\r\n", "-ERR wrong number of arguments for 'picket.link' command\r\n"),
    ] {
        assert_eq!(sentinel.wire().send(input).until_closed(), reply);
    }
    assert!(sentinel.wire().send("PICKET.LINK admin 999\r\n").until_closed().starts_with("-NOPROTO"));
    for junk in [&b"m\xff\xff\xff\xff"[..], b"m\x02\0\0\0\xc1\xc1", b"?\0\0\0\0"] {
        assert_eq!(sentinel.wire().send("PICKET.LINK peer 2\r\n").expect("+OK\r\n").send(junk).until_closed(), "");
    }
    let nested = b"\x81\xa6DryRun".repeat(100_000);
    let mut link = sentinel.wire();
    link.send("PICKET.LINK admin 2\r\n")
        .expect("+OK\r\n")
        .send("m")
        .send((nested.len() as u32).to_le_bytes())
        .send(nested);
    assert!(link.until_closed().contains("does not understand"));
    assert_eq!(bystander.text("PING"), "PONG");
}

#[test]
fn clients_past_the_limit_are_refused_and_links_are_not() {
    let sentinel = started(&["--maxclients", "1"]);
    let mut first = None;
    until("the only seat", || first.insert(sentinel.wire()).send("PING\r\n").line() == "+PONG");
    assert_eq!(sentinel.wire().send("PING\r\n").until_closed(), "-ERR max number of clients reached\r\n");
    assert_eq!(sentinel.wire().until_closed(), "-ERR max number of clients reached\r\n", "silence is no way in");
    sentinel.wire().send("PICKET.LINK admin 2\r\n").expect("+OK\r\n");
}

#[test]
fn refused_connections_do_not_use_up_the_descriptors() {
    picket_runtime::startup::make_room_for_clients(1000);
    let wrapper = ["sh", "-c", r#"ulimit -n 256 && exec "$@""#, "sh"].map(String::from).into();
    let sentinel = picket_tests::Server::on(
        picket_tests::Host { wrapper, ..Default::default() },
        picket_tests::Program::Sentinel,
        &[],
    );
    sentinel.add_flags(&["--peers", &sentinel.address().to_string()]);
    sentinel.start();
    let _storm: Vec<_> = (0..400).map(|_| sentinel.wire()).collect();
    sentinel.wire().send("PICKET.LINK admin 2\r\n").expect("+OK\r\n");
    assert!(!sentinel.log().contains("Too many open files"));
}

#[test]
fn with_a_cluster_secret_an_application_can_look_but_not_touch() {
    let secret = ["--cluster-secret", "opal"];
    let group = Plan::group(1).node_flags(&secret).sentinel_flags(&secret).start_processes();
    let nodes = format!("{} {}", group.nodes[0].address(), group.nodes[1].address());
    assert!(group.create().failure().contains("cluster secret"));
    group.cli(&format!("--cluster-secret opal create --replicas 1 --name mymaster --yes {nodes}")).success();
    group.wait_until_whole();

    for server in [&group.sentinels[0], &group.nodes[0]] {
        assert!(server.wire().send("PICKET.LINK control 2\r\n").until_closed().starts_with("-NOAUTH"));
        assert!(server.wire().send("PICKET.LINK control 1 opal\r\n").until_closed().starts_with("-NOPROTO"));
    }
    let mut client = group.leader().client();
    assert!(client.text("SENTINEL CKQUORUM mymaster").starts_with("OK"));
    assert!(client.text("SENTINEL FAILOVER mymaster").starts_with("NOPERM"));
    assert!(client.text("AUTH operator onyx").starts_with("WRONGPASS"));
    assert_eq!(client.text("AUTH operator opal"), "OK");
    assert_eq!(client.text("SENTINEL FAILOVER mymaster"), "OK");
    assert!(group.servers().all(|server| !server.log().contains("opal")));
}
