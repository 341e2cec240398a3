//! The record of what the sentinels decided, and why.

use serde::{Deserialize, Serialize};

use super::{Address, Epoch, ShardId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// Counts up from 1.
    pub number: u64,
    /// Unix time.
    pub at_ms: u64,
    pub kind: DecisionKind,
    pub shard: Option<ShardId>,
    /// The shard's epoch afterwards.
    pub epoch: Option<Epoch>,
    /// One line that says what happened and why.
    pub summary: String,
    /// The sentinels that agreed that a node was down.
    pub voters: Vec<Address>,
    /// A change of primary gains its last step, `resume`, once the successor serves.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DecisionKind {
    /// A shard was created or dissolved, or a node or sentinel joined, restarted or left.
    Membership,
    Down,
    Up,
    InSync,
    Failover,
    Handover,
    /// Acknowledged writes were given up, or set aside in a file.
    Loss,
    Job,
    Move,
    Settings,
    /// Recorded by a later release.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    pub ms: u64,
}
