//! What one node does with well and badly behaved connections.

use picket_tests::{Host, Program, Server, until};

#[test]
fn a_pipeline_of_mixed_forms_is_answered_in_order() {
    let node = Server::node(&[]);
    let mut wire = node.wire();
    wire.send("SET k \"a b\"\r\n\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\nBLPOP q 0.01\r\nGET none\n*1\r\n$4\r\nPI");
    wire.expect("+OK\r\n$3\r\na b\r\n*-1\r\n$-1\r\n").send("NG\r\nHELLO 3\r\nGET none\r\n").expect("+PONG\r\n%7\r\n");
    until("the null of RESP3", || wire.line() == "_");
}

#[test]
fn a_client_may_send_everything_before_it_reads_anything() {
    let node = Server::node(&["--io-threads", "2"]);
    let word = "x".repeat(1000);
    let mut wire = node.wire();
    wire.send(format!("ECHO {word}\r\n").repeat(20_000));
    (0..20_000).for_each(|_| _ = wire.expect(format!("$1000\r\n{word}\r\n")));
}

#[test]
fn several_workers_share_one_keyspace() {
    let node = Server::node(&["--io-threads", "4"]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                assert_eq!(
                    node.wire().send("INCR n\r\n".repeat(2000) + "QUIT\r\n").until_closed().lines().count(),
                    2001
                )
            });
        }
    });
    node.restart();
    assert_eq!(node.client().text("GET n"), "16000");
}

#[test]
fn malformed_input_closes_only_its_own_connection() {
    let node = Server::node(&["--proto-max-bulk-len", "1mb"]);
    let mut bystander = node.client();
    for (input, error) in [
        ("*1\r\nPING\r\n", "expected '$', got 'P'"),
        ("*x\r\n", "invalid multibulk length"),
        ("*1\r\n$1048577\r\n", "invalid bulk length"),
        ("GET \"k\r\n", "unbalanced quotes in request"),
    ] {
        let replies = node.wire().send(format!("PING\r\n{input}")).until_closed();
        assert_eq!(replies, format!("+PONG\r\n-ERR Protocol error: {error}\r\n"));
    }
    assert_eq!(bystander.text("PING"), "PONG");
}

#[test]
fn a_declared_length_reserves_no_memory() {
    let node = Server::node(&[]);
    let mut wires: Vec<_> = (0..10).map(|_| node.wire()).collect();
    wires.iter_mut().for_each(|wire| _ = wire.send("PING\r\n*2000000000\r\n$500000000\r\nab").expect("+PONG\r\n"));
    assert!(node.client().info("used_memory").parse::<u64>().unwrap() < 100 << 20);
}

#[test]
fn a_request_past_the_query_buffer_limit_is_refused() {
    let node = Server::node(&["--client-query-buffer-limit", "1mb"]);
    let reply = node.wire().send(format!("*2\r\n$4\r\nECHO\r\n$9000000\r\n{}", "x".repeat(2 << 20))).until_closed();
    assert_eq!(reply, "-ERR the request is larger than client-query-buffer-limit\r\n");
}

#[test]
fn a_client_that_never_reads_is_cut_off_at_its_limit() {
    let node = Server::node(&["--client-output-buffer-limit", "normal 2mb 0 0"]);
    let mut bystander = node.client();
    bystander.text("SETRANGE big 100000 x");
    let mut deaf = node.wire();
    deaf.send("GET big\r\n".repeat(1000));
    node.wait_for("client_output_buffer_limit_disconnections", "1");
    assert_eq!(bystander.text("STRLEN big"), "100001");
}

#[test]
fn clients_past_maxclients_are_refused_until_one_leaves() {
    let node = Server::node(&[]);
    let mut only = node.client();
    assert_eq!(only.text("CONFIG SET maxclients 1"), "OK");
    assert_eq!(node.wire().send("PING\r\n").until_closed(), "-ERR max number of clients reached\r\n");
    drop(only);
    until("a free place", || node.probe::<String>("PING").is_ok());
}

#[test]
fn refused_connections_leave_descriptors_for_saves_and_links() {
    picket_runtime::startup::make_room_for_clients(1000);
    let wrapper = ["sh", "-c", r#"ulimit -n 256 && exec "$@""#, "sh"].map(String::from).into();
    let node = Server::on(Host { wrapper, ..Host::default() }, Program::Node, &["--appendonly", "no"]);
    node.start();
    let mut client = node.client();
    client.text("SET k v");
    let mut storm: Vec<_> = (0..400).map(|_| node.wire()).collect();
    storm.iter_mut().step_by(2).for_each(|wire| _ = wire.send("PING\r\n"));
    let replica = Server::node(&["--replicaof", &format!("127.0.0.1 {}", node.port())]);
    until("the storm to pass", || {
        assert_eq!(client.text("SAVE"), "OK");
        client.info("rejected_connections").parse::<usize>().unwrap() >= 400 - 128
    });
    assert_eq!(storm[398].line(), "-ERR max number of clients reached");
    assert_eq!(storm[399].line(), "-ERR max number of clients reached");
    until("the replica to get in", || replica.client().text("GET k") == "v");
    assert!(!node.log().contains("Too many open files"));
}

#[test]
fn an_idle_client_is_closed_but_a_waiting_one_is_not() {
    let node = Server::node(&["--timeout", "1"]);
    let mut waiting = node.client();
    waiting.send("BLPOP q 0");
    assert_eq!(node.wire().send("PING\r\n").until_closed(), "+PONG\r\n");
    node.client().text("RPUSH q job");
    assert_eq!(waiting.receive(), "[q, job]");
}

#[test]
fn a_waiter_that_hangs_up_takes_no_job() {
    let node = Server::node(&[]);
    let mut waiting = node.client();
    waiting.send("BLPOP q 0");
    node.wait_for("blocked_clients", "1");
    drop(waiting);
    node.wait_for("blocked_clients", "0");
    node.client().text("RPUSH q job");
    assert_eq!(node.client().text("LLEN q"), "1");
}

#[test]
fn a_login_lifts_the_limits_for_the_very_next_request() {
    let node = Server::node(&["--requirepass", "secret"]);
    let long = format!("*2\r\n$4\r\nECHO\r\n$20000\r\n{}\r\n", "x".repeat(20_000));
    assert_eq!(node.wire().send(&long).until_closed(), "-ERR Protocol error: unauthenticated bulk length\r\n");
    node.wire()
        .send(format!("GET k\r\nAUTH secret\r\n{long}"))
        .expect("-NOAUTH Authentication required.\r\n+OK\r\n$20000\r\n");
}

#[test]
fn a_taken_port_or_folder_is_one_line_and_changes_nothing() {
    let first = Server::node(&[]);
    let (port, dir) = (first.port().to_string(), first.dir());
    for (flags, remedy) in [(["--port", &port], "another --port"), (["--dir", dir.to_str().unwrap()], "another --dir")]
    {
        let second = Server::new(Program::Node, &flags);
        let complaint = second.start_is_refused();
        assert!(complaint.trim().lines().count() == 1 && complaint.contains(remedy), "{complaint}");
        assert!(!second.dir().join("log").exists());
    }
    assert_eq!(first.client().text("PING"), "PONG");
}

#[test]
fn shutdown_keeps_the_data() {
    let node = Server::node(&[]);
    assert_eq!(node.wire().send("SET k v\r\nSHUTDOWN\r\n").until_closed(), "+OK\r\n");
    assert!(node.wait_for_exit().success());
    node.start();
    assert_eq!(node.client().text("GET k"), "v");
}

#[test]
fn a_long_wait_does_not_count_as_idleness() {
    let node = Server::node(&["--timeout", "1"]);
    node.wire().send("BLPOP q 1.3\r\nWAIT 1 1300\r\nPING\r\n").expect("*-1\r\n:0\r\n+PONG\r\n");
}

#[test]
fn a_waiter_whose_own_pop_overflows_its_mail_harms_nobody() {
    let node = Server::node(&["--notify-keyspace-events", "KEA", "--client-output-buffer-limit", "pubsub 80 0 0"]);
    let mut waiter = node.wire();
    waiter.send("HELLO 3\r\n").reply();
    waiter.send("SUBSCRIBE __keyspace@0__:qq\r\n").reply();
    waiter.send("BLPOP qq 0\r\n");
    node.wait_for("blocked_clients", "1");
    assert_eq!(node.client().text("RPUSH qq x"), "1");
    waiter.until_closed();
    assert_eq!(node.client().text("PING"), "PONG");
}
