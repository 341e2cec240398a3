//! Everything that one sentinel knows: the committed state, and what it sees at this moment.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Export, ExportProgress, Fault, Refused, Report};
use crate::gateway::GatewayReport;
use crate::topology::{Address, Cause, Job, Move, NodeId, SentinelId, ShardId, Topology};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub answered_by: SentinelId,
    pub leader: Option<SentinelId>,
    pub topology: Topology,
    pub sentinels: BTreeMap<SentinelId, SentinelStatus>,
    pub nodes: BTreeMap<NodeId, NodeStatus>,
    /// The shards that have no working primary, and why.
    pub waiting: BTreeMap<ShardId, Wait>,
    /// Those that run and the last that ended, oldest first.
    pub jobs: Vec<Job>,
    /// Those that this sentinel has heard from in the last few seconds.
    pub gateways: Vec<GatewayStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayStatus {
    /// Where its connection comes from. Gateways on different hosts may all listen on `127.0.0.1:6379`.
    pub host: String,
    /// The sentinel group that it serves, or `None` for the cluster.
    pub group: Option<String>,
    pub report: GatewayReport,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SentinelStatus {
    pub down: bool,
    pub silent_ms: u64,
    /// From the sentinel that answers.
    pub round_trip_ms: u64,
    pub fault: Option<SentinelFault>,
}

impl SentinelStatus {
    /// Sentinels should be at most 300 ms apart. This leaves room for jitter.
    const LONGEST_ROUND_TRIP_MS: u64 = 400;

    /// Whether it can take part in a commit.
    pub fn is_usable(&self) -> bool {
        !self.down && self.fault.is_none()
    }

    pub fn is_too_far(&self) -> bool {
        !self.down && self.round_trip_ms > Self::LONGEST_ROUND_TRIP_MS
    }
}

/// Why a sentinel that runs is of no use to the others. It displays as what follows the sentinel's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum SentinelFault {
    #[error("answers without its data")]
    Blank,
    #[error("has an older store than it once had, and has not caught up")]
    Reverted,
    #[error("cannot write its store")]
    CannotWrite,
    #[error("has applied no commit for seconds")]
    Stalled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeStatus {
    /// Why this sentinel holds it to be down (SDOWN), if it does.
    pub suspected: Option<Cause>,
    pub silent_ms: u64,
    /// The node's clock less this sentinel's.
    pub clock_skew_ms: i64,
    /// The latest from its registered run.
    pub report: Option<Report>,
}

/// Why a shard has no working primary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Wait {
    /// Its members are reporting their positions.
    Fencing,
    /// These members hold, or may hold, writes that no reachable member has.
    Missing { nodes: Vec<Address> },
    /// All members that could be up to date are back, and none of them is.
    Stale,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const OVERRIDE: &str = "`cluster-cli failover --to HOST:PORT --accept-loss`";
        match self {
            Self::Fencing => f.write_str("a failover is in progress"),
            Self::Missing { nodes } => {
                let nodes = nodes.iter().map(Address::to_string).collect::<Vec<_>>().join(" or ");
                write!(f, "the latest writes may be only on {nodes}; bring that back, or give them up with {OVERRIDE}")
            }
            Self::Stale => {
                write!(f, "no member has an up-to-date copy; restore one, or choose the best there is with {OVERRIDE}")
            }
        }
    }
}

impl Status {
    pub fn report(&self, node: NodeId) -> Option<&Report> {
        self.nodes.get(&node)?.report.as_ref()
    }

    /// What a reachable node says keeps it from its work.
    pub fn faults(&self, node: NodeId) -> &[Fault] {
        self.report(node).filter(|_| self.is_reachable(node)).map_or(&[], |report| &report.vitals.faults)
    }

    /// Which commands a node refuses.
    pub fn refused(&self, node: NodeId) -> Refused {
        self.faults(node).iter().map(Fault::refused).max().unwrap_or(Refused::Nothing)
    }

    /// Whether a shard serves, and refuses nothing.
    pub fn takes_writes(&self, shard: ShardId) -> bool {
        self.is_serving(shard) && self.refused(self.topology.shards[&shard].primary) == Refused::Nothing
    }

    /// Whether a shard's primary is reachable and answers in the current epoch, if only to reads.
    pub fn is_serving(&self, shard: ShardId) -> bool {
        self.topology.shards.get(&shard).is_some_and(|shard| {
            let serves = |report: &Report| report.role_state.serving == Some(shard.epoch);
            shard.handover.is_none()
                && self.is_reachable(shard.primary)
                && self.report(shard.primary).is_some_and(serves)
                && self.refused(shard.primary) != Refused::All
        })
    }

    /// Whether every reachable node has the topology of `version`, or a later one.
    pub fn has_spread(&self, version: u64) -> bool {
        let has_it = |node: NodeId| self.report(node).is_some_and(|report| report.role_state.version >= version);
        self.topology.version >= version && self.nodes.keys().all(|&node| has_it(node) || !self.is_reachable(node))
    }

    pub fn is_reachable(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|status| status.suspected.is_none())
    }

    /// What the source of a move says of it, once it has started.
    pub fn progress(&self, attempt: &Move) -> Option<(&Export, ExportProgress)> {
        let report = self.report(self.topology.shards.get(&attempt.from)?.primary)?;
        let export = report.role_state.export.as_ref().filter(|export| export.id == attempt.id)?;
        Some((export, report.vitals.exported))
    }
}
