//! Every library, in every mode, counts on through a killed primary and a reshard. Prints how long each was held up.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use picket_tests::{Deployment, Load, Server};

use super::library::{Foreign, Library, Target};
use super::redis_rs::RedisRs;
use super::take_turn;

const LIBRARIES: [&str; 10] =
    ["jedis", "lettuce", "spring", "redisson", "redis-py", "glide", "ioredis", "node-redis", "go-redis", "redis-rs"];
const WITHOUT_SENTINEL_MODE: &str = "glide";

/// One in each of three shards.
const TAGS: [&str; 3] = ["{b}", "{c}", "{a}"];

const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(10);
const ROUNDS_TO_SETTLE: u64 = 20;

/// What a library has been through since it was last asked.
#[derive(Default)]
struct Experience {
    longest_gap: Duration,
    errors: Vec<String>,
    /// Increments that were applied and never acknowledged, or were sent again.
    surplus: u64,
}

/// A library that increments a counter in each shard, round after round.
struct Counter {
    name: &'static str,
    load: Load<()>,
    experience: Arc<Mutex<Experience>>,
}

impl Counter {
    fn start(name: &'static str, target: &Target) -> Self {
        let mut library: Box<dyn Library> =
            if name == "redis-rs" { Box::new(RedisRs::new(target)) } else { Box::new(Foreign::start(name, target)) };
        library.ask(&format!("tour {{{name}}}")).unwrap_or_else(|error| panic!("{name}: {error}"));
        let experience = Arc::<Mutex<Experience>>::default();
        let (noted, mut counts, mut last_success) = (experience.clone(), [0; TAGS.len()], Instant::now());
        let load = Load::start((), move |()| {
            thread::sleep(PAUSE_BETWEEN_ROUNDS);
            for (tag, count) in TAGS.iter().zip(&mut counts) {
                let value: u64 = match library.ask(&format!("incr {tag}{name}")) {
                    Ok(value) => value.parse().unwrap(),
                    Err(error) => {
                        noted.lock().errors.push(error);
                        return false;
                    }
                };
                assert!(value > *count, "{name} was given {value} after {count}");
                noted.lock().surplus += value - std::mem::replace(count, value) - 1;
            }
            let (gap, mut noted) = (std::mem::replace(&mut last_success, Instant::now()).elapsed(), noted.lock());
            noted.longest_gap = noted.longest_gap.max(gap);
            true
        });
        Self { name, load, experience }
    }
}

struct Counters {
    mode: &'static str,
    all: Vec<Counter>,
}

impl Counters {
    fn start(target: &Target) -> Self {
        let all = thread::scope(|scope| {
            let able = LIBRARIES.into_iter().filter(|&name| target.mode != "sentinel" || name != WITHOUT_SENTINEL_MODE);
            let starting: Vec<_> = able.map(|name| scope.spawn(move || Counter::start(name, target))).collect();
            starting.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        Self { mode: target.mode, all }
    }

    /// Waits until every library works again after `trouble`, and returns what each went through.
    fn through(&self, name: &str, trouble: impl FnOnce()) -> Vec<(&str, Experience)> {
        let collect = || {
            self.all.iter().for_each(|counter| counter.load.advance(ROUNDS_TO_SETTLE));
            self.all.iter().map(|counter| (counter.name, std::mem::take(&mut *counter.experience.lock()))).collect()
        };
        let _before: Vec<_> = collect();
        trouble();
        let experiences: Vec<_> = collect();
        println!("{}, {name}:", self.mode);
        for (library, Experience { longest_gap, errors, surplus }) in &experiences {
            let (ms, count, first) = (longest_gap.as_millis(), errors.len(), errors.first().map_or("", String::as_str));
            println!("  {library:<10} {ms:>6} ms  {surplus} surplus  {count:>3} errors  {first:.120}");
        }
        experiences
    }

    fn stop(self) {
        self.all.into_iter().for_each(|counter| counter.load.stop());
    }
}

#[test]
fn standalone_through_a_restart() {
    let (_turn, node) = (take_turn(), Server::node(&[]));
    let counters = Counters::start(&Target::standalone(&node));
    counters.through("killed and restarted", || node.restart());
    counters.stop();
}

#[test]
fn through_sentinel_through_a_killed_primary_and_a_handover() {
    let (_turn, group) = (take_turn(), Deployment::group(1));
    let (counters, old) = (Counters::start(&Target::of(&group)), group.primary());
    counters.through("primary killed", || old.kill());
    old.start();
    group.wait_until_whole();
    counters.through("handover", || _ = group.cli(&format!("failover --to {} --yes", old.address())).success());
    counters.stop();
}

#[test]
fn in_a_cluster_through_a_killed_primary_a_handover_and_a_reshard() {
    let (_turn, cluster) = (take_turn(), Deployment::cluster(3, 1));
    let (counters, old) = (Counters::start(&Target::of(&cluster)), cluster.primary_of(TAGS[0]));
    counters.through("primary killed", || old.kill());
    old.start();
    cluster.wait_until_whole();
    for (name, line) in
        [("handover", format!("failover --to {}", old.address())), ("reshard", "reshard --slots 0-4095 --to 3".into())]
    {
        for (library, seen) in counters.through(name, || _ = cluster.cli(&format!("{line} --yes")).success()) {
            assert!(seen.errors.is_empty() && seen.surplus == 0, "{library} noticed the {name}: {:?}", seen.errors);
        }
    }
    counters.stop();
}
