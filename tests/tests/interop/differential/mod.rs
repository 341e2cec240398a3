//! Sends the same random commands to Picket and to Redis, and expects the same replies, events and data.
//!
//! `SEEDS=100..2000` runs other rounds than the usual ones.

mod compare;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;

use picket_protocol::resp::Value;
use picket_tests::{Program, Request, Server, Wire, Workload};

const USUAL_SEEDS: Range<u64> = 0..66;
const SCRIPTS_A_ROUND: usize = 400;

/// Each setting's usual value, and one under which small values take their large forms.
const PACKING: [(&str, i32, i32); 6] = [
    ("list-max-listpack-size", -2, 3),
    ("hash-max-listpack-entries", 512, 3),
    ("set-max-listpack-entries", 128, 3),
    ("set-max-intset-entries", 512, 3),
    ("zset-max-listpack-entries", 128, 3),
    ("stream-node-max-entries", 100, 3),
];

/// What shows all of a key, if it is of that type.
const READS: [&str; 7] = [
    "GET key",
    "LRANGE key 0 -1",
    "HGETALL key => unordered pairs",
    "SMEMBERS key => unordered",
    "ZRANGE key 0 -1 WITHSCORES",
    "XINFO STREAM key FULL COUNT 0 => without times",
    "PEXPIRETIME key => within 30000",
];

#[test]
fn resp2_replies_are_those_of_redis() {
    run_rounds(2);
}

#[test]
fn resp3_replies_are_those_of_redis() {
    run_rounds(3);
}

fn run_rounds(protocol: u8) {
    let flags = ["--save", "", "--appendonly", "no", "--notify-keyspace-events", "EA"];
    let servers = [Server::node(&flags), Server::new(Program::Redis, &flags)];
    // Redis notices timeouts only this often.
    servers[1].add_flags(&["--hz", "500"]);
    servers[1].start();

    let (workload, mut differences) = (Workload::repeatable(), BTreeMap::new());
    for seed in seeds() {
        if let Err(difference) = Pair::connect(&servers, protocol).run_round(&workload, seed) {
            differences.entry(difference.command).or_insert(format!("seed {seed}: {}", difference.story));
        }
    }
    assert!(differences.is_empty(), "\n{}", differences.into_values().collect::<Vec<_>>().join("\n"));
}

fn seeds() -> Range<u64> {
    env::var("SEEDS").map_or(USUAL_SEEDS, |seeds| {
        let ends = seeds.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
        ends.expect("SEEDS is a range such as 0..100")
    })
}

/// The first of a round. What follows it may only be its echo.
struct Difference {
    command: Vec<u8>,
    story: String,
}

/// Connections to Picket and to Redis, in that order.
struct Pair {
    wires: [Wire; 2],
    /// Subscribed to every keyspace event.
    listeners: [Wire; 2],
    history: Vec<String>,
}

impl Pair {
    fn connect(servers: &[Server; 2], protocol: u8) -> Self {
        let connect = |greeting: &str| {
            let mut wires = servers.each_ref().map(Server::wire);
            wires.iter_mut().for_each(|wire| _ = wire.send(Request::parse(greeting).encoded()).reply());
            wires
        };
        let (wires, listeners) = (connect(&format!("HELLO {protocol}")), connect("PSUBSCRIBE *"));
        Self { wires, listeners, history: Vec::new() }
    }

    fn run_round(&mut self, workload: &Workload, seed: u64) -> Result<(), Difference> {
        self.ask(&Request::parse("FLUSHALL"))?;
        let packs_little = fastrand::Rng::with_seed(!seed).bool();
        for (setting, usual, little) in PACKING {
            self.ask(&Request::parse(&format!("CONFIG SET {setting} {}", if packs_little { little } else { usual })))?;
        }
        for script in workload.round(seed, SCRIPTS_A_ROUND) {
            script.iter().try_for_each(|request| self.ask(request).map(drop))?;
            self.compare_events(&script[script.len() / 2])?;
        }
        let keys = self.ask(&Request::parse("KEYS * => unordered"))?;
        for key in keys.as_array().expect("an array of keys").iter().flat_map(Value::as_bytes) {
            for mut read in READS.map(Request::parse) {
                read.words.iter_mut().filter(|word| *word == b"key").for_each(|word| *word = key.to_vec());
                self.ask(&read)?;
            }
        }
        Ok(())
    }

    fn ask(&mut self, request: &Request) -> Result<Value, Difference> {
        self.history.push(request.to_string());
        self.wires.iter_mut().for_each(|wire| _ = wire.send(request.encoded()));
        let [(ours, our_bytes), (theirs, their_bytes)] = self.wires.each_mut().map(Wire::reply);
        if our_bytes == their_bytes || compare::agree(&request.comparison, &ours, &theirs) {
            return Ok(ours);
        }
        Err(self.difference(request, [our_bytes, their_bytes].map(|bytes| bytes.escape_ascii().to_string())))
    }

    /// Those since the last call. The answer to a PING comes after them.
    fn compare_events(&mut self, cause: &Request) -> Result<(), Difference> {
        self.listeners.iter_mut().for_each(|listener| _ = listener.send("PING\r\n"));
        let heard = self.listeners.each_mut().map(|listener| {
            let next_event = || match listener.reply().0.as_array() {
                Some([_, _, channel, key]) => Some(format!("{channel} {key} ")),
                _ => None,
            };
            std::iter::from_fn(next_event).collect::<String>()
        });
        if heard[0] == heard[1] { Ok(()) } else { Err(self.difference(cause, heard)) }
    }

    fn difference(&self, request: &Request, [ours, theirs]: [String; 2]) -> Difference {
        let recent = &self.history[self.history.len().saturating_sub(3)..];
        let story = recent.iter().map(|line| format!("\n  {line:.300}")).collect::<Vec<_>>().concat();
        let common = ours.bytes().zip(theirs.bytes()).take_while(|(one, other)| one == other).count();
        let [ours, theirs] = [&ours, &theirs].map(|reply| &reply[common.saturating_sub(100)..]);
        let story = format!("{story}\n    Picket: {ours:.300}\n    Redis:  {theirs:.300}");
        Difference { command: request.words[0].to_ascii_uppercase(), story }
    }
}
