//! The messages of control links: sentinel to node, sentinel to sentinel, and operator to sentinel.
//!
//! Those about nodes state how things stand, not what has changed. So any of them may be lost or repeated, and a
//! sentinel that becomes the leader already knows all that its predecessor did.

mod admin;
mod fault;
mod status;

use serde::{Deserialize, Serialize};

pub use self::admin::{Answer, Outcome, Refusal, Request, ShardPlan};
pub use self::fault::{Fault, Refused};
pub use self::status::{GatewayStatus, NodeStatus, SentinelFault, SentinelStatus, Status, Wait};
use crate::topology::{
    Address, Assignment, Cause, ClusterId, Epoch, Incarnation, MoveId, NodeId, Position, RunId, SentinelId, ShardId,
    Update,
};

/// From a sentinel to a node, on the link that the sentinel dialled. The node answers each with a [`Report`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToNode {
    Ping {
        /// The run that the sentinel has on record for this address.
        run: RunId,
        /// Whether the sentinels could commit a change now, as far as this one can tell.
        quorum: bool,
    },
    Topology(Box<Update>),
    /// Asks a node to register with these sentinels, and to remember them.
    Enrol {
        cluster: ClusterId,
        sentinels: Vec<Address>,
    },
}

/// From a node to every sentinel: in answer to each message, and at once when its `standing` changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub cluster: Option<ClusterId>,
    pub node: NodeId,
    pub run: RunId,
    /// Rises with each report of a run, which may reach the leader by more than one way. It is 0 until the node
    /// has loaded its data.
    pub serial: u64,
    pub role_state: RoleState,
    pub vitals: Vitals,
}

/// What a node has done about the topology, and what it asks of the sentinels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleState {
    /// The version of the topology that it has.
    pub version: u64,
    /// Its shard in that topology, and the version of the shard's record.
    pub shard: Option<(ShardId, u64)>,
    /// What its log says of itself, while it has no role, refuses the one that it is given, or has another shard's log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignment: Option<Assignment>,
    /// The epoch in which it has begun to serve as the primary.
    pub serving: Option<Epoch>,
    pub fenced: Option<Fenced>,
    pub proposal: Option<Proposal>,
    /// The replicas that the proposal drops because they are not heard, which may be the primary's own fault.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unheard: Vec<Incarnation>,
    /// Why it is unfit to lead. A primary is then relieved.
    pub resigning: Option<Cause>,
    /// The handover for which it has stopped, and of which its replicas have the last write.
    pub drained: Option<u64>,
    pub export: Option<Export>,
    pub orphaned: Option<Orphaned>,
}

/// A member acknowledges nothing from before `epoch` any more, and its log ends at `position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fenced {
    pub epoch: Epoch,
    pub position: Position,
    /// False if it gave up its copy for a full sync that did not finish.
    pub whole: bool,
    /// Whether its log goes on past `position`, with what it logged while it ran without its sentinels.
    #[serde(default)]
    pub has_run_alone: bool,
}

/// A primary's wish for the in-sync set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub epoch: Epoch,
    /// The revision of the set that it replaces.
    pub revision: u64,
    pub replicas: Vec<Incarnation>,
    pub floor: Position,
}

/// How far the source of a slot move has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    pub id: MoveId,
    pub phase: ExportPhase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExportPhase {
    Copying,
    /// Only a short tail of the log is left to send.
    CaughtUp,
    /// The slots' commands are held while the last of the log is sent.
    Finishing,
    /// The target has everything on disk. The commands stay held until the move is flipped or aborted.
    Ready,
    Failed {
        reason: String,
    },
}

/// Data that a node alone had, and has set aside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orphaned {
    /// The epoch in which it rejoined.
    pub epoch: Epoch,
    /// 0 if the file is a snapshot, not a list of commands.
    pub commands: u64,
    pub file: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    /// Unix time.
    pub clock_ms: u64,
    /// How long the engine has had work and finished none.
    pub stalled_ms: u64,
    pub position: Position,
    pub keys: u64,
    pub used_memory: u64,
    /// 0 for no limit.
    pub max_memory: u64,
    /// Whether it was given that limit itself, so that a shared one does not apply.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_own_max_memory: bool,
    /// Whether a replica is streaming from its primary.
    pub link_up: bool,
    /// Whether a replica has stopped reading from its primary, because it has too much left to apply.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_backlogged: bool,
    /// A primary's streaming replicas.
    pub replicas: Vec<ReplicaLag>,
    /// Only from a primary that no sentinel directs: all that follow it, even those still in their full sync.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub followers: Option<Vec<Address>>,
    pub exported: ExportProgress,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    /// Whether it keeps anything from a client that has not logged in.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_restricted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaLag {
    pub node: NodeId,
    /// How long ago it was sent the oldest write that it has not applied.
    pub ms: u64,
    pub bytes: u64,
    /// The shortest of its recent round trips, which leaves out the delays of a load.
    pub round_trip_us: u64,
    /// `replica-max-lag-ms`, which must be twice the round trip for it to be in sync.
    pub lease_ms: u64,
}

impl ReplicaLag {
    pub fn is_too_far(&self) -> bool {
        2 * self.round_trip_us > 1000 * self.lease_ms
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportProgress {
    pub keys: u64,
    /// The keys that the slots held when the move began.
    pub total_keys: u64,
    pub bytes: u64,
}

/// From each sentinel to every other: ten times a second, and at once when it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Opinion {
    pub from: SentinelId,
    /// The nodes that it cannot reach (SDOWN).
    pub down: Vec<Incarnation>,
    /// Why, for each of those in turn.
    pub causes: Vec<Cause>,
    /// The nodes whose answers have lately come late, or not at all.
    pub erratic: Vec<Incarnation>,
    /// For the leader: the latest reports of nodes that it cannot reach and the sender can.
    pub relayed: Vec<Report>,
}
