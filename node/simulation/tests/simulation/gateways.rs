//! Storms with gateways, whose clients never retry. Every reply is checked against what its client was told before.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use picket_simulation::world::{Complaint, GatewaySetup, Setup, Storm, ms};

use crate::check_seeds;

const SEEDS: Range<u64> = 0..400;
/// The default of `--shard-timeout`, which no storm outlasts.
const LONG_TIMEOUT: Duration = ms(30_000);
const SHORT_TIMEOUT: Duration = ms(500);

fn storm(seed: u64, resends_blindly: bool) -> Storm {
    // Far from the seeds of the storms without gateways.
    let own_seed = seed + (1 << 40);
    let shard_timeout = if seed.is_multiple_of(3) { SHORT_TIMEOUT } else { LONG_TIMEOUT };
    let gateways = Some(GatewaySetup { shard_timeout, resends_blindly });
    Storm::new(own_seed, Setup { gateways, ..Setup::for_storm(own_seed) })
}

fn complaints(storm: &Storm) -> impl Iterator<Item = &Complaint> {
    storm.world.gateways.iter().flat_map(|gateway| &gateway.complaints)
}

fn is_excused(complaint: &Complaint, shard_timeout: Duration) -> bool {
    let has_timed_out = shard_timeout == SHORT_TIMEOUT && complaint.waited >= shard_timeout;
    match complaint.text.split(' ').next() {
        Some("UNCERTAIN" | "CLUSTERDOWN") => has_timed_out || complaint.follows_loss,
        // A node's own reply while its disk is full.
        Some("MISCONF") => true,
        _ => false,
    }
}

/// A session that begins on a node with a full disk is in no log, so that node's successor does not know it.
fn has_lost_an_unlogged_session(story: &str) -> bool {
    story.split_once("cannot write the log").is_some_and(|(_, later)| later.contains("does not know the session"))
}

#[test]
fn each_command_runs_once_and_fails_only_after_the_timeout() {
    check_seeds(SEEDS, |seed| {
        let mut storm = storm(seed, false);
        storm.run()?;
        let shard_timeout = storm.world.setup.gateways.unwrap().shard_timeout;
        let needless = complaints(&storm).find(|complaint| !is_excused(complaint, shard_timeout));
        let needless = needless.filter(|_| !has_lost_an_unlogged_session(&storm.story()));
        needless.map_or(Ok(()), |complaint| Err(format!("a needless error: {complaint:?}\n{}", storm.story())))
    });
}

#[test]
fn the_storms_bring_about_both_of_the_errors() {
    for code in ["UNCERTAIN", "CLUSTERDOWN"] {
        assert!(SEEDS.into_iter().any(|seed| {
            let mut storm = storm(seed, false);
            storm.run().is_ok() && complaints(&storm).any(|complaint| complaint.text.starts_with(code))
        }));
    }
}

#[test]
fn a_seed_replays_exactly() {
    let story = |seed| {
        let mut storm = storm(seed, false);
        (storm.run(), storm.story(), storm.world.network.now, complaints(&storm).cloned().collect::<Vec<_>>())
    };
    for seed in 0..10 {
        assert_eq!(story(seed), thread::spawn(move || story(seed)).join().unwrap());
    }
}

#[test]
fn without_sessions_a_second_application_and_an_untrue_read_are_caught() {
    for symptom in ["was applied twice", "which its client sent after it"] {
        let shows_it = |broken: String| broken.lines().next().unwrap().contains(symptom);
        assert!(SEEDS.into_iter().any(|seed| storm(seed, true).run().is_err_and(shows_it)), "{symptom}");
    }
}
