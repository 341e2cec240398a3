//! A flush of every primary leaves nothing behind in a slot that is moving, and a flush of one takes only its own.

use std::thread;
use std::time::{Duration, Instant};

use picket_protocol::slot::key_slot;
use picket_tests::{Deployment, Load, Plan, Server, until};

use super::job::MoveJob;
use super::{TRAVELLER, assert_no_move_was_repeated, stored_keys};

/// What the manual promises a client that flushes one primary after the other.
const GRACE: Duration = Duration::from_secs(3);

/// Sends `flush` to the target in mid-move, and to the source at the last moment. Returns what `survivors` then shows.
fn flush_the_target_first(flush: &str, survivors: &str) -> String {
    let cluster = Plan::cluster(2, 0).sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    source.client().call::<()>(("SET", format!("{TRAVELLER}old"), 1));
    source.client().call::<()>(("FUNCTION", "LOAD", "#!lua name=old\nredis.register_function('f', function() end)"));
    let job = MoveJob::begin_held(&cluster, source, target);

    let before_flush = Instant::now();
    assert_eq!(target.client().text(flush), "OK");
    // Without a majority the move gets no further than to being ready for its last stretch.
    let leader = cluster.leader().address();
    let followers = || cluster.sentinels.iter().filter(|sentinel| sentinel.address() != leader);
    followers().for_each(Server::freeze);
    job.release();
    job.wait_for("caught-up");
    assert!(before_flush.elapsed() >= GRACE, "the slot could have changed hands before the source's flush");
    assert_eq!(source.client().text(flush), "OK");
    source.client().call::<()>(("SET", format!("{TRAVELLER}new"), 1));
    followers().for_each(Server::thaw);

    cluster.cli("jobs watch 1").success();
    until("the target to serve the slot", || target.client().text(&format!("GET {TRAVELLER}new")) == "1");
    target.client().text(survivors)
}

#[test]
fn no_key_slips_from_an_unflushed_source_to_a_flushed_target() {
    assert_eq!(flush_the_target_first("FLUSHALL", "KEYS *"), format!("[{TRAVELLER}new]"));
}

#[test]
fn no_function_slips_from_an_unflushed_source_to_a_flushed_target() {
    assert_eq!(flush_the_target_first("FUNCTION FLUSH", "FUNCTION LIST"), "[]");
}

#[test]
fn a_flush_of_the_target_alone_spares_the_keys_that_are_arriving() {
    let cluster = Plan::cluster(2, 0).relayed().sentinel_flags(&["--down-after-milliseconds", "60000"]).start();
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    let pairs: Vec<_> = (0..1000).map(|key| (format!("{TRAVELLER}{key}"), "x".repeat(10_000))).collect();
    source.client().call::<()>(("MSET", &pairs));
    let job = MoveJob::begin_held(&cluster, source, target);
    target.relay().throttle(200_000);
    job.release();
    let slot = key_slot(TRAVELLER.as_bytes());
    until("keys to arrive", || stored_keys(target, slot..=slot) > 0);
    assert_eq!(target.client().text("FLUSHALL"), "OK");
    target.relay().throttle(0);
    job.outcome().success();
    assert_eq!(target.client().text("DBSIZE"), "1000");
}

#[test]
fn a_target_that_is_flushed_all_the_time_still_gets_its_slot() {
    let cluster = Deployment::cluster(2, 0);
    let (source, target) = (cluster.primary_of(TRAVELLER), cluster.primary_of("{b}"));
    let job = MoveJob::begin_held(&cluster, source, target);
    let mut client = target.client();
    let flusher = Load::start((), move |()| {
        thread::sleep(Duration::from_millis(20));
        client.text("FLUSHDB") == "OK"
    });
    flusher.advance(1);
    job.release();
    job.outcome().success();
    flusher.advance(1);
    assert_no_move_was_repeated(&cluster);
}
