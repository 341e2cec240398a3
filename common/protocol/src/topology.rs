//! What the sentinels have committed: nodes, shards, the slot map and the moves under way.
//!
//! Nodes take their roles from this and from nothing else.

mod assignment;
mod history;
mod ids;
mod jobs;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::assignment::{Assignment, Strays, Term};
pub use self::history::{Decision, DecisionKind, Step};
pub use self::ids::{
    Address, ClusterId, Epoch, Incarnation, InvalidAddress, InvalidId, JobId, MoveId, NodeId, Position, RunId,
    SentinelId, ShardId,
};
pub use self::jobs::{Job, JobState, Move, Transfer};
use crate::slot::{Slot, SlotSet};

/// Values by lower-case name.
pub type Settings = BTreeMap<String, String>;

/// The file in a node's folder with a copy of the cluster's users, so that it is locked from the moment that it restarts.
pub const CLUSTER_USERS: &str = "cluster-users.acl";

/// What the shared settings hold beside settings. Each is stored under a name with a colon, which no setting has.
#[derive(Clone, Copy)]
pub enum Shared {
    /// By its name, as a line of an ACL file.
    User,
    /// By its SHA-1.
    Script,
}

impl Shared {
    pub fn setting(self, name: &str) -> String {
        format!("{}{}", self.prefix(), name.to_ascii_lowercase())
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::User => "user:",
            Self::Script => "script:",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    /// None until the first leader has founded it.
    pub cluster: Option<ClusterId>,
    /// Rises with every committed change.
    pub version: u64,
    /// The newest epoch of any shard.
    pub epoch: Epoch,
    pub sentinels: Vec<Sentinel>,
    pub nodes: BTreeMap<NodeId, Node>,
    pub shards: BTreeMap<ShardId, Shard>,
    /// Shards that the sentinels have lost by going back in time, and know of only from the nodes' logs.
    pub lost_shards: BTreeSet<ShardId>,
    /// A shard is in at most one.
    pub moves: Vec<Move>,
    /// For all nodes and shards, unless they have their own.
    pub settings: Settings,
    /// The last version that removed a node or a shard, which an update cannot express.
    pub pruned: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sentinel {
    pub id: SentinelId,
    pub address: Address,
    /// False for a learner.
    pub voter: bool,
}

/// What a node says about itself when it registers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub id: NodeId,
    pub run: RunId,
    /// Stays the same across a restart only if the log came through it complete.
    pub lineage: u64,
    pub address: Address,
    /// A name that clients are told beside the address.
    pub hostname: Option<String>,
    pub zone: Option<String>,
    pub cluster_enabled: bool,
    /// Whether it keeps its log on disk.
    pub persistent: bool,
    /// `replica-priority`: the lower is preferred among equal copies, and 0 is never promoted.
    pub priority: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub profile: Profile,
    /// None for a spare, which has registered and waits to be used.
    pub shard: Option<ShardId>,
    /// A majority of the sentinels cannot reach it (ODOWN).
    pub down: bool,
    /// Removed by an operator, or dead and replaced. It stays on record, hidden from clients, while it matters.
    pub retired: bool,
    /// The version of the topology that last changed this record.
    pub version: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shard {
    pub id: ShardId,
    /// The name of a sentinel group. The shards of the cluster have none.
    pub name: Option<String>,
    pub epoch: Epoch,
    /// The last primary. It is deposed while there is an `election`, yet still the one that clients are shown.
    pub primary: NodeId,
    /// Its last primaries, oldest first.
    pub terms: Vec<Term>,
    pub succession: Succession,
    pub election: Option<Election>,
    pub handover: Option<Handover>,
    /// All of them, the primary too.
    pub members: BTreeSet<NodeId>,
    /// Members that have not been in sync yet, and so may hold another shard's data.
    pub newcomers: BTreeSet<NodeId>,
    pub in_sync: InSync,
    pub slots: SlotSet,
    /// Rises with each move into or out of it. That takes its primary's help, so sentinels that have gone back in time
    /// cannot pass it unnoticed, as they can a version or an epoch.
    pub slots_revision: u64,
    /// What `SENTINEL SET` has set.
    pub settings: Settings,
    /// The version of the topology that last changed this record.
    pub version: u64,
}

/// The members that hold everything the shard has acknowledged, the primary among them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct InSync {
    /// Rises with every change, so that a proposal made against an older set cannot commit.
    pub revision: u64,
    /// Each with the run in which it entered.
    pub members: BTreeMap<NodeId, RunId>,
    /// The lineage of the primary's log, once that is known to hold all that the primary inherited.
    pub lineage: Option<u64>,
    /// A position that the primary had on disk when the set last changed. A copy behind it is stale.
    pub floor: Position,
}

/// How the primary was chosen, which decides how long it waits before it serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Succession {
    /// There was no predecessor, or it stopped of its own accord.
    #[default]
    Agreed,
    /// Elected from the in-sync set: no lease outlasts its own last acknowledgement.
    Elected,
    /// Taken from outside the set: it knows nothing of the old lease, and waits out a whole one.
    Appointed,
}

/// A failover in progress. The shard's members are fenced, and its in-sync set is frozen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Election {
    pub cause: Cause,
    /// The sentinels that agreed on the cause.
    pub voters: Vec<Address>,
    /// How long the primary had been silent by then.
    pub detection_ms: u64,
    /// Unix time.
    pub began_ms: u64,
    /// The operator's choice, whatever it costs.
    pub forced: Option<NodeId>,
}

/// A planned change of primary in progress. The primary executes nothing until it is completed or abandoned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    /// The version of the topology that began it.
    pub id: u64,
    pub to: NodeId,
    pub cause: Cause,
    /// Unix time.
    pub began_ms: u64,
}

/// Why a node is held to be down, or a primary is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Refused,
    Silent,
    Wedged,
    Restarted,
    Requested,
    Shutdown,
    DiskFault,
    Removal,
    PacketLoss,
    SentinelsRewound,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Refused => "it refused connections",
            Self::Silent => "it stopped answering",
            Self::Wedged => "its engine made no progress",
            Self::Restarted => "it restarted",
            Self::Requested => "an operator asked",
            Self::Shutdown => "it is shutting down",
            Self::DiskFault => "it cannot write its log",
            Self::Removal => "it is being removed",
            Self::PacketLoss => "it is losing packets",
            Self::SentinelsRewound => "the sentinels' state went back in time",
        })
    }
}

/// Brings a topology of version `since` or later up to date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    /// 0 if `changes` is the whole topology.
    pub since: u64,
    /// Lacks the nodes and shards that have not changed.
    pub changes: Topology,
}

impl Topology {
    pub fn node_at(&self, address: &Address) -> Option<&Node> {
        // A dead node stays on record beside the one that took its address.
        self.nodes.values().filter(|node| node.profile.address == *address).min_by_key(|node| node.down)
    }

    /// The sentinels that have a vote.
    pub fn voters(&self) -> impl Iterator<Item = &Sentinel> {
        self.sentinels.iter().filter(|sentinel| sentinel.voter)
    }

    /// How many sentinels must agree on anything: always a majority.
    pub fn quorum(&self) -> usize {
        self.voters().count() / 2 + 1
    }

    pub fn shard_of(&self, node: NodeId) -> Option<&Shard> {
        self.shards.get(&self.nodes.get(&node)?.shard?)
    }

    pub fn group(&self, name: &str) -> Option<&Shard> {
        self.shards.values().find(|shard| shard.name.as_deref() == Some(name))
    }

    /// The shards that share the slots, as opposed to the sentinel groups.
    pub fn cluster_shards(&self) -> impl Iterator<Item = &Shard> {
        self.shards.values().filter(|shard| shard.name.is_none())
    }

    pub fn owner(&self, slot: Slot) -> Option<&Shard> {
        self.shards.values().find(|shard| shard.slots.contains(slot))
    }

    pub fn assigned_slots(&self) -> SlotSet {
        SlotSet::from_ranges(self.shards.values().flat_map(|shard| shard.slots.ranges()).cloned())
    }

    pub fn primary_of(&self, shard: &Shard) -> &Node {
        &self.nodes[&shard.primary]
    }

    /// The move that a shard is the source or the target of.
    pub fn move_of(&self, shard: ShardId) -> Option<&Move> {
        self.moves.iter().find(|attempt| attempt.from == shard || attempt.to == shard)
    }

    /// Whether this is the run that the node last registered.
    pub fn is_current(&self, who: Incarnation) -> bool {
        self.nodes.get(&who.node).is_some_and(|node| node.profile.run == who.run)
    }

    /// Whether a node is in its shard's in-sync set, and has not restarted since it entered.
    pub fn is_in_sync(&self, node: NodeId) -> bool {
        let run = self.shard_of(node).and_then(|shard| shard.in_sync.members.get(&node));
        run.is_some_and(|&run| self.is_current(Incarnation { node, run }))
    }

    /// A shard's own setting, else the shared one.
    pub fn setting<'a>(&'a self, shard: Option<&'a Shard>, name: &str) -> Option<&'a str> {
        shard.and_then(|shard| shard.settings.get(name)).or_else(|| self.settings.get(name)).map(String::as_str)
    }

    /// The names and texts of all of one kind.
    pub fn shared(&self, kind: Shared) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().filter_map(move |(name, text)| Some((name.strip_prefix(kind.prefix())?, text.as_str())))
    }

    pub fn update_since(&self, version: u64) -> Update {
        let since = if version < self.pruned { 0 } else { version };
        let nodes = self.nodes.iter().filter(|(_, node)| node.version > since);
        let shards = self.shards.iter().filter(|(_, shard)| shard.version > since);
        let changes = Self {
            nodes: nodes.map(|(id, node)| (*id, node.clone())).collect(),
            shards: shards.map(|(id, shard)| (*id, shard.clone())).collect(),
            sentinels: self.sentinels.clone(),
            lost_shards: self.lost_shards.clone(),
            moves: self.moves.clone(),
            settings: self.settings.clone(),
            ..*self
        };
        Update { since, changes }
    }

    /// Returns false, and changes nothing, if the update is old or builds on one that was missed.
    pub fn apply(&mut self, Update { since, changes }: Update) -> bool {
        if !(since..changes.version).contains(&self.version) {
            return false;
        }
        let old = std::mem::replace(self, changes);
        if since > 0 {
            let nodes = std::mem::replace(&mut self.nodes, old.nodes);
            let shards = std::mem::replace(&mut self.shards, old.shards);
            self.nodes.extend(nodes);
            self.shards.extend(shards);
        }
        true
    }
}

impl Profile {
    pub fn incarnation(&self) -> Incarnation {
        Incarnation { node: self.id, run: self.run }
    }
}

impl Shard {
    pub fn replicas(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().copied().filter(|&member| member != self.primary)
    }

    /// Whether `node` is the primary in this epoch.
    pub fn is_led_by(&self, node: NodeId) -> bool {
        self.primary == node && self.election.is_none()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "group {name}"),
            None => write!(f, "shard {}", self.id),
        }
    }
}

impl InSync {
    pub fn incarnations(&self) -> impl Iterator<Item = Incarnation> {
        self.members.iter().map(|(&node, &run)| Incarnation { node, run })
    }
}
