//! Takes a snapshot out of the engine, a slice under the lock and the writing of it outside.

use std::io::{self, Write};

use parking_lot::MutexGuard;
use picket_engine::Engine;
use picket_engine::keyspace::{Entry, Piece};
use picket_engine::types::Output;
use picket_protocol::slot::SlotSet;
use picket_rdb::{Checksum, Version, write};

use crate::node::Node;

/// How much is encoded in one hold of the engine's lock: a fraction of a millisecond's work.
pub(super) const SLICE: usize = 64 << 10;

/// A snapshot that is under way. Dropping it gives it up.
pub struct Snapshot<'a> {
    node: &'a Node,
    /// The function libraries, as RDB records.
    libraries: Vec<u8>,
    /// Set once the engine has ended the snapshot.
    version: Option<Version>,
    _turn: MutexGuard<'a, ()>,
}

/// Writes all data as an RDB file. `at_cut` runs under the engine's lock, at the instant that the file shows.
pub fn write(node: &Node, at_cut: impl FnOnce(), sink: &mut impl Write) -> io::Result<()> {
    let (mut frame, mut checksum) = (Vec::new(), Checksum::default());
    let snapshot = Snapshot::begin(node, None, at_cut);
    let mut emit = |bytes: &[u8]| {
        checksum.update(bytes);
        sink.write_all(bytes)
    };
    write::header(&mut frame, Version::REDIS_7_4);
    emit(&frame)?;
    snapshot.records(emit)?;
    frame.clear();
    write::end(&mut frame, checksum);
    sink.write_all(&frame)
}

impl<'a> Snapshot<'a> {
    /// Waits for the snapshot before it to end. `at_cut` runs under the engine's lock.
    pub fn begin(node: &'a Node, slots: Option<&SlotSet>, at_cut: impl FnOnce()) -> Self {
        Self::begin_with(node, slots, |_| at_cut())
    }

    pub(super) fn begin_with(node: &'a Node, slots: Option<&SlotSet>, at_cut: impl FnOnce(&mut Engine)) -> Self {
        let (turn, mut libraries) = (node.snapshots.turn.lock(), Vec::new());
        node.with_engine(|engine| {
            engine.db.begin_snapshot(slots).expect("snapshots take turns");
            engine.library_sources().for_each(|source| write::function_library(&mut libraries, source));
            at_cut(engine);
        });
        Self { node, libraries, version: None, _turn: turn }
    }

    /// Takes up one that the engine began while `turn` was held. It has the keys only.
    pub(super) fn begun(node: &'a Node, turn: MutexGuard<'a, ()>) -> Self {
        Self { node, libraries: Vec::new(), version: None, _turn: turn }
    }

    /// Hands out every record, cut into pieces of bounded size. Returns the oldest version that holds them.
    pub(super) fn records(mut self, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Version> {
        emit(&self.libraries)?;
        let version = self.walk(|piece| match piece {
            Piece::Records { bytes, .. } => emit(&bytes),
            Piece::Heavy { db, entry } => {
                let (mut rest, mut outcome) = (Vec::new(), Ok(()));
                let mut drain = |bytes: &[u8]| {
                    if outcome.is_ok() {
                        outcome = emit(bytes);
                    }
                };
                encode(db, entry, Output::draining(&mut rest, &mut drain));
                outcome.and_then(|()| emit(&rest))
            }
        })?;
        Ok(if self.libraries.is_empty() { version } else { version.max(Version::REDIS_7_0) })
    }

    /// Hands out the keys in runs of whole records, each with its number of keys, for [`Entries`](super::Entries).
    pub fn entries(mut self, mut emit: impl FnMut(&[u8], u64) -> io::Result<()>) -> io::Result<()> {
        let walked = self.walk(|piece| {
            let (records, keys) = whole_records(piece);
            emit(&records, keys)
        });
        walked.map(drop)
    }

    fn walk(&mut self, mut take: impl FnMut(Piece) -> io::Result<()>) -> io::Result<Version> {
        let (mut pieces, mut has_more) = (Vec::new(), true);
        while has_more {
            has_more = self.node.with_engine(|engine| {
                engine.wake_held();
                engine.db.advance_snapshot(SLICE, &mut pieces)
            });
            self.node.give_way();
            for piece in pieces.drain(..) {
                let had_writers_waiting = matches!(piece, Piece::Heavy { .. });
                take(piece)?;
                if had_writers_waiting {
                    self.node.with_engine(Engine::wake_held);
                }
            }
        }
        let version = self.node.with_engine(|engine| engine.db.end_snapshot());
        Ok(*self.version.insert(version))
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        if self.version.is_none() {
            self.node.with_engine(|engine| engine.db.abandon_snapshot());
            self.walk(|_| Ok(())).expect("discarding cannot fail");
        }
    }
}

/// A piece as bytes, with its number of keys.
pub(super) fn whole_records(piece: Piece) -> (Vec<u8>, u64) {
    match piece {
        Piece::Records { bytes, keys } => (bytes, keys),
        Piece::Heavy { db, entry } => {
            let mut bytes = Vec::new();
            encode(db, entry, Output::new(&mut bytes));
            (bytes, 1)
        }
    }
}

fn encode(db: usize, entry: Entry, mut out: Output) {
    write::select_db(out.bytes, db);
    entry.save(&mut out);
}
