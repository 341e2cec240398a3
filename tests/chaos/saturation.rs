//! Overloads a deployment in which nothing is broken, and checks that no primary is taken for dead.

use std::hint::black_box;
use std::num::NonZero;
use std::thread;
use std::time::{Duration, Instant};

use picket_protocol::slot::key_slot;
use picket_tests::{BUSY_SCRIPT, Deployment, Load, TIMEOUT, eventually};

use crate::history::{History, key};
use crate::report;
use crate::router::Router;

const SCRIPT_MS: u64 = 5000;

/// Between two scripts, so that a lone shard gets round to its other work.
const SCRIPT_REST: Duration = Duration::from_secs(2);

/// Makes the keys in the server, which spares this program the work of sending them.
const FILL: &str = "for number = tonumber(ARGV[1]), ARGV[2] - 1 do redis.call('SET', KEYS[1] .. number, 'v') end";
const KEYS_A_CALL: usize = 10_000;

/// Returns whether every epoch stayed as it was. It goes on past `length` until the keys have been flushed once.
pub fn run(
    deployment: &Deployment,
    tags: &[&'static str],
    clients: Vec<Load<History>>,
    length: Duration,
    keys: usize,
) -> bool {
    let before = deployment.epochs();
    let began = Instant::now();
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let burners: Vec<_> = (0..cores).map(|_| Load::start((), |()| black_box(true))).collect();
    let scripts = run_scripts(deployment, tags);

    let mut router = Router::new(deployment, key_slot(tags[0].as_bytes()), TIMEOUT);
    let mut flushes = 0;
    while fill(&mut router, tags[0], keys, || flushes > 0 && began.elapsed() >= length) {
        eventually("a flush", || router.call::<()>(("FLUSHALL", "SYNC")));
        flushes += 1;
        eprintln!("{:>4} s: flushed {keys} keys", began.elapsed().as_secs());
    }
    scripts.advance(1);
    clients.iter().for_each(|client| client.advance(1));

    let scripts = scripts.stop();
    let history = History::merge(clients.into_iter().map(Load::stop));
    drop(burners);
    let seconds = began.elapsed().as_secs();
    let after = deployment.epochs();
    let commands: usize = history.0.values().map(|ledger| ledger.successes.len()).sum();
    let verdict = if before == after { "no failover" } else { "FAILED OVER" };
    let facts = [
        (format!("Seconds with {cores} cores saturated"), seconds.to_string()),
        ("Clients' commands answered".to_owned(), commands.to_string()),
        (format!("Scripts of {SCRIPT_MS} ms"), scripts.to_string()),
        (format!("Flushes of {keys} keys"), flushes.to_string()),
        ("Epochs before".to_owned(), format!("{before:?}")),
        ("Epochs after".to_owned(), format!("{after:?}")),
        ("Verdict".to_owned(), verdict.to_owned()),
    ];
    report::print_table(["Saturation", "Result"], facts.into_iter().map(Into::into));
    before == after
}

/// Keeps one shard after another busy, and counts the scripts that ran to their end.
fn run_scripts(deployment: &Deployment, tags: &[&'static str]) -> Load<usize> {
    let shard = |tag: &&str| (key(tag, "scripts", 0), Router::new(deployment, key_slot(tag.as_bytes()), TIMEOUT));
    let mut shards: Vec<_> = tags.iter().map(shard).collect();
    Load::start(0, move |count| {
        let (key, router) = &mut shards[0];
        let has_run = router.call::<u64>(("EVAL", BUSY_SCRIPT, 1, &*key, SCRIPT_MS)).is_ok();
        *count += usize::from(has_run);
        shards.rotate_left(1);
        thread::sleep(SCRIPT_REST);
        has_run
    })
}

/// Puts all the keys on one primary. Returns false if the run is over first.
fn fill(router: &mut Router, tag: &str, keys: usize, is_over: impl Fn() -> bool) -> bool {
    for first in (0..keys).step_by(KEYS_A_CALL) {
        if is_over() {
            return false;
        }
        let end = keys.min(first + KEYS_A_CALL);
        eventually("more keys", || router.call::<()>(("EVAL", FILL, 1, format!("{{{tag}}}bulk:"), first, end)));
    }
    let held: usize = eventually("a count of the keys", || router.call("DBSIZE"));
    assert!(held >= keys, "the primary has {held} of the {keys} keys");
    true
}
