//! A target that is slow or has no room holds up the move, and nothing else.

use picket_tests::{Deployment, Plan, until};

use super::job::MoveJob;
use super::{TRAVELLER, assert_no_move_was_repeated};

#[test]
fn large_values_are_written_to_long_before_a_slow_target_gets_to_them() {
    let cluster = Plan::cluster(2, 0).relayed().sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    // Far more than the sockets hold, in values that travel whole and in values that travel in pieces.
    let lengths = [100 << 10, 8 << 20].into_iter().cycle().take(12);
    let values: Vec<(String, usize)> = lengths.enumerate().map(|(at, len)| (format!("{TRAVELLER}{at}"), len)).collect();
    let mut client = source.client();
    for (key, length) in &values {
        client.call::<()>(("SETRANGE", key, length - 1, "x"));
    }

    let job = MoveJob::begin_held(&cluster, source, target);
    // At this rate one of the values takes longer than the client waits for a reply.
    target.relay().throttle(50_000);
    job.release();
    until("the source to send", || job.attempt()["bytes"].as_u64().is_some_and(|bytes| bytes > 50_000));
    for (key, length) in &values {
        assert_eq!(client.call::<usize>(("APPEND", key, "y")), length + 1);
    }
    target.relay().throttle(0);

    job.outcome().success();
    for (key, length) in &values {
        assert_eq!(target.client().text(&format!("GETRANGE {key} {} -1", length - 1)), "xy");
    }
    assert_no_move_was_repeated(&cluster);
}

#[test]
fn slots_that_do_not_fit_in_the_targets_memory_stay_where_they_are() {
    let cluster = Deployment::cluster(2, 0);
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    // Far more than the room, since the count of memory is an estimate.
    for key in 0..160 {
        source.client().call::<()>(("SETRANGE", format!("{TRAVELLER}{key}"), 500_000, "x"));
    }
    // The sentinels let the job begin. They can only guess at the size of a slot.
    let job = MoveJob::begin_held(&cluster, source, target);
    let used: usize = target.client().info("used_memory").parse().unwrap();
    target.client().call::<()>(("CONFIG", "SET", "maxmemory", used + (4 << 20)));
    job.release();
    let complaint = job.outcome().failure();
    assert!(complaint.contains("do not fit in its maxmemory"), "{complaint}");
    assert_eq!(source.client().text("DBSIZE"), "160");
    until("the target to take writes", || target.client().text("SET {b} 1") == "OK");
}
