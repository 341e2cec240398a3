//! Commands of several clients, with a node's chores between them. The log and a snapshot must reproduce the data.
//!
//! An input is lines of typed commands. `b> ` before one has client `b` send it. `40* ` has it sent 40 times over, with
//! the round's number for each `#`. A line of `!` and a number is one of the [`CHORES`].

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use picket_engine::Next;
use picket_engine::keyspace::Defragmentation;
use picket_engine::settings::{EvictionPolicy, Packing, Settings};
use picket_engine::testing::Fixture;
use picket_protocol::resp::split_words;

use crate::workload::{Request, Workload};
use crate::{Target, insert_line};

pub const TARGET: Target = Target { name: "commands", check, enrich };

/// An input is cut short after so many commands.
const MOST_COMMANDS: usize = 4000;
const LONGEST_WAIT_MS: u64 = 1 << 30;

/// What the workload lacks: structures that split and merge, and clients that listen or wait.
const EXTRAS: &str = include_str!("extras.txt");

const CHORES: &[fn(&mut Fixture)] = &[
    |fixture| fixture.now += 20,
    |fixture| fixture.now += 200_000_000,
    |fixture| _ = fixture.batch(|engine| engine.reclaimer().expire_some(100)),
    |fixture| {
        let mut round = Defragmentation::default();
        while fixture.engine.keyspace.reallocate_some(&mut round) {}
    },
    |fixture| fixture.configure(|settings| settings.packing = TIGHT),
    |fixture| fixture.configure(|settings| settings.packing = Packing::default()),
    |fixture| fixture.configure(|settings| settings.notify_keyspace_events = "AKEnm".parse().unwrap()),
    |fixture| evict(fixture, EvictionPolicy::AllKeysLru),
    |fixture| evict(fixture, EvictionPolicy::VolatileTtl),
];

/// Makes a value large after a few commands.
pub const TIGHT: Packing = Packing {
    hash_max_entries: 2,
    hash_max_value: 8,
    set_max_intset_entries: 3,
    set_max_entries: 2,
    set_max_value: 8,
    zset_max_entries: 2,
    zset_max_value: 8,
    list_max_size: 2,
    stream_node_max_entries: 2,
    stream_node_max_bytes: 64,
    hll_sparse_max_bytes: 100,
};

/// Under these no one command takes long.
pub fn settings() -> Settings {
    Settings { proto_max_bulk_len: 64 << 10, lua_memory_limit: 2 << 20, ..Settings::default() }
}

pub fn fixture() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.engine.set_settings(settings());
    fixture
}

fn check(input: &[u8]) {
    run(&mut fixture(), input);
}

pub fn run(fixture: &mut Fixture, lines: &[u8]) {
    let mut allowance = MOST_COMMANDS;
    for words in lines.split(|&byte| byte == b'\n').filter_map(|line| split_words(line).ok()) {
        let number = |digits: Option<&[u8]>| str::from_utf8(digits?).ok()?.parse::<usize>().ok();
        match &words[..] {
            [chore] if let Some(index) = number(chore.strip_prefix(b"!")) => CHORES[index % CHORES.len()](fixture),
            [times, words @ ..] if let Some(times) = number(times.strip_suffix(b"*")) => {
                let times = times.min(allowance);
                allowance -= times;
                (0..times).for_each(|round| send(fixture, &numbered(words, round)));
            }
            [client, words @ ..] if client == b"b>" => _ = fixture.send("b", words),
            words => send(fixture, words),
        }
    }
}

/// As client `a`, for whom the clock jumps to the end of any wait.
pub fn send(fixture: &mut Fixture, words: &[Vec<u8>]) {
    if let (_, Next::Blocked(Some(deadline))) = fixture.send("a", words) {
        fixture.now = deadline.min(fixture.now + LONGEST_WAIT_MS);
    }
}

fn numbered(words: &[Vec<u8>], round: usize) -> Vec<Vec<u8>> {
    let digits = round.to_string();
    words.iter().map(|word| word.split(|&byte| byte == b'#').collect::<Vec<_>>().join(digits.as_bytes())).collect()
}

fn evict(fixture: &mut Fixture, policy: EvictionPolicy) {
    fixture.configure(|settings| (settings.maxmemory, settings.maxmemory_policy) = (1, policy));
    fixture.host.used_memory.store(1 << 30, Relaxed);
    fixture.send("evictor", &["SET", "last", "straw"]);
    fixture.host.used_memory.store(0, Relaxed);
}

/// About `count` commands of the workload that the end-to-end tests use.
pub fn requests(rng: &mut Rng, count: usize) -> Vec<Request> {
    static WORKLOAD: LazyLock<Workload> = LazyLock::new(Workload::everything);
    WORKLOAD.round(rng.u64(..), count).flatten().collect()
}

fn enrich(input: &mut Vec<u8>, rng: &mut Rng) {
    let lines = match rng.u8(..8) {
        0 => format!("!{}", rng.usize(..CHORES.len())),
        1 | 2 => rng.choice(EXTRAS.lines().collect::<Vec<_>>()).unwrap().replace("; ", "\n"),
        _ => {
            let count = 1 << rng.u8(..6);
            let typed = requests(rng, count).into_iter().map(|request| request.to_string());
            typed.filter(|line| line.len() < 500).collect::<Vec<_>>().join("\n")
        }
    };
    insert_line(input, lines.as_bytes(), rng);
}
