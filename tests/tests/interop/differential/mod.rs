//! Sends the same random commands to Picket and to Redis, and expects the same replies, events and data.
//!
//! `SEEDS=100..2000` runs other rounds than the usual ones.

mod compare;
mod subject;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ops::Range;

use picket_protocol::resp::Value;
use picket_protocol::slot::key_slot;
use picket_tests::{Program, Request, Server, Wire, Workload};
use subject::{FLAGS, Subject};

const USUAL_SEEDS: Range<u64> = 0..66;
/// One round for each family of commands, in each protocol.
const GATEWAY_SEEDS: [(u8, Range<u64>); 2] = [(2, 0..12), (3, 12..24)];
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
    run_rounds(&Subject::node(), 2, USUAL_SEEDS);
}

#[test]
fn resp3_replies_are_those_of_redis() {
    run_rounds(&Subject::node(), 3, USUAL_SEEDS);
}

#[test]
fn a_gateway_to_a_group_replies_as_redis() {
    run_gateway_rounds(&Subject::group());
}

#[test]
fn a_gateway_replies_as_redis_in_a_whole_database() {
    run_gateway_rounds(&Subject::cluster(1));
}

#[test]
fn a_gateway_replies_as_redis_in_the_sharded_database() {
    run_gateway_rounds(&Subject::cluster(0));
}

fn run_gateway_rounds(subject: &Subject) {
    GATEWAY_SEEDS.into_iter().for_each(|(protocol, seeds)| run_rounds(subject, protocol, seeds));
}

fn run_rounds(subject: &Subject, protocol: u8, usual_seeds: Range<u64>) {
    let redis = Server::new(Program::Redis, &FLAGS);
    // Redis notices timeouts only this often.
    redis.add_flags(&["--hz", "500"]);
    redis.start();

    let (workload, mut differences) = (Workload::repeatable(), BTreeMap::new());
    for seed in seeds(usual_seeds) {
        if let Err(difference) = Pair::connect(subject, &redis, protocol).run_round(&workload, seed) {
            differences.entry(difference.command).or_insert(format!("seed {seed}: {}", difference.story));
        }
    }
    assert!(differences.is_empty(), "\n{}", differences.into_values().collect::<Vec<_>>().join("\n"));
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    env::var("SEEDS").map_or(usual, |seeds| {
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
struct Pair<'a> {
    subject: &'a Subject,
    redis: &'a Server,
    wires: [Wire; 2],
    /// Subscribed to every keyspace event.
    listeners: [Wire; 2],
    history: Vec<String>,
}

impl<'a> Pair<'a> {
    fn connect(subject: &'a Subject, redis: &'a Server, protocol: u8) -> Self {
        let connect = |greeting: &str| {
            let mut wires = [&subject.front, redis].map(Server::wire);
            wires.iter_mut().for_each(|wire| _ = wire.send(Request::parse(greeting).encoded()).reply());
            wires
        };
        let (wires, listeners) = (connect(&format!("HELLO {protocol}")), connect("PSUBSCRIBE *"));
        Self { subject, redis, wires, listeners, history: Vec::new() }
    }

    fn run_round(&mut self, workload: &Workload, seed: u64) -> Result<(), Difference> {
        self.ask(&Request::parse("FLUSHALL"))?;
        self.ask(&Request::parse(&format!("SELECT {}", self.subject.database)))?;
        let packs_little = fastrand::Rng::with_seed(!seed).bool();
        for (setting, usual, little) in PACKING {
            for server in self.subject.nodes().iter().chain([self.redis]) {
                server.client().call::<()>(("CONFIG", "SET", setting, if packs_little { little } else { usual }));
            }
        }
        for script in workload.round(seed, SCRIPTS_A_ROUND) {
            if self.subject.leaves_out(&script) {
                continue;
            }
            self.run_script(&script)?;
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

    /// It ends early, on both sides, if Picket rightly refuses to span slots.
    fn run_script(&mut self, script: &[Request]) -> Result<(), Difference> {
        for (at, request) in script.iter().enumerate() {
            let ours = self.wires[0].send(request.encoded()).reply();
            let is_refused = matches!(&ours.0, Value::Error(error) if error.starts_with("CROSSSLOT"));
            if is_refused && self.subject.is_sharded() && self.spans_slots(&script[..=at]) {
                for wire in &mut self.wires {
                    wire.send("DISCARD\r\n").reply();
                    wire.send("UNWATCH\r\n").reply();
                }
                break;
            }
            self.compare_reply(request, ours)?;
        }
        Ok(())
    }

    /// Whether Redis finds keys of several slots in these requests.
    fn spans_slots(&self, requests: &[Request]) -> bool {
        let mut client = self.redis.client();
        let keys = requests.iter().flat_map(|request| {
            client.try_call::<Vec<Vec<u8>>>(("COMMAND", "GETKEYS", &request.words)).unwrap_or_default()
        });
        keys.map(|key| key_slot(&key)).collect::<BTreeSet<_>>().len() > 1
    }

    fn ask(&mut self, request: &Request) -> Result<Value, Difference> {
        let ours = self.wires[0].send(request.encoded()).reply();
        self.compare_reply(request, ours)
    }

    /// Sends Redis a request that Picket has answered.
    fn compare_reply(&mut self, request: &Request, (ours, our_bytes): (Value, Vec<u8>)) -> Result<Value, Difference> {
        self.history.push(request.to_string());
        let (theirs, their_bytes) = self.wires[1].send(request.encoded()).reply();
        if our_bytes == their_bytes || compare::agree(&request.comparison, &ours, &theirs) {
            return Ok(ours);
        }
        Err(self.difference(request, [our_bytes, their_bytes].map(|bytes| bytes.escape_ascii().to_string())))
    }

    /// Those since the last call. They come before the end of a subscription that every shard must confirm.
    fn compare_events(&mut self, cause: &Request) -> Result<(), Difference> {
        const MARKER: &str = "SUBSCRIBE __keyevent@marker\r\nUNSUBSCRIBE __keyevent@marker\r\n";
        self.listeners.iter_mut().for_each(|listener| _ = listener.send(MARKER));
        let heard = self.listeners.each_mut().map(|listener| {
            let mut events = Vec::new();
            loop {
                match listener.reply().0.as_array() {
                    Some([_, _, channel, key]) => events.push(format!("{channel} {key} ")),
                    Some([kind, ..]) if kind.as_str() == Some("subscribe") => {}
                    _ => break,
                }
            }
            // The events of two shards have no order.
            if self.subject.is_sharded() {
                events.sort();
            }
            events.concat()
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
