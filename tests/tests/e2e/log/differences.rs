//! A copy that differs finds out at the record that shows it, and old logs keep their meaning.

use std::fs;
use std::path::Path;

use picket_tests::{Deployment, Ports, Program, Server, until};

use super::{digest, log_files, node, replica_of, rewrite, syncs, wait_until_equal};

/// Has the node's base hold `counter` at 500 where its log was written on 100, as a change that was not logged would.
fn falsify_base(server: &Server) {
    let other = node(&[]);
    other.client().text("SET counter 500");
    // Another log's base would give itself away by its offset.
    assert_eq!(other.client().text("SAVE"), "OK");
    fs::copy(other.dir().join("dump.rdb"), &log_files(server, "base")[0]).unwrap();
}

/// Leaves `counter` in the base, and returns the offset of the first record that depends on it.
fn write_on_top_of_a_base(primary: &Server, rewritten: &Server) -> String {
    let mut client = primary.client();
    client.text("SET counter 100");
    until("the write to arrive", || rewritten.client().text("GET counter") == "100");
    rewrite(rewritten);
    client.text("SET before 1");
    let offset = client.info("master_repl_offset");
    assert_eq!(client.text("INCR counter"), "101");
    client.text("SET after 1");
    until("the writes to arrive", || rewritten.client().text("GET after") == "1");
    offset
}

#[test]
fn a_replica_that_differs_says_so_and_refills() {
    let primary = node(&[]);
    let replica = replica_of(&primary, &[]);
    primary.client().text("SET counter 100");
    wait_until_equal(&primary, &replica);
    rewrite(&replica);
    assert!(replica.terminate().success());
    falsify_base(&replica);
    replica.start();
    replica.wait_for("master_link_status", "up");
    assert_eq!(replica.client().text("GET counter"), "500");
    assert_eq!(syncs(&primary), ["1", "1"]);

    let offset = primary.client().info("master_repl_offset");
    assert_eq!(primary.client().text("INCR counter"), "101");
    primary.wait_for("sync_full", "2");
    wait_until_equal(&primary, &replica);
    assert_eq!(replica.client().info("unreplayable_records"), "1");
    until("the log line", || replica.log().contains(&format!("the record at offset {offset} does not replay")));
}

#[test]
fn a_lone_node_names_the_record_that_does_not_replay() {
    let lone = node(&[]);
    let offset = write_on_top_of_a_base(&lone, &lone);
    lone.kill();
    falsify_base(&lone);
    let tail = log_files(&lone, "tail").remove(0);
    let before = fs::read(&tail).unwrap();

    let refusal = lone.start_is_refused();
    assert!(refusal.contains(&format!("record at offset {offset} ")), "{refusal}");
    assert!(refusal.contains(tail.file_name().unwrap().to_str().unwrap()), "{refusal}");
    assert_eq!(fs::read(&tail).unwrap(), before);
}

#[test]
fn a_replica_whose_own_log_does_not_replay_keeps_it_and_refills() {
    let primary = node(&[]);
    let replica = replica_of(&primary, &[]);
    write_on_top_of_a_base(&primary, &replica);
    assert!(replica.terminate().success());
    falsify_base(&replica);

    // A restart before it has refilled does not make it whole.
    primary.freeze();
    replica.start();
    replica.restart();
    assert_eq!(replica.client().info("unreplayable_records"), "1");
    primary.thaw();
    primary.wait_for("sync_full", "2");
    wait_until_equal(&primary, &replica);

    let mut names = fs::read_dir(replica.dir()).unwrap().map(|entry| entry.unwrap().file_name());
    let kept = replica.dir().join(names.find(|name| name.to_string_lossy().starts_with("replaced-")).unwrap());
    let listed = Program::Node.run(&["log", "list", "--dir", kept.to_str().unwrap()]);
    assert!(listed.stdout.contains("INCR counter\n"), "{}", listed.stdout);
    replica.restart();
    assert_eq!(replica.client().info("unreplayable_records"), "0");
}

#[test]
fn a_replica_that_is_promoted_by_hand_leaves_its_bad_log_behind() {
    let lone = node(&[]);
    write_on_top_of_a_base(&lone, &lone);
    lone.kill();
    falsify_base(&lone);
    let nobody = Ports::reserve(1);
    lone.add_flags(&["--replicaof", "127.0.0.1", &nobody.first().to_string()]);
    lone.start();
    assert_eq!(lone.client().text("REPLICAOF NO ONE"), "OK");
    lone.wait_for("aof_rewrite_in_progress", "0");

    lone.set_flags(&[]);
    lone.restart();
    assert_eq!(lone.client().text("MGET counter before after"), "[501, 1, 1]");
}

#[test]
fn a_replica_with_too_few_databases_for_its_log_does_not_start() {
    let primary = node(&[]);
    let replica = replica_of(&primary, &[]);
    let mut client = primary.client();
    assert_eq!([client.text("SELECT 9"), client.text("SET k v")], ["OK", "OK"]);
    wait_until_equal(&primary, &replica);
    assert!(replica.terminate().success());
    replica.add_flags(&["--databases", "4"]);
    let refusal = replica.start_is_refused();
    assert!(refusal.contains("DB index is out of range"), "{refusal}");
}

#[test]
fn a_primary_whose_own_log_does_not_replay_refills_from_its_successor() {
    let group = Deployment::group(1);
    let old = group.primary();
    let successor = group.replicas_of(old)[0];
    write_on_top_of_a_base(old, old);
    old.kill();
    falsify_base(old);
    old.spawn();

    until("the successor to lead", || successor.reports("role", "master"));
    group.wait_until_whole();
    assert_eq!(old.client().text("MGET counter before after"), "[101, 1, 1]");
    assert_eq!(old.client().info("unreplayable_records"), "1");
}

/// Each fixture is the log of a node that was killed, with the digest of what a restart of its own release had.
#[test]
fn the_journals_of_each_version_keep_their_meaning() {
    for version in ["journals-1", "journals-2"] {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(version);
        let flags = ["--enable-debug-command", "yes", "--hll-sparse-max-bytes", "100"];
        let restarted = Server::new(Program::Node, &flags);
        fs::create_dir(restarted.dir().join("log")).unwrap();
        for entry in fs::read_dir(fixture.join("log")).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), restarted.dir().join("log").join(entry.file_name())).unwrap();
        }
        restarted.start();
        assert_eq!(digest(&restarted), fs::read_to_string(fixture.join("digest")).unwrap().trim(), "{version}");

        assert_eq!(restarted.client().text("PFADD sketch one more"), "1");
        let expected = digest(&restarted);
        restarted.restart();
        assert_eq!(digest(&restarted), expected, "{version}");
    }
}
