//! Takes a snapshot out of the engine, a slice under the lock and the writing of it outside.
//!
//! The consumer may block for as long as it likes. No client waits for it, since the [`Encoders`] never do.

use std::io::{self, Write};

use parking_lot::MutexGuard;
use picket_engine::Engine;
use picket_engine::keyspace::Piece;
use picket_protocol::slot::SlotSet;
use picket_rdb::{Checksum, Version, write};

use super::encoders::{Encoders, Job, whole_records};
use super::queue::Chunk;
use crate::node::Node;

/// How much is encoded in one hold of the engine's lock: a fraction of a millisecond's work.
pub(super) const SLICE: usize = 64 << 10;
/// Heavy values up to this size are encoded by the walker, which is quicker than handing them to another thread.
const ENCODED_IN_PASSING: usize = 1 << 20;

/// In which a snapshot of all data states the log's offset at its instant, for a salvage that has no manifest.
pub const LOG_OFFSET_FIELD: &str = "picket-log-offset";

/// A snapshot that is under way. Dropping it gives it up.
pub struct Snapshot<'a> {
    node: &'a Node,
    /// The function libraries, as RDB records.
    libraries: Vec<u8>,
    /// Gone once the engine has ended the snapshot.
    encoders: Option<Encoders>,
    _turn: MutexGuard<'a, ()>,
}

/// Writes all data as an RDB file. `at_cut` runs under the engine's lock, at the instant that the file shows.
pub fn write(node: &Node, at_cut: impl FnOnce(), sink: &mut impl Write) -> io::Result<()> {
    let mut facts = Vec::new();
    let snapshot = Snapshot::begin(node, None, || {
        write::aux(&mut facts, LOG_OFFSET_FIELD, node.log.end().to_string().as_bytes());
        at_cut();
    });
    write_file(snapshot, &facts, sink)
}

/// Writes the keys of `slots`, hidden or not, as an RDB file. It has no function libraries.
pub fn write_slots(node: &Node, slots: &SlotSet, sink: &mut impl Write) -> io::Result<()> {
    let mut snapshot = Snapshot::begin(node, Some(slots), || ());
    snapshot.libraries.clear();
    write_file(snapshot, &[], sink)
}

fn write_file(snapshot: Snapshot, facts: &[u8], sink: &mut impl Write) -> io::Result<()> {
    let (mut frame, mut checksum) = (Vec::new(), Checksum::default());
    let mut emit = |bytes: &[u8]| {
        checksum.update(bytes);
        sink.write_all(bytes)
    };
    write::header(&mut frame, Version::REDIS_7_4);
    emit(&frame)?;
    emit(facts)?;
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
        let mut libraries = Vec::new();
        let mut snapshot = Self::take_up(node, node.snapshots.turn.lock(), |engine| {
            engine.db.begin_snapshot(slots).expect("snapshots take turns");
            engine.library_sources().for_each(|source| write::function_library(&mut libraries, source));
            at_cut(engine);
        });
        snapshot.libraries = libraries;
        snapshot
    }

    /// Takes up one that the engine began while `turn` was held. It has the keys only.
    pub(super) fn begun(node: &'a Node, turn: MutexGuard<'a, ()>) -> Self {
        Self::take_up(node, turn, |_| ())
    }

    fn take_up(node: &'a Node, turn: MutexGuard<'a, ()>, begin: impl FnOnce(&mut Engine)) -> Self {
        let encoders = Encoders::start(&node.snapshots.node.upgrade().expect("a node outlives its snapshots"));
        node.with_engine(|engine| {
            begin(engine);
            engine.db.watch_snapshot(encoders.waker());
        });
        Self { node, libraries: Vec::new(), encoders: Some(encoders), _turn: turn }
    }

    /// Hands out every record, cut into pieces of bounded size. Returns the oldest version that holds them.
    pub(super) fn records(mut self, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Version> {
        emit(&self.libraries)?;
        let version = self.walk(|chunk| emit(&chunk.bytes))?;
        Ok(if self.libraries.is_empty() { version } else { version.max(Version::REDIS_7_0) })
    }

    /// Hands out the keys in runs of whole records, each with its number of keys, for [`Entries`](super::Entries).
    pub fn entries(mut self, mut emit: impl FnMut(&[u8], u64) -> io::Result<()>) -> io::Result<()> {
        let mut run = Vec::new();
        let walked = self.walk(|Chunk { bytes, keys }| {
            if run.is_empty() {
                run = bytes;
            } else {
                run.extend_from_slice(&bytes);
            }
            match keys {
                Some(keys) => emit(&std::mem::take(&mut run), keys),
                None => Ok(()),
            }
        });
        walked.map(drop)
    }

    /// The walk goes on only when all before it has been taken, so a slow consumer costs no memory by itself.
    fn walk(&mut self, mut take: impl FnMut(Chunk) -> io::Result<()>) -> io::Result<Version> {
        let encoders = self.encoders.as_ref().expect("a snapshot is walked once");
        let mut has_more = true;
        while has_more {
            has_more = self.advance(encoders);
            while let Some(chunk) = encoders.queue().pop()? {
                take(chunk)?;
            }
        }
        self.encoders = None;
        Ok(self.node.with_engine(|engine| engine.db.end_snapshot()))
    }

    /// Has one more slice queued, and says whether there is more to come. It never waits for the queue.
    fn advance(&self, encoders: &Encoders) -> bool {
        let queue = encoders.queue();
        let mut own_jobs = Vec::new();
        let has_more = self.node.with_engine(|engine| {
            let mut pieces = Vec::new();
            let has_more = engine.db.advance_snapshot(SLICE, &mut pieces);
            engine.wake_held();
            let mut allowance = ENCODED_IN_PASSING;
            for piece in pieces {
                let work = match &piece {
                    Piece::Records { .. } => 0,
                    Piece::Heavy { entry, .. } => entry.memory(),
                };
                if work <= allowance {
                    allowance -= work;
                    own_jobs.push(Job { piece, place: queue.begin_run() });
                } else {
                    encoders.assign(piece);
                }
            }
            has_more
        });
        for Job { piece, mut place } in own_jobs {
            let may_have_writers_waiting = matches!(piece, Piece::Heavy { .. });
            let (bytes, keys) = whole_records(piece);
            queue.push(&mut place, Chunk { bytes, keys: Some(keys) });
            if may_have_writers_waiting {
                self.node.with_engine(Engine::wake_held);
            }
        }
        self.node.give_way();
        has_more
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        let Some(encoders) = self.encoders.take() else { return };
        self.node.with_engine(|engine| engine.db.abandon_snapshot());
        drop(encoders);
        self.node.with_engine(Engine::wake_held);
        while self.node.with_engine(|engine| engine.db.advance_snapshot(SLICE, &mut Vec::new())) {
            self.node.give_way();
        }
        self.node.with_engine(|engine| engine.db.end_snapshot());
    }
}
