//! `picket-node --salvage`, and the start-up errors that lead to it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

use picket_tests::{Deployment, Outcome, Plan, Program, Server, until};

use super::{check, contents, count_existing, damage, edit, json, lineage, log_file, named, only};
use super::{position_of, rewrite, write_keys};

fn salvage(node: &Server, flags: &[&str]) -> Outcome {
    Program::Node.run(&[&["--salvage", "--dir", node.dir().to_str().unwrap()], flags].concat())
}

/// Runs the command that the refusal gives, starts the node, and returns the list of what was skipped.
#[track_caller]
fn follow_the_advice(node: &Server) -> String {
    let mut originals = contents(&node.dir().join("log"));
    originals.retain(|name, _| name != "lineage.json" && name != "dump.json");
    let complaint = node.start_is_refused();
    let command = complaint.lines().find_map(|line| line.strip_prefix("    picket-node ")).expect(&complaint);
    let said = Program::Node.run(&command.split(' ').collect::<Vec<_>>()).success();

    let (kept, report) = (only(&node.dir(), "damaged-"), only(&node.dir(), "salvage-"));
    assert!(said.contains(kept.to_str().unwrap()) && said.contains(report.to_str().unwrap()), "{said}");
    node.start();
    assert!(contents(&kept.join("log")) == originals);
    fs::read_to_string(report).unwrap()
}

#[test]
fn only_the_damaged_records_are_skipped() {
    let node = Server::node(&[]);
    check(&node, "INCR counter => 1");
    rewrite(&node);
    let keys = write_keys(&node, "key", 30);
    check(&node, "INCR counter => 2");
    node.kill();
    let tail = log_file(&node, "tail");
    damage(&tail, "key:10");
    edit(&tail, |bytes| {
        // The last bytes of one record, and the header of the next.
        let start = position_of("key:20", bytes) + 110;
        bytes[start..start + 20].fill(0xff);
    });

    let report = follow_the_advice(&node);
    assert_eq!(count_existing(&node, &keys), 27);
    check(&node, "EXISTS key:10 key:20 key:21 => 0 \n GET counter => 2");
    assert_eq!(report.matches("is damaged at offset").count(), 2, "{report}");
}

#[test]
fn a_command_that_fails_for_want_of_a_skipped_one_is_listed_and_the_rest_go_on() {
    let node = Server::node(&[]);
    check(
        &node,
        "RPUSH vanished a => 1 \n MULTI => OK \n SET before 1 => QUEUED \n LSET vanished 0 b => QUEUED
                  SET after 1 => QUEUED \n EXEC => [OK, OK, OK] \n SET later 1 => OK",
    );
    node.kill();
    damage(&log_file(&node, "tail"), "vanished");
    let report = follow_the_advice(&node);
    check(&node, "MGET before after later => [1, 1, 1]");
    assert!(report.contains("no such key") && report.contains("\nLSET vanished 0 b\n"), "{report}");
}

#[test]
fn a_salvaged_log_is_neither_complete_nor_a_prefix_of_its_primarys() {
    let primary = Server::node(&[]);
    let replica = Server::node(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    replica.wait_for("master_link_status", "up");
    let keys = write_keys(&primary, "key", 10);
    check(&primary, "SET last 1 => OK \n WAIT 1 0 => 1");
    let old_lineage = lineage(&replica);
    replica.kill();
    damage(&log_file(&replica, "tail"), "key:3");
    salvage(&replica, &[]).success();
    assert_ne!(lineage(&replica), old_lineage);

    replica.start();
    until("the replica to be whole again", || replica.probe::<usize>(("EXISTS", &keys)) == Ok(keys.len()));
    assert_eq!(primary.client().info("sync_partial_ok"), "0");
}

#[test]
fn a_hole_in_the_snapshot_costs_only_the_keys_near_it() {
    let node = Server::node(&[]);
    let keys: Vec<_> = (0..5000).map(|number| format!("key:{number}")).collect();
    let value = |key: &str| key.repeat(12);
    node.client().call::<()>(("MSET", keys.iter().map(|key| (key, value(key))).collect::<Vec<_>>()));
    rewrite(&node);
    check(&node, "SET in-tail 1 => OK");
    node.kill();
    edit(&log_file(&node, "base"), |bytes| bytes[8192..12288].fill(0));

    let report = follow_the_advice(&node);
    assert!(report.contains("base-2.rdb\" is damaged at offset"), "{report}");
    let found: Vec<Option<Vec<u8>>> = node.client().call(("MGET", &keys));
    let right = keys.iter().zip(&found).filter(|(key, found)| **found == Some(value(key).into_bytes())).count();
    let present = found.iter().flatten().count();
    assert!(right > 3500 && present - right <= 1, "{right} of {present}");
    check(&node, "GET in-tail => 1");
    assert_eq!(count_existing(&node, &[String::new()]), 0);
}

#[test]
fn damage_in_a_huge_value_costs_that_key_alone() {
    // Each of these looks like the start of a slice, with a key whose name is longer than the file.
    let decoys = [&b"\xfe\x00\x00\x80\x7f\xff\xff\xff"[..], &[b'.'; 120]].concat().repeat(40_000);
    let spoilers: [fn(&mut Vec<u8>); 2] = [
        |bytes| {
            let length = position_of("second", bytes) - 1;
            bytes[length] = 0xbf;
        },
        |bytes| {
            let name = position_of("second", bytes);
            bytes[name..name + 6].copy_from_slice(b"first!");
        },
    ];
    for spoil in spoilers {
        let node = Server::node(&[]);
        let mut client = node.client();
        client.call::<()>(("ZADD", "huge", 3, "first!", 2, &decoys, 1, "second", 0, [&decoys[..], b"!"].concat()));
        check(&node, "ZADD huge -1 last => 1 \n SET before 1 => OK \n MOVE huge 1 => 1");
        client.call::<()>(("SELECT", 2));
        client.call::<()>(("SET", "after", &decoys));
        rewrite(&node);
        node.kill();
        edit(&log_file(&node, "base"), spoil);

        follow_the_advice(&node);
        let mut client = node.client();
        assert_eq!(client.call::<usize>(("EXISTS", "before")), 1);
        client.call::<()>(("SELECT", 1));
        assert_eq!(client.call::<usize>(("EXISTS", "huge")), 0);
        client.call::<()>(("SELECT", 2));
        assert!(client.call::<Vec<u8>>(("GET", "after")) == decoys);
    }
}

#[test]
fn a_lost_file_costs_only_what_was_in_it() {
    for (prefix, left) in [("manifest", "[1, 2]"), ("base", "[nil, 2]"), ("tail", "[1, nil]")] {
        let node = Server::node(&[]);
        check(&node, "SET in-base 1 => OK");
        rewrite(&node);
        check(&node, "SET in-tail 2 => OK");
        node.kill();
        fs::remove_file(log_file(&node, prefix)).unwrap();
        assert!(follow_the_advice(&node).contains("is missing"));
        check(&node, &format!("MGET in-base in-tail => {left}"));
    }
}

#[test]
fn without_the_manifest_what_both_snapshot_and_tail_hold_is_applied_once() {
    // A tail starts before its snapshot, and long before if the rewrite had to wait or try again.
    let node = Server::node(&[]);
    check(&node, "INCR counter => 1");
    let first_tail = fs::read(log_file(&node, "tail")).unwrap();
    rewrite(&node);
    node.kill();
    fs::write(log_file(&node, "tail"), first_tail).unwrap();
    fs::remove_file(log_file(&node, "manifest")).unwrap();
    assert!(!follow_the_advice(&node).contains("twice"));
    check(&node, "GET counter => 1");
}

#[test]
fn with_a_damaged_header_what_both_snapshot_and_tail_hold_is_applied_once() {
    for damaged_len in [1, 100] {
        let node = Server::node(&[]);
        let mut client = node.client();
        // An armed digest keeps the rewrite waiting, with its tail begun.
        until("the turn to be taken", || client.text("PICKET.DIGEST ARM turn") == "OK");
        check(&node, "BGREWRITEAOF => Background append only file rewriting started");
        until("the new tail", || json(&node.dir().join("log/manifest.json"))["tails"][1]["is_anchored"] == true);
        (0..5).for_each(|_| client.call(("INCR", "counter")));
        check(&node, "PICKET.DIGEST MARK turn => OK");
        node.wait_for("aof_rewrite_in_progress", "0");
        check(&node, "INCR counter => 6");
        node.kill();
        edit(&log_file(&node, "tail"), |bytes| bytes[..damaged_len].fill(0));

        let report = follow_the_advice(&node);
        check(&node, "GET counter => 6");
        assert!(!report.contains("twice"), "{report}");
    }
}

#[test]
fn a_wrong_offset_in_the_manifest_skips_no_record() {
    let node = Server::node(&[]);
    let keys = write_keys(&node, "key", 10);
    node.kill();
    let manifest = log_file(&node, "manifest");
    let mut content = json(&manifest);
    content["base"]["history"]["end"] = 500.into();
    fs::write(manifest, content.to_string()).unwrap();

    assert!(follow_the_advice(&node).contains("wrong offset"));
    assert_eq!(count_existing(&node, &keys), keys.len());
}

#[test]
fn a_log_that_starts_or_is_in_use_is_left_as_it_is() {
    let node = Server::node(&[]);
    check(&node, "SET key 1 => OK");
    salvage(&node, &[]).failure();
    node.kill();
    edit(&log_file(&node, "tail"), |bytes| bytes.extend([0; 100]));
    let before = contents(&node.dir().join("log"));
    assert!(salvage(&node, &[]).success().contains("needs no salvage"));
    assert!(contents(&node.dir().join("log")) == before);
    assert!(named(&node.dir(), "salvage-").is_empty() && named(&node.dir(), "damaged-").is_empty());
}

#[test]
fn fewer_databases_are_named_as_the_cause_and_not_salvaged_away() {
    let enough = ["--databases", "32"];
    let node = Server::node(&enough);
    check(&node, "SELECT 20 => OK \n SET key 1 => OK");
    for _in_the_tail_and_then_in_the_base in 0..2 {
        node.kill();
        for (flags, remedy) in
            [(["--databases", "2"], "set databases back to 21"), (["--cluster-enabled", "yes"], "back to no")]
        {
            node.set_flags(&flags);
            let complaint = node.start_is_refused();
            assert!(complaint.contains(remedy) && !complaint.contains("--salvage"), "{complaint}");
            assert!(salvage(&node, &flags).failure().contains(remedy));
        }
        node.set_flags(&enough);
        node.start();
        check(&node, "SELECT 20 => OK \n GET key => 1");
        rewrite(&node);
    }
}

#[test]
fn a_cluster_nodes_log_is_not_salvaged_as_a_lone_nodes() {
    let cluster = Deployment::cluster(2, 0);
    let (source, target) = (cluster.primary_of("b"), cluster.primary_of("a"));
    check(source, "SET {b}moved 1 => OK \n SET {c}damaged 1 => OK \n SET {c}kept 1 => OK");
    cluster.cli(&format!("reshard --slots 3300 --to {} --yes", target.address())).success();
    let tail = log_file(source, "tail");
    until("the source to drop the slot", || String::from_utf8_lossy(&fs::read(&tail).unwrap()).contains("dropslots"));
    source.kill();
    damage(&tail, "{c}damaged");

    assert!(salvage(source, &[]).failure().contains("set cluster-enabled back to yes"));
    assert!(salvage(source, &["--cluster-enabled", "yes"]).success().contains("Salvaged 1 keys"));
}

/// Once both members report, the sentinels must leave the choice to the operator, and `newer` must be able to lead.
fn assert_is_not_passed_over(group: &Deployment, newer: &Server) {
    let rival = format!("{} (1 keys) may have newer data", newer.address());
    until("the sentinels to refuse", || {
        let outcome = group.cli("failover --dry-run --accept-loss --shard mymaster");
        !outcome.succeeded() && outcome.failure().contains(&rival)
    });
    group.cli(&format!("failover --yes --accept-loss --to {}", newer.address())).success();
    assert_eq!(newer.client().text("GET newest"), "1");
}

#[test]
fn accepting_loss_does_not_pass_over_a_salvaged_primary_for_a_stale_replica() {
    let group = Plan::group(1).sentinels(1).start();
    let primary = group.primary();
    let stale = group.replicas_of(primary)[0];
    // The sentinels learn how far the log is fsynced when the replica leaves the in-sync set.
    let mut client = primary.client();
    assert_eq!(client.text("SET newest 0"), "OK");
    assert!(client.text("WAITAOF 1 0 0").starts_with("[1, "));
    stale.kill();
    check(primary, "INCR damaged => 1 \n INCR newest => 1");
    primary.kill();
    damage(&log_file(primary, "tail"), "damaged");
    salvage(primary, &[]).success();
    primary.start();
    stale.start();
    assert_is_not_passed_over(&group, primary);
}

#[test]
fn accepting_loss_does_not_pass_over_a_replica_of_priority_0_for_a_primary_without_its_log() {
    let mut group = Plan::group(0).sentinels(1).start();
    let address = group.add_node();
    let (primary, replica) = (group.primary(), group.node_at(address));
    replica.add_flags(&["--replica-priority", "0"]);
    replica.restart();
    group.cli(&format!("add-node --yes --replica {address}")).success();
    check(primary, "INCR newest => 1 \n WAIT 1 0 => 1");
    primary.kill();
    fs::remove_dir_all(primary.dir().join("log")).unwrap();
    primary.start();
    assert_is_not_passed_over(&group, replica);
}

#[test]
fn a_node_that_refuses_to_start_serves_nothing_of_what_it_has_loaded() {
    let node = Server::node(&[]);
    write_keys(&node, "key", 300);
    check(&node, "SET damaged 1 => OK \n SET lock mine => OK");
    node.kill();
    damage(&log_file(&node, "tail"), "damaged");
    for _ in 0..10 {
        node.spawn();
        while node.is_running() {
            assert!(!is_ever_served(node.port(), "SET lock thief NX\r\n"));
        }
        assert!(!node.wait_for_exit().success());
    }
}

/// Keeps a node busy with `request` until it hangs up, and says whether any reply was no error.
fn is_ever_served(port: u16, request: &str) -> bool {
    let Ok(stream) = TcpStream::connect(("127.0.0.1", port)) else { return false };
    thread::scope(|scope| {
        scope.spawn(|| while (&stream).write_all(request.repeat(100).as_bytes()).is_ok() {});
        let is_served = BufReader::new(&stream).lines().map_while(Result::ok).any(|reply| !reply.starts_with('-'));
        _ = stream.shutdown(Shutdown::Both);
        is_served
    })
}

#[test]
fn a_link_to_a_log_that_is_not_there_is_no_first_start() {
    let node = Server::node(&[]);
    check(&node, "SET key 1 => OK");
    node.kill();
    let [log, unmounted, volume] = ["log", "unmounted", "volume"].map(|name| node.dir().join(name));
    fs::rename(&log, &unmounted).unwrap();
    std::os::unix::fs::symlink(&volume, &log).unwrap();
    assert!(node.start_is_refused().contains("log\": No such file"));

    fs::rename(unmounted, volume).unwrap();
    node.start();
    check(&node, "GET key => 1");
}

#[test]
fn a_later_format_is_neither_loaded_nor_salvaged() {
    let node = Server::node(&[]);
    node.kill();
    let manifest = log_file(&node, "manifest");
    let mut content = json(&manifest);
    content["format"] = 3.into();
    fs::write(manifest, content.to_string()).unwrap();
    for complaint in [node.start_is_refused(), salvage(&node, &[]).failure()] {
        assert!(complaint.contains("start the release that wrote it") && !complaint.contains("--salvage"));
    }
}
