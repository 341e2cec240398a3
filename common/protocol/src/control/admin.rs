//! What operators, and nodes on their behalf, ask of the sentinels.

use std::cell::Cell;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::Status;
use crate::slot::SlotSet;
use crate::topology::{Address, ClusterId, Decision, JobId, NodeId, Profile, ShardId, Transfer};

/// Any sentinel takes these. An answer means that the change is committed; [`Status`] shows when it is live.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// The newest `limit` decisions with a number above `after`, oldest first.
    Events {
        after: u64,
        limit: usize,
    },
    /// Answers as the request would be answered now, and changes nothing.
    DryRun(#[serde(deserialize_with = "not_a_dry_run")] Box<Request>),

    /// A node announces its run, its address or a changed setting. `cluster` is the one that it was last in.
    Register {
        cluster: Option<ClusterId>,
        profile: Profile,
    },
    /// Tells the node at `address` to register. It shows in the status once it has.
    Meet {
        address: Address,
    },

    /// From spare nodes that hold no data.
    CreateCluster {
        shards: Vec<ShardPlan>,
    },
    /// With `adopt`, as for `SENTINEL MONITOR`, the primary keeps its data and the replicas give up theirs.
    CreateGroup {
        name: String,
        primary: NodeId,
        replicas: Vec<NodeId>,
        adopt: bool,
    },
    /// Stops watching a group. Its nodes carry on as a standalone primary and its replicas.
    RemoveGroup {
        name: String,
    },
    /// A new shard of the cluster, without slots.
    AddShard {
        primary: NodeId,
        replicas: Vec<NodeId>,
    },
    /// Makes a spare, a replica, or the only member of a shard without slots, a replica of `shard`.
    Replicate {
        node: NodeId,
        shard: ShardId,
        /// Lets a spare that holds keys give them up.
        discard_data: bool,
    },
    /// A job. A primary hands over first. A shard's only member first gives its slots away, as `transfers` says or,
    /// if that is empty, evenly to the other shards.
    RemoveNode {
        node: NodeId,
        transfers: Vec<Transfer>,
    },
    /// Removes a spare or a replica at once.
    Forget {
        node: NodeId,
    },

    /// A planned handover, to the best in-sync replica if `to` is None. With `accept_loss`, a member that is not in
    /// sync may be promoted, and a shard that waits for its last good copy goes on without it.
    Failover {
        shard: ShardId,
        to: Option<NodeId>,
        accept_loss: bool,
    },

    /// A job.
    Reshard {
        transfers: Vec<Transfer>,
    },
    CancelJob {
        job: JobId,
    },

    /// Sets shared settings, or one shard's. A value of None restores the default.
    Configure {
        shard: Option<ShardId>,
        settings: BTreeMap<String, Option<String>>,
    },

    AddSentinel {
        address: Address,
    },
    RemoveSentinel {
        address: Address,
    },
    ReplaceSentinel {
        old: Address,
        new: Address,
    },
}

/// The decoder does not limit how deeply enums nest, so dry runs within dry runs could overflow the stack.
fn not_a_dry_run<'de, D: Deserializer<'de>>(input: D) -> Result<Box<Request>, D::Error> {
    thread_local!(static IS_WITHIN: Cell<bool> = const { Cell::new(false) });
    if IS_WITHIN.replace(true) {
        return Err(de::Error::custom("a dry run of a dry run"));
    }
    let request = Box::deserialize(input);
    IS_WITHIN.set(false);
    request
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShardPlan {
    pub primary: NodeId,
    pub replicas: Vec<NodeId>,
    pub slots: SlotSet,
}

pub type Outcome = Result<Answer, Refusal>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// The change is in every topology of this version or later.
    Done {
        version: u64,
    },
    Job {
        job: JobId,
    },
    Status(Box<Status>),
    Events(Vec<Decision>),
}

/// Each text is one line that names the cause and, where there is one, the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// Nothing was changed, and the same request may succeed in a moment.
    #[error("the sentinels have no leader; check that a majority of them is running")]
    NoLeader,
    /// Nothing was changed, and the same request may succeed in a moment.
    #[error("{0}")]
    NotYet(String),
    /// Nothing was changed, and asking again will not help.
    #[error("{0}")]
    Invalid(String),
    #[error("the sentinels lost their leader before they answered; see whether the change was made, then try again")]
    Unknown,
}

impl Refusal {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::NoLeader | Self::NotYet(_))
    }
}
