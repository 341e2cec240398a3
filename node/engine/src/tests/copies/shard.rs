//! A primary and its replica as bare engines, and what nodes would do between them.

use fastrand::Rng;
use picket_commands::Millis;
use picket_commands::routes::{Route, Routes};
use picket_protocol::resp::{Args, Limits, Parser, encode_command};
use picket_protocol::slot::{SlotSet, key_slot};

use crate::journal::Journal;
use crate::settings::{EvictionPolicy, Packing};
use crate::store::keyspace::{Entry, Layout, Slice};
use crate::testing::Fixture;
use crate::{Engine, Role};

/// Makes a value large after a few commands.
const TIGHT: Packing = Packing {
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

/// The two differ in every setting that a command could depend on.
pub struct Shard {
    pub primary: Fixture,
    pub replica: Fixture,
    /// A snapshot that the primary is taking: how many records came before it, and its slices so far.
    snapshot: Option<(usize, Vec<Slice>)>,
}

impl Shard {
    pub fn new(layout: Layout, rng: &mut Rng) -> Self {
        let mut primary = Fixture::with_layout(layout);
        let mut replica = Fixture::with_layout(layout);
        primary.configure(|settings| {
            settings.maxmemory_policy = EvictionPolicy::AllKeysLru;
            settings.proto_max_bulk_len = 128 << 10;
        });
        replica.configure(|settings| {
            settings.maxmemory_policy = EvictionPolicy::VolatileLfu;
            settings.proto_max_bulk_len = 4 << 10;
            settings.packing = TIGHT;
        });
        primary.engine.keyspace.rng = rng.fork();
        replica.engine.keyspace.rng = rng.fork();
        let mut shard = Self { primary, replica, snapshot: None };
        shard.replica.batch(|engine| engine.set_role(Role::Replica));
        if rng.bool() {
            shard.fail_over();
        }
        shard
    }

    pub fn serve(&mut self, tags: &[&str]) {
        let mut routes = Routes::default();
        routes.set(&SlotSet::all(), Route::Moved("elsewhere:1".into()));
        tags.iter().for_each(|tag| routes.set(&slot_of(tag), Route::Serve));
        for node in [&mut self.primary, &mut self.replica] {
            node.batch(|engine| engine.set_routes(routes.clone()));
        }
    }

    pub fn replicate(&mut self) {
        let done = self.replica.log.len();
        let records = &self.primary.log[done..];
        self.replica.now = self.primary.now + 25;
        self.replica.batch(|engine| replay(engine, records));
        assert_eq!(self.replica.log.len(), done, "a replica has made a change of its own");
        self.replica.log.extend_from_slice(records);
    }

    pub fn assert_same(&mut self) {
        self.replicate();
        let [primary, replica] = [&self.primary.engine, &self.replica.engine];
        assert_eq!(primary.keyspace.digest(), replica.keyspace.digest(), "the replica differs");
        assert!(primary.scripts.library_sources().eq(replica.scripts.library_sources()));
    }

    pub fn fail_over(&mut self) {
        self.finish();
        self.primary.batch(|engine| engine.set_role(Role::Replica));
        // Those who were told to go have gone.
        self.primary.disconnect_all();
        self.replica.now = self.primary.now;
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.primary.batch(|engine| engine.set_role(Role::Primary));
    }

    /// Starts a snapshot, or ends it and restarts a node from it and the records since.
    pub fn go_on_with_snapshot(&mut self) {
        let db = &mut self.primary.engine.keyspace;
        let Some((records_before, mut slices)) = self.snapshot.take() else {
            let mut slices = Vec::new();
            db.begin_snapshot(None).unwrap();
            db.advance_snapshot(64, &mut slices);
            self.snapshot = Some((self.primary.log.len(), slices));
            return;
        };
        while db.advance_snapshot(1 << 16, &mut slices) {}
        let mut restarted = self.primary.restore(slices);
        self.primary.engine.keyspace.end_snapshot();
        // A node's snapshot holds the libraries too.
        restarted.replay(0, &self.libraries_after(records_before)).unwrap();
        replay(&mut restarted, &self.primary.log[records_before..]);
        if !restarted.keyspace.is_cluster() {
            assert_eq!(restarted.keyspace.digest(), self.primary.engine.keyspace.digest(), "a restart differs");
        }
        for tag in super::TAGS.iter().filter(|_| restarted.keyspace.is_cluster()) {
            assert_eq!(digests(&restarted, tag), digests(&self.primary.engine, tag), "a restart differs");
        }
    }

    /// A journal of the commands on libraries among the first `records`.
    fn libraries_after(&self, records: usize) -> Vec<u8> {
        let mut commands = Vec::new();
        for (_, body) in &self.primary.log[..records] {
            for_each_command(body, |command| {
                if command[0].eq_ignore_ascii_case(b"FUNCTION") {
                    commands.extend_from_slice(command.encoded());
                }
            });
        }
        Journal::new(&commands).encode()
    }

    /// A restart from the whole log is compared when the benches are dropped.
    pub fn finish(&mut self) {
        if self.snapshot.is_some() {
            self.go_on_with_snapshot();
        }
        self.assert_same();
    }

    pub fn drop_slot(&mut self, tag: &str) {
        self.adopt(self.primary.now, &dropping(tag));
    }

    pub fn adopt(&mut self, time: Millis, commands: &[u8]) {
        self.primary.adopt(time, &Journal::new(commands).encode()).unwrap();
    }
}

/// A slot on its way from one shard to another.
pub struct Move {
    pub tag: &'static str,
    /// How many of the source's records the target has what it needs of.
    records_before: usize,
}

impl Move {
    pub fn begin(tag: &'static str, source: &Shard, target: &mut Shard) -> Self {
        let mut commands = dropping(tag);
        for entry in source.primary.engine.keyspace.entries_in_slot(key_slot(tag.as_bytes())) {
            let deadline = entry.deadline().unwrap_or(0).to_string();
            encode_command(&mut commands, [b"RESTORE", entry.key(), deadline.as_bytes(), &entry.dump(), b"ABSTTL"]);
        }
        target.adopt(source.primary.now, &commands);
        Self { tag, records_before: source.primary.log.len() }
    }

    pub fn catch_up(&self, source: &Shard, target: &mut Shard) {
        let table = &source.primary.engine.commands;
        for (time, body) in &source.primary.log[self.records_before..] {
            let mut picked = Vec::new();
            for_each_command(body, |request| {
                let command = table.resolve(request).unwrap().command;
                match command.keys.first(request) {
                    Some(key) if key.starts_with(self.tag.as_bytes()) => picked.extend_from_slice(request.encoded()),
                    None if ["flushall", "flushdb"].contains(&command.name) => picked.extend(dropping(self.tag)),
                    _ => {}
                }
            });
            target.adopt(*time, &picked);
        }
        let [source, target] = [source, target].map(|shard| digests(&shard.primary.engine, self.tag));
        assert_eq!(source, target, "the slot has changed on its way");
    }
}

fn replay(engine: &mut Engine, records: &[(Millis, Vec<u8>)]) {
    for (time, body) in records {
        if let Err(error) = engine.replay(*time, body) {
            panic!("{error}: {}", body.escape_ascii());
        }
    }
}

fn for_each_command(body: &[u8], visit: impl FnMut(Args)) {
    let commands = Journal::parse(body).unwrap().commands;
    let mut parser = Parser::default();
    parser.parse(commands, Limits::NONE, usize::MAX).unwrap();
    parser.requests(commands).iter().for_each(visit);
}

fn slot_of(tag: &str) -> SlotSet {
    std::iter::once(key_slot(tag.as_bytes())).collect()
}

fn dropping(tag: &str) -> Vec<u8> {
    let mut command = Vec::new();
    encode_command(&mut command, ["PICKET.DROPSLOTS", &slot_of(tag).to_string()]);
    command
}

fn digests(engine: &Engine, tag: &str) -> Vec<u64> {
    let mut digests: Vec<_> = engine.keyspace.entries_in_slot(key_slot(tag.as_bytes())).map(Entry::digest).collect();
    digests.sort_unstable();
    digests
}
