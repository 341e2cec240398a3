//! Sentinels that are far from each other.

use std::time::Duration;

use picket_tests::{Deployment, Plan, Relay, Server, eventually, until};

/// A group whose sentinels are known at the addresses of relays, which delay all that is dialled there.
struct Spread {
    group: Deployment,
    relays: Vec<Relay>,
}

impl Spread {
    fn new(one_way: Duration) -> Self {
        // The relays need the sentinels' ports, so the processes start over once those are known.
        let group = Plan::group(2).secret("opal").start_processes();
        let relays: Vec<_> = group.sentinels.iter().map(|sentinel| Relay::to(sentinel.address())).collect();
        relays.iter().for_each(|relay| relay.delay(one_way));
        let peers = relays.iter().map(|relay| relay.address().to_string()).collect::<Vec<_>>().join(",");
        group.servers().for_each(Server::lose_disk);
        group.sentinels.iter().for_each(|sentinel| sentinel.add_flags(&["--peers", &peers]));
        group.nodes.iter().for_each(|node| node.set_flags(&["--sentinels", &peers, "--cluster-secret", "opal"]));
        group.servers().for_each(Server::start);
        until("the nodes to register", || group.leader().reports("sentinel_nodes", "3"));
        group.create().success();
        group.wait_until_whole();
        Self { group, relays }
    }

    fn fail_over(&self) {
        let old = self.group.primary();
        old.kill();
        let new = self.group.primary();
        assert_ne!(new.address(), old.address());
        eventually("a write", || new.probe::<()>(("SET", "k", "v")));
    }

    fn fail_over_with_and_without_the_leader(&self) {
        self.fail_over();
        self.group.leader().kill();
        self.fail_over();
    }
}

#[test]
fn sentinels_300_ms_apart_fail_over() {
    let spread = Spread::new(Duration::from_millis(150));
    let report = spread.group.cli("check").success();
    assert!(!report.contains("round trip"), "{report}");
    spread.fail_over_with_and_without_the_leader();
}

#[test]
fn sentinels_twice_as_far_apart_are_reported_and_still_fail_over() {
    let spread = Spread::new(Duration::from_millis(1));
    spread.relays.iter().for_each(|relay| relay.delay(Duration::from_millis(300)));
    let leader = spread.group.leader();
    until("the report", || leader.client().text("SENTINEL CKQUORUM mymaster").contains("The round trip to"));
    assert!(spread.group.cli("check").success().contains("the round trip to the sentinel"));
    spread.fail_over_with_and_without_the_leader();
}
