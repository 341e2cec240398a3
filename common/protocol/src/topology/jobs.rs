//! Changes that take time: moving slots, and removing a node.

use serde::{Deserialize, Serialize};

use super::{JobId, MoveId, NodeId, ShardId};
use crate::slot::SlotSet;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    /// What it is for, in words.
    pub title: String,
    pub state: JobState,
    /// The transfers that are waiting or under way.
    pub pending: Vec<Transfer>,
    pub done: Vec<Transfer>,
    /// A node to remove once nothing is pending.
    pub remove: Option<NodeId>,
    /// Attempts that have failed since a transfer last succeeded.
    pub failures: u32,
    /// Unix time.
    pub began_ms: u64,
    pub ended_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Running,
    Done,
    /// The transfers that were done stay done.
    Cancelled,
    Failed {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub slots: SlotSet,
    pub from: ShardId,
    pub to: ShardId,
}

/// One attempt at a transfer. It ends with the flip, with an abort, or when either shard changes its epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub id: MoveId,
    pub job: JobId,
    pub slots: SlotSet,
    pub from: ShardId,
    pub to: ShardId,
    /// The version of the topology that began the last stretch, in which both shards hold the slots' commands.
    pub sealed: Option<u64>,
    /// Unix time.
    pub began_ms: u64,
    pub sealed_ms: u64,
}

impl Job {
    pub fn is_running(&self) -> bool {
        self.state == JobState::Running
    }
}
