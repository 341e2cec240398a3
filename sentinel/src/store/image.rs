//! The committed state, as Raft snapshots it.

use std::sync::Arc;

use openraft::EntryPayload;
use openraft::alias::{SnapshotMetaOf, SnapshotOf};
use picket_protocol::control::Outcome;
use picket_protocol::topology::SentinelId;
use picket_rules::State;
use serde::{Deserialize, Serialize};

use crate::raft_types::{Entry, LogId, Membership, Types};

pub type Snapshot = SnapshotOf<Types, Arc<Image>>;

/// The committed state at one point of the log. A snapshot is one of these.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Image {
    pub applied: Option<LogId>,
    pub membership: Membership,
    pub state: State,
}

impl Image {
    pub fn into_snapshot(self: Arc<Self>) -> Snapshot {
        let meta = SnapshotMetaOf::<Types> { last_log_id: self.applied, last_membership: self.membership.clone() };
        Snapshot { meta, snapshot: self }
    }

    /// Whether `leader` wrote the last entry applied.
    pub fn was_led_by(&self, leader: SentinelId) -> bool {
        self.applied.is_some_and(|last| last.leader_id.node_id == leader)
    }

    pub(super) fn apply(&mut self, entry: Entry) -> Option<Outcome> {
        self.applied = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Normal(command) => return Some(self.state.apply(command)),
            EntryPayload::Membership(members) => self.membership = Membership::new(self.applied, members),
            EntryPayload::Blank => {}
        }
        None
    }
}
