//! `PICKET.DIGEST`: a digest of each slot, taken by a primary and its replicas at one and the same place in the log.
//!
//! `ARM token` reserves the node's next snapshot. `MARK token`, sent to the primary, goes into the log, and every armed
//! node cuts its snapshot where it meets that. `RESULT token` collects the digests, which are made off the engine's
//! lock. `ARM` and `RESULT` answer nil until they are ready.

use std::collections::BTreeMap;
use std::io::{self, BufRead};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Outcome};
use picket_engine::keyspace::KeyDigest;
use picket_protocol::slot::{Slot, key_slot};
use picket_rdb::{Piece, Record};

use super::{Run, Snapshot};
use crate::commands;
use crate::node::Node;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::container("picket.digest", STEPS, "Digests the data, to compare replicas with a primary.")],
};

const STEPS: &[Command] = &[
    Command::server("arm", 3, arm, "Prepares to digest the data as it will be at a mark.").admin(),
    Command::server("mark", 3, mark, "Writes the mark into the log.").admin().with(Flags::WRITE),
    Command::server("result", 3, result, "Returns `slot keys digest` for each slot that has keys.").admin(),
    Command::HELP,
];

/// No other snapshot can start while a node is armed.
const LONGEST_WAIT_FOR_MARK: Duration = Duration::from_secs(10);
/// The digest of a string depends on where it is cut, so this is the same on every node.
const PIECE_LEN: usize = 1 << 20;

/// The number of keys and the sum of their digests.
type Digests = BTreeMap<Slot, (usize, u64)>;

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

fn arm(call: &mut Call) -> Outcome {
    let (node, token) = (commands::node(call), &call.args[0]);
    let mut latest = node.snapshots.comparison.latest.lock();
    match &*latest {
        Some((known, Stage::Queued)) if known == token => call.reply.null(),
        Some((known, _)) if known == token => call.reply.ok(),
        None | Some((_, Stage::Ended(_))) => {
            let node = node.clone();
            let spawned = thread::Builder::new().name("digest".into()).spawn(move || take_part(&node));
            spawned.map_err(|error| format!("ERR cannot start a thread: {error}"))?;
            *latest = Some((token.to_vec(), Stage::Queued));
            call.reply.null();
        }
        Some(_) => return Err(Error::new("ERR another comparison is running")),
    }
    Ok(())
}

/// It cannot fail, since it is also replayed by nodes that are not armed.
fn mark(call: &mut Call) -> Outcome {
    let comparison = &commands::node(call).snapshots.comparison;
    if let Some((known, stage @ Stage::Armed)) = &mut *comparison.latest.lock()
        && *known == call.args[0]
    {
        call.engine.db.begin_snapshot(None).expect("an armed node has the turn");
        *stage = Stage::Digesting;
        comparison.marked.notify_one();
    }
    call.engine.db.log_command();
    call.reply.ok();
    Ok(())
}

fn result(call: &mut Call) -> Outcome {
    let comparison = &commands::node(call).snapshots.comparison;
    match comparison.latest.lock().as_ref().filter(|(known, _)| *known == call.args[0]) {
        None => return Err(Error::new("ERR no such comparison")),
        Some((_, Stage::Ended(Err(error)))) => return Err(format!("ERR {error}").into()),
        Some((_, Stage::Ended(Ok(digests)))) => {
            call.reply.array(3 * digests.len());
            for (&slot, &(keys, digest)) in digests {
                call.reply.count(slot.into());
                call.reply.count(keys);
                call.reply.integer(digest.cast_signed());
            }
        }
        Some(_) => call.reply.null(),
    }
    Ok(())
}

fn take_part(node: &Node) {
    let (turn, Comparison { latest, marked }) = (node.snapshots.take_turn(), &node.snapshots.comparison);
    let enter = |latest: &mut Option<(_, Stage)>, stage| latest.as_mut().expect("it was queued").1 = stage;
    let mut state = latest.lock();
    enter(&mut state, Stage::Armed);
    marked.wait_while_for(&mut state, |state| matches!(state, Some((_, Stage::Armed))), LONGEST_WAIT_FOR_MARK);
    if matches!(*state, Some((_, Stage::Armed))) {
        return enter(&mut state, Stage::Ended(Err(io::Error::other("the mark did not arrive in time"))));
    }
    drop(state);
    let digests = digest(Snapshot::begun(node, turn));
    enter(&mut latest.lock(), Stage::Ended(digests));
}

fn digest(snapshot: Snapshot) -> io::Result<Digests> {
    let mut digests = Digests::new();
    snapshot.runs(|run| match run {
        Run::Whole { records, .. } => add_keys(&mut digests, records),
        Run::Long(records) => add_keys(&mut digests, records),
    })?;
    Ok(digests)
}

fn add_keys(digests: &mut Digests, records: impl BufRead) -> io::Result<()> {
    let mut reader = picket_rdb::read_fragment(records)?.in_pieces(PIECE_LEN);
    let mut keys: Vec<(Slot, KeyDigest)> = Vec::new();
    while let Some(record) = reader.next_record()? {
        match record {
            Record::Key(key) | Record::Piece(Piece { key, is_first: true, .. }) => {
                keys.push((key_slot(key.name), KeyDigest::new(key)));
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
