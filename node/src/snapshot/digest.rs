//! A digest of each slot, taken by a primary and its replicas at one and the same place in the log.
//!
//! Arming a node reserves its next snapshot. A mark then goes into the primary's log, and every armed node cuts its
//! snapshot where it meets that. The digests are made off the engine's lock.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::Duration;

use picket_engine::Engine;
use picket_engine::keyspace::KeyDigest;
use picket_protocol::slot::{Slot, key_slot, slot_of};
use picket_rdb::{Key, Piece, Record};

use super::{Run, Snapshot, Snapshots};
use crate::system::sync::{Condvar, Mutex};
use crate::system::thread;

/// No other snapshot can start while a node is armed.
const LONGEST_WAIT_FOR_MARK: Duration = Duration::from_secs(10);
/// The digest of a string depends on where it is cut, so this is the same on every node.
const PIECE_LEN: usize = 1 << 20;

/// The number of keys and the sum of their digests.
pub type Digests = BTreeMap<Slot, (usize, u64)>;

/// The latest comparison: its token and how far it has come.
#[derive(Default)]
pub struct Comparison {
    latest: Mutex<Option<(Vec<u8>, Stage)>>,
    marked: Condvar,
}

enum Stage {
    Queued,
    Armed,
    Digesting,
    Ended(io::Result<Digests>),
}

#[derive(Debug, thiserror::Error)]
pub enum DigestError {
    #[error("another comparison is running")]
    Busy,
    #[error("no such comparison")]
    Unknown,
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    #[error("{0}")]
    Failed(String),
}

/// Returns whether the node is armed yet. Until then it waits for its turn to take a snapshot.
pub fn arm(snapshots: &Arc<Snapshots>, token: &[u8]) -> Result<bool, DigestError> {
    let mut latest = snapshots.comparison.latest.lock();
    match &*latest {
        Some((known, stage)) if known == token => Ok(!matches!(stage, Stage::Queued)),
        None | Some((_, Stage::Ended(_))) => {
            let snapshots = snapshots.clone();
            let spawned = thread::Builder::new().name("digest".into()).spawn(move || take_part(&snapshots));
            spawned.map_err(DigestError::Thread)?;
            *latest = Some((token.to_vec(), Stage::Queued));
            Ok(false)
        }
        Some(_) => Err(DigestError::Busy),
    }
}

/// Cuts the snapshot here, if the node is armed with this token.
pub fn mark(snapshots: &Snapshots, engine: &mut Engine, token: &[u8]) {
    if let Some((known, stage @ Stage::Armed)) = &mut *snapshots.comparison.latest.lock()
        && known == token
    {
        engine.keyspace.begin_snapshot(None).expect("an armed node has the turn");
        *stage = Stage::Digesting;
        snapshots.comparison.marked.notify_one();
    }
}

/// `None` until the digests are ready.
pub fn result(snapshots: &Snapshots, token: &[u8]) -> Result<Option<Digests>, DigestError> {
    match snapshots.comparison.latest.lock().as_ref().filter(|(known, _)| known == token) {
        None => Err(DigestError::Unknown),
        Some((_, Stage::Ended(Err(error)))) => Err(DigestError::Failed(error.to_string())),
        Some((_, Stage::Ended(Ok(digests)))) => Ok(Some(digests.clone())),
        Some(_) => Ok(None),
    }
}

fn take_part(snapshots: &Snapshots) {
    let (turn, Comparison { latest, marked }) = (snapshots.take_turn(), &snapshots.comparison);
    let enter = |latest: &mut Option<(_, Stage)>, stage| latest.as_mut().expect("it was queued").1 = stage;
    let mut state = latest.lock();
    enter(&mut state, Stage::Armed);
    marked.wait_while_for(&mut state, |state| matches!(state, Some((_, Stage::Armed))), LONGEST_WAIT_FOR_MARK);
    if matches!(*state, Some((_, Stage::Armed))) {
        return enter(&mut state, Stage::Ended(Err(io::Error::other("the mark did not arrive in time"))));
    }
    drop(state);
    let digests = digest(Snapshot::begun(snapshots, turn), snapshots.shard.config.get().cluster_enabled);
    enter(&mut latest.lock(), Stage::Ended(digests));
}

fn digest(snapshot: Snapshot, is_cluster: bool) -> io::Result<Digests> {
    let slot = |key: &Key| if is_cluster { slot_of(key.db as usize, key.name) } else { key_slot(key.name) };
    let mut digests = Digests::new();
    snapshot.runs(|run| match run {
        Run::Whole { records, .. } => add_keys(&mut digests, records, slot),
        Run::Long(records) => add_keys(&mut digests, records, slot),
    })?;
    Ok(digests)
}

fn add_keys(digests: &mut Digests, records: impl BufRead, slot: impl Fn(&Key) -> Slot) -> io::Result<()> {
    let mut reader = picket_rdb::read_fragment(records)?.in_pieces(PIECE_LEN);
    let mut keys: Vec<(Slot, KeyDigest)> = Vec::new();
    while let Some(record) = reader.next_record()? {
        match record {
            Record::Key(key) | Record::Piece(Piece { key, is_first: true, .. }) => {
                keys.push((slot(&key), KeyDigest::new(key)));
            }
            Record::Piece(piece) => keys.last_mut().expect("a first piece came").1.add_piece(piece.key.value),
            _ => {}
        }
    }
    for (slot, digest) in keys {
        let (count, sum) = digests.entry(slot).or_default();
        *count += 1;
        *sum = sum.wrapping_add(digest.finish());
    }
    Ok(())
}
