//! A member that cannot do its work is the one that is left behind, no client waits for it for ever, and every
//! monitor says so.

use std::thread;
use std::time::Duration;

use picket_tests::{Deployment, Host, Plan, Program, Server, Wire, until};

use super::{assert_none_lost, fill, successor};
use crate::log::disk::simulated_disk;
use crate::metrics::Http;
use crate::shim::Shim;

/// The first node is the primary.
fn group_on(hosts: [Host; 2]) -> Deployment {
    let group = Plan::group(1).sentinels(1).hosts([[Host::default()].as_slice(), &hosts].concat()).start();
    assert_eq!(group.primary().address(), group.nodes[0].address());
    group
}

fn wait_for_finding(group: &Deployment, kind: &str) {
    until(kind, || {
        let check = group.cli("check --json");
        !check.succeeded() && check.stdout.contains(&format!("\"{kind}\""))
    });
}

#[test]
fn a_primary_whose_disk_hangs_is_failed_over_and_lets_its_clients_go() {
    let disk = simulated_disk();
    let group = group_on([disk.host(), Host::default()]);
    let old = &group.nodes[0];
    let mut keys = fill(old, "before");
    let mut writer = old.wire();
    disk.set("stalled", true);
    assert_eq!(writer.send("SET unsure 1\r\n").until_closed(), "");

    let new = successor(&group, old);
    wait_for_finding(&group, "disk-hung");
    assert!(old.wire().send("GET key\r\n").line().starts_with("-MISCONF"));
    keys.extend(fill(new, "after"));
    disk.set("stalled", false);
    group.wait_until_whole();
    assert_none_lost(old, &keys);
}

#[test]
fn a_client_does_not_wait_for_ever_for_an_fsync() {
    let disk = simulated_disk();
    let node = Server::on(disk.host(), Program::Node, &["--appendfsync", "always"]);
    node.start();
    disk.set("hung", true);
    assert_eq!(node.wire().send("SET key 1\r\n").until_closed(), "");
    node.wait_for("picket_faults", "disk-hung");
    assert!(node.log().contains("its disk does not answer"));
    disk.set("hung", false);
    fill(&node, "key");
}

#[test]
fn a_handover_goes_to_no_replica_whose_disk_hangs_or_is_full() {
    for condition in ["stalled", "full"] {
        let disk = simulated_disk();
        let group = group_on([Host::default(), disk.host()]);
        let (primary, before) = (&group.nodes[0], group.epochs());
        disk.set(condition, true);
        assert_eq!(group.sentinels[0].client().text("SENTINEL FAILOVER mymaster"), "OK");

        wait_for_finding(&group, "no-replica");
        assert_none_lost(primary, &fill(primary, "key"));
        assert_eq!(group.epochs(), before);
        disk.set(condition, false);
        group.wait_until_whole();
    }
}

#[test]
fn a_replica_that_does_not_apply_is_out_of_sync_and_not_ready() {
    let group = Plan::group(1).sentinels(1).node_flags(&["--enable-debug-command", "yes"]).start();
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    let http = Http::of(replica);
    replica.restart();
    until("readiness", || http.get("/ready").starts_with("HTTP/1.1 200"));

    replica.client().send("DEBUG SLEEP 600");
    until("the replica to be left behind", || {
        fill(primary, "key");
        http.get("/ready").contains("not in sync")
    });
    replica.restart();
    until("readiness", || http.get("/ready").starts_with("HTTP/1.1 200"));
}

#[test]
fn a_primary_that_stutters_is_not_blamed_for_a_replica_that_has_stopped_reading() {
    let disk = simulated_disk();
    let hosts = vec![Host::default(), Host::default(), disk.host()];
    let group =
        Plan::group(1).sentinels(1).hosts(hosts).sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let (primary, before) = (&group.nodes[0], group.epochs());
    // Long enough to miss a ping, so the sentinel finds it erratic for the next seconds.
    primary.freeze();
    thread::sleep(Duration::from_millis(400));
    primary.thaw();

    disk.set("stalled", true);
    let (mut client, value) = (primary.client(), vec![b'x'; 4 << 20]);
    // More than the replica's inbox and the sockets hold.
    (0..12).for_each(|_| client.call::<()>(("SET", "key", &value)));
    let events = group.cli("events").success();
    assert!(events.contains("no longer in sync") && !events.contains("handover"), "{events}");
    assert_eq!(group.epochs(), before);
    disk.set("stalled", false);
}

#[test]
fn a_claim_in_flight_on_a_primary_that_is_cut_off_ends() {
    let group = Plan::group(1).sentinels(1).relayed().start();
    let old = group.primary();
    let [mut claimant, mut waiter] = [(); 2].map(|()| Wire::connect(old.direct_address()));
    claimant.send("INCR n\r\n").expect(":1\r\n");
    waiter.send("WAIT 2 0\r\n");
    old.relay().cut();
    assert!(!claimant.send("INCR n\r\n").until_closed().starts_with(':'));
    assert!(!waiter.until_closed().starts_with(":2"));
}

#[test]
fn a_shard_that_refuses_commands_does_not_look_healthy() {
    let disks = [(); 2].map(|()| simulated_disk());
    let group = group_on(disks.each_ref().map(Shim::host));
    let primary = &group.nodes[0];
    let is_shown_serving = || group.cli("status --json").json()["shards"][0]["serving"] == true;

    assert_eq!(primary.client().text("CONFIG SET maxmemory 1"), "OK");
    wait_for_finding(&group, "out-of-memory");
    assert!(!is_shown_serving());
    assert_eq!(primary.client().text("CONFIG SET maxmemory 0"), "OK");
    until("the shard to serve", is_shown_serving);

    disks.iter().rev().for_each(|disk| disk.set("full", true));
    assert!(primary.probe::<()>(("SET", "unsure", 1)).is_err());
    wait_for_finding(&group, "disk-failing");
    assert!(!is_shown_serving());
    assert_eq!(group.leader().client().info("sentinel_degraded_shards"), "1");
}

#[test]
fn a_primary_without_its_lease_is_not_shown_as_serving() {
    let group = Deployment::group(1);
    let primary = group.primary();
    let replica = group.replicas_of(primary)[0];
    group.sentinels[..2].iter().for_each(Server::kill);
    replica.kill();
    wait_for_finding(&group, "no-lease");
    assert_eq!(group.cli("status --json").json()["shards"][0]["serving"], false);
    assert!(primary.log().contains("do not renew its lease"));
}

#[test]
fn a_handover_that_has_lost_its_sentinels_does_not_look_healthy() {
    let disk = simulated_disk();
    let group =
        Plan::group(1).sentinels(1).hosts(vec![Host::default(), Host::default(), disk.host()]).start_processes();
    let (primary, sentinel) = (&group.nodes[0], &group.sentinels[0]);
    let http = Http::of(primary);
    primary.restart();
    group.create().success();
    let recover = || {
        sentinel.thaw();
        until("the handover to be called off", || primary.probe::<()>(("GET", "key")).is_ok());
        disk.set("stalled", false);
        group.wait_until_whole();
    };
    until("the sentinel to be stopped before it calls a handover off", || {
        let offset = primary.client().info("master_repl_offset");
        disk.set("stalled", true);
        assert_eq!(sentinel.client().text("SENTINEL FAILOVER mymaster"), "OK");
        until("the primary's last record", || !primary.reports("master_repl_offset", &offset));
        sentinel.freeze();
        let is_caught = primary.client().text("GET key").starts_with("MASTERDOWN");
        if !is_caught {
            recover();
        }
        is_caught
    });
    primary.wait_for("picket_faults", "change-stalled");
    assert!(http.get("/ready").starts_with("HTTP/1.1 503"));
    until("the log to tell", || primary.log().contains("has stalled"));

    recover();
    until("readiness", || http.get("/ready").starts_with("HTTP/1.1 200"));
}

#[test]
fn a_distant_replica_is_reported_with_its_round_trip_and_the_setting_to_change() {
    let group = Plan::group(1).sentinels(1).relayed().start();
    let (primary, replica) = (&group.nodes[0], &group.nodes[1]);
    primary.relay().delay(Duration::from_millis(10));
    // Only a new link is delayed.
    replica.restart();
    until("a warning", || group.cli("check").stdout.contains("and every claim waits that long"));

    primary.relay().delay(Duration::from_millis(40));
    replica.restart();
    wait_for_finding(&group, "replica-too-far");
    assert!(group.cli("check").stdout.contains("config set replica-max-lag-ms 300"));
    group.cli("config set --yes replica-max-lag-ms 300").success();
    group.wait_until_whole();
}

#[test]
fn a_new_replica_that_cannot_catch_up_is_not_waited_for_or_passed_over() {
    let mut group = Plan::group(1).sentinels(1).start();
    let disk = simulated_disk();
    let joiner = Server::on(disk.host(), Program::Node, &["--sentinels", &group.peers()]);
    joiner.start();
    disk.set("full", true);
    let said = group.cli(&format!("add-node --replica {} --yes --timeout 1", joiner.address())).failure();
    assert!(said.contains("does not catch up") && said.contains("make room on its disk"), "{said}");

    let said = group.cli("check --data --json").stdout;
    assert!(said.contains("\"replica-behind\"") && said.contains("\"not-compared\""), "{said}");
    disk.set("full", false);
    group.nodes.push(joiner);
    group.wait_until_whole();
}
