//! The HTTP port of nodes and sentinels.

use std::net::Ipv4Addr;

use picket_tests::{Ports, Program, Server, Wire, until};

pub struct Http(Ports);

impl Http {
    pub fn of(server: &Server) -> Self {
        let port = Ports::reserve(1);
        server.add_flags(&["--metrics-port", &port.first().to_string()]);
        Self(port)
    }

    fn ask(&self, request: &str) -> String {
        Wire::connect((Ipv4Addr::LOCALHOST, self.0.first()).into()).send(request).until_closed()
    }

    pub fn get(&self, path: &str) -> String {
        self.ask(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    }
}

#[test]
fn a_sentinel_is_ready_once_it_has_a_leader() {
    let [sentinel, late] = [(); 2].map(|()| Server::new(Program::Sentinel, &[]));
    let peers = format!("{},{}", sentinel.address(), late.address());
    [&sentinel, &late].iter().for_each(|server| server.add_flags(&["--peers", &peers]));
    let http = Http::of(&sentinel);
    sentinel.start();

    assert!(http.get("/health").starts_with("HTTP/1.1 200"));
    assert!(http.get("/ready").starts_with("HTTP/1.1 503"));
    assert!(http.get("/other").starts_with("HTTP/1.1 404"));
    assert!(http.ask("*1\r\n$4\r\nPING\r\n").starts_with("HTTP/1.1 400"));
    late.start();
    until("readiness", || http.get("/ready").starts_with("HTTP/1.1 200"));
    let line = format!("picket_sentinel_up{{sentinel=\"{}\"}} 1\n", late.address());
    until("the metrics", || http.get("/metrics").contains(&line));
}

#[test]
fn a_node_counts_its_work_and_is_not_ready_without_its_primary() {
    let (node, absent) = (Server::new(Program::Node, &[]), Ports::reserve(1));
    let http = Http::of(&node);
    node.start();
    let mut client = node.client();
    for command in ["SET a 1", "SET b 1", "GET c", "LPOP a"] {
        client.text(command);
    }
    let page = http.get("/metrics");
    for line in [
        "picket_ready 1",
        "picket_keys{db=\"0\"} 2",
        "picket_commands_total{command=\"set\"} 2",
        "picket_keyspace_misses_total 1",
        "picket_errors_total{code=\"WRONGTYPE\"} 1",
    ] {
        assert!(page.lines().any(|found| found == line), "{line} is not in {page}");
    }
    assert_eq!(client.text(&format!("REPLICAOF 127.0.0.1 {}", absent.first())), "OK");
    assert!(http.get("/ready").starts_with("HTTP/1.1 503"));
}

#[test]
fn a_stuck_engine_does_not_hide_its_fault_from_a_scrape() {
    let node = Server::new(Program::Node, &["--busy-reply-threshold", "10"]);
    let http = Http::of(&node);
    node.start();
    let mut runner = node.wire();
    runner.send("EVAL \"while true do end\" 0\r\n");
    until("the fault", || http.get("/ready").contains("busy-reply-threshold"));
    let page = http.get("/metrics");
    assert_eq!(node.client().text("SCRIPT KILL"), "OK");
    assert!(page.contains("picket_fault{kind=\"slow-script\"} 1\n") && page.contains("picket_ready 0\n"), "{page}");
}

#[test]
fn a_cluster_node_without_sentinels_is_not_ready() {
    let node = Server::new(Program::Node, &["--cluster-enabled", "yes"]);
    let http = Http::of(&node);
    node.start();
    until("the reason", || http.get("/ready").contains("no sentinels"));
}
