//! Runs the real state machines through seeded faults, and checks the promises at every reply.
//!
//! `PICKET_SEEDS=17` replays one seed, and `PICKET_SEEDS=0..100000` runs more of them.

mod faults;
mod host;
mod log;
mod network;
mod plane;
mod promises;
mod rewinds;
mod scale;
mod scenarios;
mod sentinels;
mod sickness;
mod world;

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::{env, thread};

use picket_protocol::control::Request;

use crate::faults::{Storm, setup_for};
use crate::world::{ConfirmWrites, Setup};

const SEEDS: Range<u64> = 0..3000;

fn chosen_seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("PICKET_SEEDS") else { return default };
    let number = |text: &str| text.parse::<u64>().expect("PICKET_SEEDS is a number or a range, such as 0..5000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

fn check(seed: u64) {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut storm = Storm::new(seed, setup_for(seed));
        storm.run().map_err(|broken| format!("{broken}\n{}", storm.story()))
    }));
    if let Err(failure) = outcome.unwrap_or_else(|_| Err("the panic above".to_owned())) {
        panic!("PICKET_SEEDS={seed} fails: {failure}");
    }
}

#[test]
fn the_promises_hold_through_any_faults() {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for first in 0..threads {
            scope.spawn(move || chosen_seeds(SEEDS).skip(first).step_by(threads).for_each(check));
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    let story = || {
        let mut storm = Storm::new(7, setup_for(7));
        (storm.run(), storm.story(), storm.world.network.now)
    };
    assert_eq!(story(), story());
}

/// Whether some seed breaks a promise, with words that include `symptom`.
fn is_caught(symptom: &str, storm: impl Fn(u64) -> Storm) -> bool {
    SEEDS.into_iter().any(|seed| storm(seed).run().is_err_and(|broken| broken.contains(symptom)))
}

#[test]
fn without_the_lease_a_deposed_primary_is_caught_answering() {
    assert!(is_caught("deposed primary answered", |seed| Storm::new(
        seed,
        Setup { ignores_lease: true, ..Setup::default() }
    )));
}

#[test]
fn without_confirmation_a_lost_claim_is_caught() {
    let setup = Setup { confirm_writes: ConfirmWrites::Broken, ..Setup::default() };
    assert!(is_caught("confirmed write", |seed| Storm::new(seed, setup)));
}

#[test]
fn without_the_in_sync_rule_a_lost_write_is_caught() {
    assert!(is_caught("was lost", |seed| {
        let mut storm = Storm::new(seed, Setup::default());
        let settings = [("failover-accept-loss".to_owned(), Some("yes".to_owned()))].into();
        storm.world.ask(Request::Configure { shard: None, settings }).unwrap();
        storm
    }));
}
