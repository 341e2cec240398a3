//! The operating system of every simulated machine: threads, tasks, disks and sockets, on one real thread.
//!
//! Time stands still while code runs. Whatever a real kernel leaves to chance is drawn from the seed: which thread runs
//! next, how long an fsync takes, and what a power cut leaves of a file. The state is in thread-local variables, because
//! the node's code takes no handle to its system. So each real thread has one simulation at a time.

pub mod console;
pub mod disk;
pub mod machine;
pub mod scheduler;
pub mod tasks;
pub mod tcp;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;

/// The time of day at which every run begins.
pub const START_UNIX_MS: u64 = 1_800_000_000_000;

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static RNG: RefCell<Rng> = const { RefCell::new(Rng::with_seed(0)) };
}

/// Where a process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Node(usize),
    Sentinel(usize),
    Gateway(usize),
}

impl Place {
    pub fn host_name(self) -> String {
        match self {
            Self::Node(index) => format!("node{index}"),
            Self::Sentinel(index) => format!("sentinel{index}"),
            Self::Gateway(index) => format!("gateway{index}"),
        }
    }

    pub fn named(host_name: &str) -> Option<Self> {
        let index_after = |prefix| host_name.strip_prefix(prefix)?.parse().ok();
        index_after("node").map(Self::Node).or_else(|| index_after("sentinel").map(Self::Sentinel))
    }
}

/// A process's own clock, which is off in both time and pace.
#[derive(Clone, Copy)]
pub struct Clock {
    origin: Duration,
    /// Its microseconds to a true millisecond.
    pace: u64,
}

impl Clock {
    /// Any two differ in pace by almost as much as the leases allow, or by less.
    pub fn random() -> Self {
        let spread = u64::from(picket_rules::lease::MAX_DRIFT_PERCENT) * 10 / 2 - 1;
        let pace = [1000 - spread, 1000, 1000 + spread][random(|rng| rng.usize(..3))];
        Self { origin: Duration::from_secs(10) + up_to(Duration::from_secs(100)), pace }
    }

    pub fn read(self) -> Duration {
        self.origin + Duration::from_nanos(now().as_nanos() as u64 * self.pace / 1000)
    }

    /// The true time by which it shows `reading`. `None` if no run lasts that long.
    pub fn time_of(self, reading: Duration) -> Option<Duration> {
        let ahead = reading.saturating_sub(self.read());
        let is_near = ahead < Duration::from_secs(100_000);
        is_near.then(|| now() + Duration::from_nanos(ahead.as_nanos() as u64 * 1000 / self.pace + 1000))
    }
}

/// Forgets the last run, whose processes must have ended.
pub fn reset(seed: u64, machines: usize) {
    scheduler::reset();
    tasks::reset();
    tcp::reset();
    machine::reset(machines);
    console::reset();
    NOW.set(Duration::ZERO);
    RNG.set(Rng::with_seed(seed.rotate_left(32) ^ 0x6b65_726e_656c));
    // The node draws its ids from here.
    fastrand::seed(random(|rng| rng.u64(..)));
    picket_engine::fix_hash_seed();
}

/// The true time, which no process can read.
pub fn now() -> Duration {
    NOW.get()
}

pub fn set_now(now: Duration) {
    NOW.set(now);
}

pub fn random<T>(draw: impl FnOnce(&mut Rng) -> T) -> T {
    RNG.with_borrow_mut(draw)
}

pub fn one_in(odds: u32) -> bool {
    random(|rng| rng.u32(..odds)) == 0
}

pub fn up_to(longest: Duration) -> Duration {
    Duration::from_nanos(random(|rng| rng.u64(..=longest.as_nanos() as u64)))
}

/// Takes any of the ids. The choice does not depend on the order in which they were woken, which tokio's channels draw
/// from a source of their own.
fn take_any(ids: &mut Vec<usize>) -> Option<usize> {
    if ids.len() <= 1 {
        return ids.pop();
    }
    ids.sort_unstable();
    Some(ids.remove(random(|rng| rng.usize(..ids.len()))))
}
