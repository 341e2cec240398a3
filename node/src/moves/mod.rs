//! The data path of slot moves. When a move starts, flips or aborts is decided by the sentinels.
//!
//! The source sends log records: the slots' keys at one instant, then every later change to them. The target applies
//! and logs them like any others, so its replicas get them too. Between the records go the requests of [`wire`].
//! Both ends work on threads of their own.

mod code;
mod export;
mod flushes;
mod import;
mod pieces;
mod tail;
mod wire;

use std::io;
use std::sync::Arc;

pub use export::{Export, Exporter};
use picket_engine::journal::Journal;
use picket_protocol::resp::OwnedArgs;
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::MoveId;
use tokio::sync::watch;

use crate::log::record::{Kind, Record};
use crate::persistence::replay;
use crate::shard::LocalShard;
use crate::snapshot::Snapshots;
use crate::system::clock;
use crate::system::sync::Mutex;

const DROP_SLOTS: &str = "picket.dropslots";
/// The command by which a huge value arrives. Its first argument is the key.
pub const PIECE: &[u8] = b"PICKET.PIECE";

pub struct Moves {
    shard: Arc<LocalShard>,
    snapshots: Arc<Snapshots>,
    /// The move that this node is the target of.
    expected: watch::Sender<Option<(MoveId, SlotSet)>>,
    /// Held while the import changes the engine, and never while it waits for the disk or a socket.
    applying: Mutex<()>,
}

impl Moves {
    pub fn new(snapshots: Arc<Snapshots>) -> Self {
        Self {
            shard: snapshots.shard.clone(),
            snapshots,
            expected: watch::Sender::default(),
            applying: Mutex::default(),
        }
    }

    /// Removes the keys of `slots`, here and on the replicas. Does nothing unless the node is a primary.
    pub async fn drop_slots(&self, slots: SlotSet) {
        self.shard
            .off_thread(move |shard| {
                let _ = log_drop(shard, &slots);
                shard.log.flush();
            })
            .await;
    }
}

fn log_drop(shard: &LocalShard, slots: &SlotSet) -> io::Result<()> {
    let command = OwnedArgs::new([DROP_SLOTS, &slots.to_string()]);
    let body = &Journal::new(command.args().encoded()).encode();
    replay::adopt(shard, [Record { kind: Kind::Journal, time_ms: clock::unix_ms(), body }])
}
