//! Runs real nodes and the sentinels' rules through seeded faults, and checks the promises at every reply.
//!
//! `PICKET_SEEDS=17` replays one seed, and `PICKET_SEEDS=0..100000` runs more of them.

mod gateways;
mod rewinds;
mod scale;
mod scenarios;
mod sickness;

use std::ops::Range;
use std::panic::{self};
use std::{env, thread};

use picket_protocol::control::Request;
use picket_simulation::world::{ConfirmWrites, Setup, Storm};

/// The system's allocator maps and unmaps the nodes' large buffers each time, which takes longer than all else.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const SEEDS: Range<u64> = 0..2000;
/// A thread gives up after so many.
const MOST_FAILURES: usize = 10;

fn chosen_seeds(default: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("PICKET_SEEDS") else { return default };
    let number = |text: &str| text.parse::<u64>().expect("PICKET_SEEDS is a number or a range, such as 0..5000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

/// Spreads the seeds over all cores. A failure names every seed that fails, and tells the story of the first.
fn check_seeds(default: Range<u64>, check: fn(u64) -> Result<(), String>) {
    let seeds = chosen_seeds(default);
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let failure_of = |seed| {
        let outcome = panic::catch_unwind(|| check(seed)).unwrap_or_else(|_| Err("the panic above".to_owned()));
        outcome.err().map(|failure| (seed, failure))
    };
    let mut failures: Vec<_> = thread::scope(|scope| {
        let share = |first| seeds.clone().skip(first).step_by(threads).filter_map(failure_of).take(MOST_FAILURES);
        let workers: Vec<_> = (0..threads).map(share).map(|share| scope.spawn(|| Vec::from_iter(share))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    failures.sort();
    if let Some((_, story)) = failures.first() {
        let line =
            |(seed, failure): &(u64, String)| format!("PICKET_SEEDS={seed} fails: {}", failure.lines().next().unwrap());
        panic!("{story}\n{}", failures.iter().map(line).collect::<Vec<_>>().join("\n"));
    }
}

#[test]
fn the_promises_hold_through_any_faults() {
    check_seeds(SEEDS, |seed| Storm::new(seed, Setup::for_storm(seed)).run());
}

#[test]
fn a_seed_replays_exactly() {
    let story = |seed| {
        let mut storm = Storm::new(seed, Setup::for_storm(seed));
        (storm.run(), storm.story(), storm.world.network.now)
    };
    // On another thread too, which has other seeds for whatever else is random.
    for seed in 0..30 {
        assert_eq!(story(seed), thread::spawn(move || story(seed)).join().unwrap());
    }
}

/// Whether some seed breaks a promise, with words that include `symptom`.
fn is_caught(symptom: &str, storm: impl Fn(u64) -> Storm) -> bool {
    SEEDS
        .into_iter()
        .any(|seed| storm(seed).run().is_err_and(|broken| broken.lines().next().unwrap().contains(symptom)))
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
