//! Puts the contents of an RDB file into the engine: decoded outside its lock, inserted in short holds.

use std::io::{self, BufRead};

use picket_engine::Engine;
use picket_engine::InvalidValue;
use picket_engine::clients::sessions;
use picket_engine::keyspace::Entry;
use picket_engine::settings::Packing;
use picket_protocol::resp::encode_command;
use picket_protocol::slot::CLUSTER_DATABASES;
use picket_rdb::{DatabaseSize, Key, Piece, Reader, Record};

use super::Snapshots;
use super::capture::SLICE;
use crate::shard::LocalShard;

/// Few enough for their memory to be in the processor's cache still when they are inserted.
const KEYS_PER_HOLD: usize = 1024;
/// A declared number of keys is believed once this share of them has come. So a wrong one wastes little memory.
const PROOF_DIVISOR: u64 = 64;
/// A value is read in pieces of this many bytes, so that a huge one is never in memory twice.
pub const PIECE_LEN: usize = 2 << 20;

/// Adds a file's keys and function libraries, unlogged, and returns the number of keys.
///
/// Keys that have expired are kept, since a log that follows may still touch them. It reads nothing past the file.
pub fn load(shard: &LocalShard, source: impl BufRead) -> io::Result<u64> {
    load_noting_facts(shard, source, |_, _| ())
}

/// The same, and shows `note` the name and value of each fact that the file states about itself.
pub fn load_noting_facts(
    shard: &LocalShard,
    source: impl BufRead,
    mut note: impl FnMut(&[u8], &[u8]),
) -> io::Result<u64> {
    let mut reader = Reader::new(source)?.in_pieces(PIECE_LEN);
    let mut entries = Entries::new(shard);
    let mut keys = 0;
    while let Some(record) = reader.next_record()? {
        match &record {
            Record::Key(_) => keys += 1,
            Record::Piece(piece) => keys += u64::from(piece.is_first),
            Record::Aux { name, value } => note(name, value),
            Record::FunctionLibrary(_) | Record::Skipped(_) => {}
        }
        entries.take_in(shard, record)?;
        if let Some(size) = reader.take_declared_size() {
            entries.expected = Some(size);
        }
    }
    shard.with_engine(|engine| entries.insert(engine));
    Ok(keys)
}

/// Replaces each key by what a snapshot would bring back, in one hold of the lock.
pub fn reload(snapshots: &Snapshots) -> io::Result<()> {
    let _turn = snapshots.take_turn();
    snapshots.shard.with_engine(|engine| {
        let mut slices = Vec::new();
        engine.keyspace.begin_snapshot(None).expect("snapshots take turns");
        while engine.keyspace.advance_snapshot(SLICE, &mut slices) {}
        engine.keyspace.end_snapshot();
        let records: Vec<u8> = slices.into_iter().flat_map(|slice| slice.bytes).collect();
        Entries::decode(&snapshots.shard, &records).map(|mut entries| entries.insert(engine))
    })
}

fn load_library(engine: &mut Engine, code: &[u8]) -> io::Result<()> {
    let mut journal = Vec::new();
    encode_command(&mut journal, [b"FUNCTION", &b"LOAD"[..], b"REPLACE", code]);
    let loaded = engine.replay(engine.keyspace.now(), &journal);
    loaded.map_err(|error| invalid(format!("a function library does not load: {error}")))
}

/// Keys that are ready to go into the engine, each with its database.
pub struct Entries {
    list: Vec<(usize, Entry)>,
    /// The keys wait until there are enough of them to reserve room for this.
    expected: Option<DatabaseSize>,
    databases: usize,
    packing: Packing,
}

impl Entries {
    pub fn new(shard: &LocalShard) -> Self {
        let settings = shard.config.get();
        let databases = if settings.cluster_enabled { CLUSTER_DATABASES } else { settings.databases };
        Self { list: Vec::new(), expected: None, databases, packing: settings.for_engine().packing }
    }

    /// Reads what [`Snapshot::runs`](super::Snapshot::runs) handed out whole. It needs no lock.
    pub fn decode(shard: &LocalShard, records: &[u8]) -> io::Result<Self> {
        let mut reader = picket_rdb::read_fragment(records)?;
        let mut entries = Self::new(shard);
        while let Some(record) = reader.next_record()? {
            if let Record::Key(key) = record {
                entries.push(key)?;
            }
        }
        Ok(entries)
    }

    /// Takes a file's next record. Keys go into the engine once there are enough of them.
    #[inline]
    pub fn take_in(&mut self, shard: &LocalShard, record: Record<'_>) -> io::Result<()> {
        match record {
            Record::Key(key) => {
                self.push(key)?;
                let proof = self.expected.map_or(0, |size| size.keys / PROOF_DIVISOR);
                if self.list.len() >= KEYS_PER_HOLD.max(proof as usize) {
                    shard.with_engine(|engine| {
                        if let Some(DatabaseSize { db, keys }) = self.expected.take() {
                            engine.keyspace.reserve(db as usize, keys as usize);
                        }
                        self.insert(engine);
                    });
                }
            }
            Record::Piece(piece) => self.add_piece(piece)?,
            Record::FunctionLibrary(code) => shard.with_engine(|engine| load_library(engine, &code))?,
            Record::Skipped(what) => tracing::warn!("the snapshot holds {what}, which is left out"),
            Record::Aux { name, value } if *name == *sessions::SNAPSHOT_FIELD.as_bytes() => {
                let loaded = shard.with_engine(|engine| engine.replay(engine.keyspace.now(), &value));
                loaded.map_err(|error| invalid(format!("the gateways' sessions do not load: {error}")))?;
            }
            Record::Aux { .. } => {}
        }
        Ok(())
    }

    /// How many have not gone into the engine yet.
    pub fn waiting(&self) -> usize {
        self.list.len()
    }

    /// Forgets the keys that came after so many were [waiting](Self::waiting), such as one that lacks pieces.
    pub fn truncate(&mut self, waiting: usize) {
        self.list.truncate(waiting);
    }

    /// Moves them into the engine, unlogged.
    pub fn insert(&mut self, engine: &mut Engine) {
        let mut list = self.list.drain(..).peekable();
        while let Some(&(db, _)) = list.peek() {
            engine.keyspace.load(db, std::iter::from_fn(|| list.next_if(|next| next.0 == db)).map(|(_, entry)| entry));
        }
    }

    #[inline]
    fn push(&mut self, Key { db, name, deadline, value }: Key<'_>) -> io::Result<()> {
        let entry = Entry::load(name, value, deadline, &self.packing);
        self.list.push((self.database(db, name)?, entry.map_err(|error| damaged(name, error))?));
        Ok(())
    }

    /// Its entry stays the last of the list until another key comes.
    fn add_piece(&mut self, Piece { key, is_first, extent }: Piece<'_>) -> io::Result<()> {
        let name = key.name;
        let added = if is_first {
            let db = self.database(key.db, name)?;
            Entry::load_first_piece(key, extent, &self.packing).map(|entry| self.list.push((db, entry)))
        } else {
            let (_, entry) = self.list.last_mut().expect("the first piece was taken in");
            entry.add_piece(key.value, extent, &self.packing)
        };
        added.map_err(|error| damaged(name, error))
    }

    #[inline]
    fn database(&self, db: u64, key: &[u8]) -> io::Result<usize> {
        if db >= self.databases as u64 {
            let key = key.escape_ascii();
            let databases = self.databases;
            return Err(invalid(format!("the key \"{key}\" is in database {db}, and this node has only {databases}")));
        }
        Ok(db as usize)
    }
}

fn damaged(key: &[u8], error: InvalidValue) -> io::Error {
    invalid(format!("the key \"{}\" is damaged: {error}", key.escape_ascii()))
}

fn invalid(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
