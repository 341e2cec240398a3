//! `REPLICAOF` between standalone nodes.

use std::fs;

use picket_tests::until;

use super::{fill, follow, node, replica_of, syncs, teller, wait_until_equal};

#[test]
fn a_replica_copies_follows_refuses_writes_and_can_be_promoted() {
    let primary = node(&["--appendonly", "no"]);
    fill(&mut primary.client(), 100, 10);
    let replica = node(&[]);
    let (mut writer, mut reader) = (primary.client(), replica.client());
    reader.text("SET own 1");
    follow(&replica, primary.port());
    replica.wait_for("master_link_status", "up");

    writer.text("SET fresh 1 EX 1000");
    assert_eq!(writer.text("WAIT 1 0"), "1");
    assert_eq!(reader.text("GET fresh"), "1");
    assert_eq!(writer.text("WAIT 2 20"), "1");
    assert_eq!(writer.text("WAITAOF 0 1 0"), "[0, 1]");
    wait_until_equal(&primary, &replica);
    assert!(reader.text("SET own 1").starts_with("READONLY"));
    let offset = writer.info("master_repl_offset");
    assert_eq!(writer.text("ROLE"), format!("[master, {offset}, [[127.0.0.1, {}, {offset}]]]", replica.port()));
    assert_eq!(reader.text("ROLE"), format!("[slave, 127.0.0.1, {}, connected, {offset}]", primary.port()));

    assert_eq!(reader.text("REPLICAOF NO ONE"), "OK");
    assert_eq!(reader.text("INCR fresh"), "2");
    primary.wait_for("connected_slaves", "0");
    replica.restart();
    assert_eq!(replica.client().text("MGET own fresh key:99"), "[nil, 2, vvvvvvvvvv]");
}

#[test]
fn restarts_and_a_swap_of_roles_need_no_second_full_sync() {
    let primary = node(&[]);
    let replica = replica_of(&primary, &[]);
    let teller = teller(&primary);
    replica.restart();
    teller.stop();
    wait_until_equal(&primary, &replica);
    assert_eq!(syncs(&primary), ["1", "1"]);

    primary.restart();
    primary.client().text("INCR n");
    wait_until_equal(&primary, &replica);
    assert_eq!(syncs(&primary), ["0", "1"]);

    replica.client().text("REPLICAOF NO ONE");
    replica.client().text("INCR n");
    follow(&primary, replica.port());
    wait_until_equal(&replica, &primary);
    assert_eq!(syncs(&replica), ["0", "1"]);
}

#[test]
fn a_replica_that_stops_reading_is_dropped_at_its_limit_and_comes_back() {
    let primary =
        node(&["--appendonly", "no", "--repl-backlog-size", "1mb", "--client-output-buffer-limit", "replica 2mb 0 0"]);
    let replica = replica_of(&primary, &["--appendonly", "no"]);
    replica.freeze();
    let mut client = primary.client();
    until("the replica to be dropped", || {
        (0..8).for_each(|_| fill(&mut client, 1, 100_000));
        assert!(client.info("repl_backlog_histlen").parse::<u64>().unwrap() < 3 << 20);
        client.info("connected_slaves") == "0"
    });
    replica.thaw();
    wait_until_equal(&primary, &replica);
}

#[test]
fn what_a_stalled_replica_has_not_read_evicts_nothing() {
    let primary = node(&["--appendonly", "no", "--maxmemory-policy", "allkeys-lru"]);
    let (replica, mut client) = (replica_of(&primary, &["--appendonly", "no"]), primary.client());
    fill(&mut client, 100, 20_000);
    let used: usize = client.info("used_memory").parse().unwrap();
    client.text(&format!("CONFIG SET maxmemory {}", used + (4 << 20)));
    replica.freeze();
    (0..15).for_each(|_| fill(&mut client, 100, 20_000));
    assert_eq!(client.info("evicted_keys"), "0");

    fill(&mut client, 600, 20_000);
    assert_ne!(client.info("evicted_keys"), "0");
    client.text("CONFIG SET maxmemory 0");
    replica.thaw();
    wait_until_equal(&primary, &replica);
}

#[test]
fn writes_that_only_a_deposed_primary_had_are_kept_in_a_file() {
    let old = node(&[]);
    let new = replica_of(&old, &[]);
    old.client().text("SET shared 1");
    wait_until_equal(&old, &new);
    new.client().text("REPLICAOF NO ONE");
    old.client().call::<()>(("SET", "orphan", "two words\n"));
    follow(&old, new.port());
    wait_until_equal(&new, &old);

    let files = fs::read_dir(old.dir()).unwrap().map(|entry| entry.unwrap().path());
    let kept: Vec<_> = files.filter(|path| path.to_string_lossy().contains("/unreplicated-")).collect();
    let text = fs::read_to_string(&kept[0]).unwrap();
    assert_eq!(text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>(), [r#"SET orphan "two words\n""#]);
}

#[test]
fn a_replica_hides_an_expired_key_and_leaves_its_fate_to_the_primary() {
    let primary = node(&[]);
    let replica = replica_of(&primary, &[]);
    // The two run in one batch, and a paused primary expires nothing.
    primary.wire().send("SET brief 1 PX 20\r\nCLIENT PAUSE 600000 WRITE\r\n").expect("+OK\r\n+OK\r\n");
    until("the key to arrive", || replica.client().text("DBSIZE") == "1");
    until("the key to be hidden", || replica.client().text("GET brief") == "nil");
    assert_eq!(replica.client().text("DBSIZE"), "1");
    assert_eq!(primary.client().text("CLIENT UNPAUSE"), "OK");
    until("the deletion to arrive", || replica.client().text("DBSIZE") == "0");
}

#[test]
fn the_settings_that_refuse_stale_reads_and_lonely_writes_hold() {
    let primary = node(&["--min-replicas-to-write", "1"]);
    assert!(primary.client().text("SET a 1").starts_with("NOREPLICAS"));
    let replica = replica_of(&primary, &["--replica-serve-stale-data", "no"]);
    until("a write to be taken", || primary.client().text("SET a 1") == "OK");
    until("the write to arrive", || replica.client().text("GET a") == "1");
    primary.kill();
    until("reads to be refused", || replica.client().text("GET a").starts_with("MASTERDOWN"));
}
