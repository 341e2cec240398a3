//! A seeded property test: whatever a primary runs, its replica, a restart and the target of a slot move hold the same.
//!
//! The commands are those of the end-to-end tests. Around them keys and crowds of fields expire, clients block, keys
//! are evicted, roles change and slots move. `PICKET_SEEDS=100..200` runs other seeds.

mod shard;
#[path = "../../../../../tests/src/workload/mod.rs"]
#[allow(dead_code)]
mod workload;

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;
use picket_commands::Flags;
use picket_protocol::resp::{OwnedArgs, Value, split_words};
use shard::{Move, Shard};
use workload::Workload;

use crate::Next;
use crate::store::keyspace::{Layout, PARTS_AT_ONCE};
use crate::testing::Fixture;

type Words = Vec<Vec<u8>>;

/// Each family of the workload is the main one of a standalone node, and then of a cluster.
const SEEDS: Range<u64> = 0..24;
const SCRIPTS_A_SEED: usize = 700;

/// In a cluster, each key starts with one of these.
const TAGS: [&str; 2] = ["{a}", "{b}"];

const WAITS: &[&str] = &[
    "BLPOP l1 l2 h1 0.2",
    "BLMOVE l1 l2 LEFT RIGHT 0.2",
    "BLMOVE l2 h1 LEFT RIGHT 0.2",
    "BZPOPMIN z1 z2 0.2",
    "XREAD BLOCK 200 STREAMS x1 x2 $ $",
    "XREADGROUP GROUP g1 waiter BLOCK 200 STREAMS x1 >",
];

/// These look a key up to decide, and again to write.
const LOOKING_TWICE: &[&str] =
    &["SET h1 v XX", "SET h1 v XX KEEPTTL", "MSETNX h1 1 h1 2", "RENAME h1 s1", "COPY s1 h1 REPLACE", "EXPIRE h1 9 NX"];

const LIBRARY: &str = r##""#!lua name=lib\nredis.register_function('f', function() return 1 end)""##;

/// What the workload seldom or never gets to change anything with.
const EXTRAS: &[&str] = &[
    "FLUSHDB",
    "FLUSHALL",
    "DEL z1 z2; GEOADD z1 13.3 38.1 p 15 37.5 q; GEORADIUS z1 15 37 200 km STOREDIST z2; \
     GEORADIUSBYMEMBER z1 p 500 km STORE z2; GEOSEARCHSTORE z2 z1 FROMMEMBER p BYBOX 900 900 km STOREDIST",
    "DEL bloom1 bloom2; BF.RESERVE bloom1 0.1 2; BF.ADD bloom1 a; BF.MADD bloom1 b c d; BF.INSERT bloom2 ITEMS a",
    "DEL x1; XADD x1 1 a 1; XGROUP CREATE x1 g2 0; XREADGROUP GROUP g2 c1 STREAMS x1 >; XCLAIM x1 g2 c2 0 1; \
     XAUTOCLAIM x1 g2 c1 0 0; XACK x1 g2 1; XGROUP DELCONSUMER x1 g2 c1; XGROUP DESTROY x1 g2; XDEL x1 1",
    "DEL l1 l2; RPUSH l1 a b c d e f g h; BLPOP l1 1; BRPOP l1 1; BLMOVE l1 l2 LEFT LEFT 1; BRPOPLPUSH l1 l2 1; \
     BLMPOP 1 1 l1 LEFT; LMPOP 1 l1 RIGHT; RPOPLPUSH l1 l2; LPUSHX l2 a; LREM l2 1 a; LTRIM l2 1 -1",
    "DEL z1; ZADD z1 0 a 0 b 0 c 0 d 0 e 1 f 2 g 3 h 4 i 5 j; BZPOPMAX z1 1; BZMPOP 1 1 z1 MAX; ZMPOP 1 z1 MAX; \
     ZREMRANGEBYSCORE z1 1 2; ZDIFFSTORE z2 2 z1 none; ZUNIONSTORE z2 2 z1 z2; BZPOPMIN z1 1; ZPOPMIN z1; \
     ZREMRANGEBYLEX z1 - [c; ZREMRANGEBYRANK z1 0 0",
    "DEL x1; XADD x1 1 a 1; XADD x1 2 a 2; XGROUP CREATE x1 g1 $; XGROUP CREATECONSUMER x1 g1 c1; \
     XGROUP SETID x1 g1 0; XSETID x1 2-5; XTRIM x1 MAXLEN 1",
    "DEL sketch1 s1 s2; PFADD sketch1 a; PFDEBUG TODENSE sketch1; MSETNX s1 1; EXPIRE s1 9; PERSIST s1; RENAMENX s1 s2; \
     MOVE s2 3; DEL h1; HSETEX h1 EX 9 FIELDS 1 f1 1; HPERSIST h1 FIELDS 1 f1",
    "DEL h1; HSET h1 f1 1 f2 2; HEXPIRE h1 9 FIELDS 1 f1; HPEXPIREAT h1 4000000000000 GT FIELDS 1 f1; \
     HEXPIREAT h1 4000000000 FIELDS 1 f2; HGETEX h1 PX 5 FIELDS 1 f2; HGETDEL h1 FIELDS 1 f1",
    "DEL set1 set2 z1; SADD set1 a b; SMOVE set1 set2 a; ZADD z1 1 a 2 b 3 c; ZREM z1 a; ZINTERSTORE z2 2 z1 set1; ZPOPMAX z1",
    "FUNCTION LOAD REPLACE LIBRARY; FUNCTION DELETE lib; FUNCTION LOAD LIBRARY",
    "FUNCTION FLUSH",
];

struct World {
    rng: Rng,
    /// One, or two in a cluster.
    shards: Vec<Shard>,
    /// Which shard serves each of the [`TAGS`].
    owners: [usize; 2],
    /// The one that the next commands use.
    tag: usize,
    moving: Option<Move>,
    dumps: Vec<Vec<u8>>,
    /// How often each command has changed something.
    writes: BTreeMap<String, usize>,
}

#[test]
fn every_copy_holds_the_same_whatever_has_run() {
    let chosen = std::env::var("PICKET_SEEDS").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("a range such as 100..200");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let workload = Workload::everything();
    let mut writes = BTreeMap::new();
    for seed in chosen.clone().unwrap_or(SEEDS) {
        println!("seed {seed}");
        let mut world = World::new(seed, writes);
        for script in workload.round(seed, SCRIPTS_A_SEED) {
            world.step(script.into_iter().map(|request| request.words).collect());
        }
        writes = world.finish();
    }

    let table = Fixture::new().engine.commands.clone();
    let writers = table.iter().filter(|listing| {
        let command = listing.resolved.command;
        command.flags.contains(Flags::WRITE) && !command.has_subcommands()
    });
    let missed: Vec<_> = writers.map(|listing| &listing.full_name).filter(|name| !writes.contains_key(*name)).collect();
    assert!(
        chosen.is_some() || missed.is_empty(),
        "these never changed anything; add them to the workload: {missed:?}"
    );
}

impl World {
    fn new(seed: u64, writes: BTreeMap<String, usize>) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let is_cluster = seed % 24 >= 12;
        let shards = match is_cluster {
            true => vec![Shard::new(Layout::Slots, &mut rng), Shard::new(Layout::Slots, &mut rng)],
            false => vec![Shard::new(Layout::Databases(16), &mut rng)],
        };
        let mut world = Self { rng, shards, owners: [0, 0], tag: 0, moving: None, dumps: Vec::new(), writes };
        if is_cluster {
            world.shards[0].serve(&TAGS);
            world.shards[1].serve(&[]);
        }
        world
    }

    fn is_cluster(&self) -> bool {
        self.shards.len() > 1
    }

    fn shard(&mut self) -> &mut Shard {
        &mut self.shards[self.owners[self.tag]]
    }

    fn pass_time(&mut self, millis: u64) {
        self.shards.iter_mut().for_each(|shard| shard.primary.now += millis);
    }

    fn step(&mut self, script: Vec<Words>) {
        self.tag = usize::from(self.is_cluster() && self.rng.u8(..4) == 0);
        self.disturb();
        let keys: Vec<_> = script.iter().flat_map(|words| self.keys_of(words)).collect();
        if self.rng.u8(..10) == 0
            && let Some(key) = self.rng.choice(&keys)
        {
            self.doom(key);
        }
        match (&script[..], self.rng.u8(..12)) {
            ([words], 0) => self.run_twice_in_lua(words),
            _ => script.into_iter().for_each(|words| _ = self.send("a", words)),
        }
        if self.rng.u8(..12) == 0
            && let Some(key) = self.rng.choice(&keys)
        {
            self.dump_and_restore(key);
        }
        if self.rng.u8(..4) == 0 {
            self.shards.iter_mut().for_each(Shard::replicate);
        }
    }

    /// Now and then, one of the things that happen to a node between commands.
    fn disturb(&mut self) {
        let mut rng = self.rng.fork();
        match rng.u8(..200) {
            0..20 => self.pass_time(rng.u64(..20)),
            20 => self.shards.iter_mut().for_each(|shard| shard.primary.now -= 10),
            21..25 => _ = self.shard().primary.batch(|engine| engine.reclaimer().expire_some(100)),
            25..27 => _ = self.shard().primary.batch(|engine| engine.keyspace.evict_one()),
            27..43 => {
                let wait = self.tagged(words(rng.choice(WAITS).unwrap()));
                let client = rng.usize(..4).to_string();
                self.shard().primary.send(&client, &wait);
                self.shard().replica.send(&client, &wait);
            }
            43 => {
                let Some(Value::Bulk(payload)) = self.send("a", words("FUNCTION DUMP")) else { return };
                self.send("a", [words("FUNCTION RESTORE"), vec![payload, b"FLUSH".to_vec()]].concat());
            }
            44..47 => self.sort_over_expired_fields(),
            47 => {
                self.send("p", words("CLIENT PAUSE 5 WRITE"));
                self.pass_time(3);
                self.send_lines("HGETALL h1; PFCOUNT sketch1; SORT_RO l1 BY nosort GET h*->f1");
                self.pass_time(3);
            }
            48 => self.shard().fail_over(),
            49..53 => self.shard().go_on_with_snapshot(),
            53..56 => self.shard().assert_same(),
            56..62 if self.is_cluster() => self.go_on_with_move(),
            62..69 => self.send_lines(&rng.choice(EXTRAS).unwrap().replace("LIBRARY", LIBRARY)),
            69 => self.receive_a_value_in_pieces(),
            70..75 => {
                self.send_lines("DEL h1; SET s1 1");
                self.doom(b"h1");
                self.send_lines(rng.choice(LOOKING_TWICE).unwrap());
            }
            _ => {}
        }
    }

    /// Has the key, or hundreds of its fields, expire unnoticed before the next command.
    fn doom(&mut self, key: &[u8]) {
        let on_key = |command: &str, rest: &str| [words(command), vec![key.to_vec()], words(rest)].concat();
        if self.rng.bool() {
            self.send("a", on_key("PEXPIRE", "1"));
        } else {
            if self.rng.bool() {
                self.send("a", on_key("DEL", ""));
            }
            let count = self.rng.usize(PARTS_AT_ONCE - 2..3 * PARTS_AT_ONCE);
            let crowd: String = (0..count).map(|number| format!(" crowd{number} 1")).collect();
            self.send("a", on_key("HSETEX", &format!("PX 1 FIELDS {count}{crowd}")));
            // Those that commands name go last.
            self.send("a", on_key("HSETEX", "PX 2 FIELDS 4 f 9 f1 1 f2 x f3 3"));
            if self.rng.bool() {
                self.send("a", on_key("HSET", "stays 1"));
            }
            if let Some(Value::Bulk(dump)) = self.send("a", on_key("DUMP", "")) {
                self.dumps.push(dump);
            }
        }
        self.pass_time(3);
    }

    fn sort_over_expired_fields(&mut self) {
        self.send_lines("DEL sort-list; RPUSH sort-list 1 2 1; HSET fields2 f 5");
        self.doom(b"fields1");
        let tag = if self.is_cluster() { TAGS[self.tag] } else { "" };
        let option = self.rng.choice(["BY", "ALPHA BY", "GET"]).unwrap();
        let destination = self.rng.choice(["l1", "fields1"]).unwrap();
        self.send_lines(&format!("SORT sort-list {option} {tag}fields*->f STORE {destination}"));
    }

    fn dump_and_restore(&mut self, key: &[u8]) {
        if let Some(Value::Bulk(dump)) = self.send("a", vec![b"DUMP".to_vec(), key.to_vec()]) {
            self.dumps.push(dump);
        }
        let Some(dump) = self.rng.choice(&self.dumps).cloned() else { return };
        let ttl = self.rng.choice(["0", "0", "5"]).unwrap();
        let options =
            self.rng.choice(["", "REPLACE", "REPLACE IDLETIME 5", "REPLACE FREQ 5", "REPLACE ABSTTL"]).unwrap();
        let request = match self.rng.choice(["RESTORE", "RESTORE-ASKING", "PICKET.ASSEMBLE"]).unwrap() {
            command @ "PICKET.ASSEMBLE" => {
                self.send_lines("DEL pieces");
                self.send("a", [words("RPUSH pieces"), vec![dump]].concat());
                vec![command.into(), key.to_vec(), "pieces".into(), ttl.into()]
            }
            command => vec![command.into(), key.to_vec(), ttl.into(), dump],
        };
        self.send("a", [request, words(options)].concat());
    }

    fn run_twice_in_lua(&mut self, call: &Words) {
        let script = words("EVAL 'redis.pcall(unpack(ARGV)) return redis.pcall(unpack(ARGV))' 1 declared");
        let call = self.tagged(call.clone());
        self.send("a", [script, call].concat());
    }

    /// Starts to move a slot, or sends the changes to it and hands it over.
    fn go_on_with_move(&mut self) {
        let tag =
            self.moving.as_ref().map_or(self.tag, |moving| TAGS.iter().position(|&tag| tag == moving.tag).unwrap());
        let from = self.owners[tag];
        let [source, target] = self.shards.get_disjoint_mut([from, 1 - from]).unwrap();
        let Some(moving) = self.moving.take() else {
            self.moving = Some(Move::begin(TAGS[tag], source, target));
            return;
        };
        moving.catch_up(source, target);
        self.owners[tag] = 1 - from;
        for (index, shard) in self.shards.iter_mut().enumerate() {
            let served = TAGS.iter().zip(self.owners).filter(|(_, owner)| *owner == index);
            shard.serve(&served.map(|(tag, _)| *tag).collect::<Vec<_>>());
        }
        // The source's other keys expire meanwhile, under the clients that wait for them.
        self.pass_time(30);
        self.shards[from].drop_slot(moving.tag);
        *self.writes.entry("picket.dropslots".to_owned()).or_default() += 1;
    }

    fn receive_a_value_in_pieces(&mut self) {
        let piece = |offset: &str, bytes: &[u8]| {
            let mut payload = Vec::new();
            picket_rdb::write::payload(&mut payload, &picket_rdb::Value::String(bytes));
            [words(&format!("PICKET.PIECE s1 {offset} 8")), vec![payload]].concat()
        };
        for request in [words("DEL s1"), piece("0", b"half"), piece("4", b"rest")] {
            *self.writes.entry(String::from_utf8_lossy(&request[0]).to_lowercase()).or_default() += 1;
            let command = OwnedArgs::new(self.tagged(request));
            let shard = self.shard();
            shard.adopt(shard.primary.now, command.args().encoded());
        }
    }

    fn send_lines(&mut self, lines: &str) {
        lines.split(';').for_each(|line| _ = self.send("a", words(line)));
    }

    /// Returns the last reply, if there is one.
    fn send(&mut self, client: &str, words: Words) -> Option<Value> {
        let words = self.tagged(words);
        let primary = &mut self.shard().primary;
        let records = primary.log.len();
        let (mut replies, next) = primary.send(client, &words);
        let table = primary.engine.commands.clone();
        if primary.log.len() > records
            && let Some(resolved) = table.resolve(OwnedArgs::new(&words).args())
        {
            let name = table.full_name(resolved.id);
            let is_expiry = |line: &str| ["DEL ", "HDEL ", "SELECT "].iter().any(|start| line.starts_with(start));
            if ["del", "hdel"].contains(&name) || !primary.last_logged().lines().all(is_expiry) {
                *self.writes.entry(name.to_owned()).or_default() += 1;
            }
        }
        if let Next::Blocked(_) = next {
            self.pass_time(2);
        }
        replies.pop()
    }

    fn key_positions(&self, words: &Words) -> Vec<usize> {
        let request = OwnedArgs::new(words);
        let resolved = self.shards[0].primary.engine.commands.resolve(request.args());
        let resolved = resolved.filter(|resolved| resolved.command.accepts(words.len()));
        resolved.map_or(Vec::new(), |resolved| resolved.command.keys.positions(request.args()).collect())
    }

    fn keys_of(&self, words: &Words) -> Words {
        self.key_positions(words).into_iter().map(|position| words[position].clone()).collect()
    }

    fn tagged(&self, mut words: Words) -> Words {
        if self.is_cluster() {
            for position in self.key_positions(&words) {
                words[position].splice(..0, TAGS[self.tag].bytes());
            }
        }
        words
    }

    fn finish(mut self) -> BTreeMap<String, usize> {
        if self.moving.is_some() {
            self.go_on_with_move();
        }
        self.shards.iter_mut().for_each(Shard::finish);
        self.writes
    }
}

fn words(line: &str) -> Words {
    split_words(line.as_bytes()).unwrap()
}
