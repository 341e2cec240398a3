//! Work that is small in the log and slow to replay.

use picket_tests::{Client, Server, until};

use super::{digest, node, replica_of, rewrite, syncs, wait_until_equal};

/// With this, a running node does not get to a rewrite, and a shutdown still may.
pub const SELDOM: [&str; 2] = ["--auto-aof-rewrite-percentage", "1000000"];
const NEVER: [&str; 2] = ["--auto-aof-rewrite-percentage", "0"];

fn number(client: &mut Client, field: &str) -> u64 {
    client.info(field).parse().unwrap()
}

fn sort(client: &mut Client) {
    if !client.call::<bool>(("EXISTS", "list")) {
        client.call::<()>(("RPUSH", "list", (0..20_000).map(|number| number * 7919 % 10_007).collect::<Vec<_>>()));
    }
    client.call::<()>(("SORT", "list", "STORE", "sorted"));
}

/// Logs slow commands that take this long in all.
pub fn work_for(server: &Server, millis: u64) {
    let mut client = server.client();
    let goal = number(&mut client, "aof_replay_cost_ms") + millis;
    until("the work to add up", || {
        (0..10).for_each(|_| sort(&mut client));
        number(&mut client, "aof_replay_cost_ms") >= goal
    });
}

fn has_replayed_the_work(server: &Server) -> bool {
    server.client().try_info().unwrap().contains_key("cmdstat_sort")
}

#[test]
fn slow_commands_bring_a_rewrite_on_a_primary_and_its_replica() {
    let flags = ["--auto-aof-rewrite-min-size", "4mb"];
    let primary = node(&flags);
    let replica = replica_of(&primary, &flags);
    let mut clients = [primary.client(), replica.client()];
    until("both to rewrite", || {
        (0..10).for_each(|_| sort(&mut clients[0]));
        clients.iter_mut().all(|client| number(client, "aof_rewrites") > 1)
    });
    assert!(number(&mut clients[0], "master_repl_offset") < 1 << 20);
    wait_until_equal(&primary, &replica);
}

#[test]
fn slow_reads_and_scripts_cost_nothing_to_replay() {
    let node = node(&[]);
    let mut client = node.client();
    let script = "local t = redis.call('TIME')[1] \
                  while redis.call('TIME')[1] - t < 2 do end \
                  return redis.call('INCR', 'counter')";
    client.call::<()>(("EVAL", script, 0));
    assert!(number(&mut client, "aof_replay_cost_ms") < 1000);
}

#[test]
fn a_clean_restart_replays_nothing_and_keeps_the_partial_sync_of_a_replica_that_is_behind() {
    let primary = node(&SELDOM);
    let replica = replica_of(&primary, &SELDOM);
    work_for(&primary, 1000);
    wait_until_equal(&primary, &replica);
    assert!(replica.terminate().success());
    primary.client().call::<()>(("SET", "missed", vec![b'x'; 2 << 20]));
    let before = digest(&primary);
    assert!(primary.terminate().success());

    primary.start();
    assert_eq!(digest(&primary), before);
    replica.start();
    wait_until_equal(&primary, &replica);
    assert_eq!(syncs(&primary), ["0", "1"]);
    assert!(!has_replayed_the_work(&primary) && !has_replayed_the_work(&replica));
}

#[test]
fn a_shutdown_keeps_the_log_that_may_be_wanted() {
    let node = node(&NEVER);
    work_for(&node, 1000);
    node.terminate();
    node.add_flags(&SELDOM);
    node.start();
    assert!(has_replayed_the_work(&node), "auto-aof-rewrite-percentage is 0");

    node.client().send("SHUTDOWN NOSAVE");
    node.wait_for_exit();
    node.start();
    assert!(has_replayed_the_work(&node), "NOSAVE");
}

#[test]
fn a_flush_can_still_be_undone_after_a_second_shutdown() {
    let node = node(&SELDOM);
    node.client().text("MSET a 1 b 2 c 3");
    rewrite(&node);
    work_for(&node, 1000);
    node.client().text("FLUSHALL");
    node.restart();
    assert!(node.terminate().success());
    node.start();
    assert!(has_replayed_the_work(&node));
}

#[test]
fn a_kill_during_the_rewrite_at_shutdown_loses_nothing() {
    let node = node(&SELDOM);
    work_for(&node, 1000);
    let before = digest(&node);
    node.client().send("SHUTDOWN");
    until("the rewrite to begin", || node.log().contains("rewriting the log"));
    node.restart();
    assert_eq!(digest(&node), before);
}

#[test]
fn a_replica_that_has_missed_much_slow_work_gets_a_full_sync() {
    let primary = node(&NEVER);
    let replica = replica_of(&primary, &[]);
    let syncs_after = |missed: &dyn Fn()| {
        replica.kill();
        missed();
        replica.start();
        wait_until_equal(&primary, &replica);
        syncs(&primary)
    };
    assert_eq!(syncs_after(&|| sort(&mut primary.client())), ["1", "1"]);
    assert_eq!(syncs_after(&|| work_for(&primary, 3000)), ["2", "1"]);
}
