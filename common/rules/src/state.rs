//! The state that the sentinels replicate, and the commands that change it.
//!
//! A command either applies whole or is refused and changes nothing. Every decision of the leader names the epoch,
//! revision or attempt that it was made for, so one that commits late, or twice, is refused.

mod jobs;
mod leadership;
mod nodes;
mod rewind;
mod settings;
mod shards;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use picket_protocol::control::{Answer, Orphaned, Outcome, Proposal, Refusal, Request};
use picket_protocol::topology::{
    Address, Cause, ClusterId, Decision, DecisionKind, Election, Epoch, Incarnation, Job, JobId, MoveId, Node, NodeId,
    Position, Sentinel, Shard, ShardId, Step, Succession, Topology, Transfer,
};
use serde::{Deserialize, Serialize};

use self::rewind::Sighting;

const HISTORY_LENGTH: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub topology: Topology,
    /// Those that run and the last that ended.
    pub jobs: BTreeMap<JobId, Job>,
    /// The last decisions, oldest first.
    pub history: VecDeque<Decision>,
    /// The changes of primary, by number in the history, whose successors have not been seen serving yet.
    pub(crate) unresumed: BTreeMap<ShardId, u64>,
    /// The last epoch in which each node was recorded to have set writes aside.
    pub(crate) orphans_noted: BTreeMap<NodeId, Epoch>,
    last_shard: ShardId,
    last_job: JobId,
    last_move: MoveId,
    /// The time of the command that was applied last.
    clock_ms: u64,
}

/// One entry of the Raft log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// Unix time at the proposer. It goes into the history, and decides nothing.
    pub(crate) at_ms: u64,
    pub(crate) change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Change {
    Request(Request),
    Found {
        cluster: ClusterId,
    },
    ListSentinels {
        sentinels: Vec<Sentinel>,
    },

    MarkDown {
        who: Incarnation,
        cause: Cause,
        voters: Vec<Address>,
    },
    MarkUp {
        who: Incarnation,
    },
    Replace {
        dead: NodeId,
        by: Incarnation,
    },
    Erase {
        who: Incarnation,
    },
    NoteOrphaned {
        node: NodeId,
        orphaned: Orphaned,
    },
    NoteRewind {
        witness: NodeId,
        sighting: Sighting,
    },

    SetInSync {
        shard: ShardId,
        proposal: Proposal,
    },
    Depose {
        shard: ShardId,
        epoch: Epoch,
        election: Election,
    },
    Promote {
        shard: ShardId,
        epoch: Epoch,
        promotion: Promotion,
    },
    NoteResumed {
        shard: ShardId,
        epoch: Epoch,
    },
    BeginHandover {
        shard: ShardId,
        epoch: Epoch,
        to: NodeId,
        cause: Cause,
    },
    CompleteHandover {
        shard: ShardId,
        id: u64,
    },
    AbandonHandover {
        shard: ShardId,
        id: u64,
    },

    StartMove {
        job: JobId,
        transfer: Transfer,
    },
    SealMove {
        id: MoveId,
    },
    Flip {
        id: MoveId,
        keys: u64,
        /// Both shards' next. It is not counted here, since a format-1 snapshot leaves out the flips that it covers.
        #[serde(default)]
        slots_revision: u64,
    },
    FailMove {
        id: MoveId,
        reason: String,
    },
    FinishJob {
        job: JobId,
    },
}

/// The outcome of an election.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Promotion {
    pub winner: Incarnation,
    pub position: Position,
    /// The other members of the new in-sync set.
    pub replicas: Vec<Incarnation>,
    pub succession: Succession,
    pub grounds: Grounds,
}

/// Why the winner of an election may be promoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Grounds {
    InSync,
    CompleteLog,
    AllBack,
    NothingLeft,
    LossAccepted,
}

type Checked<T = ()> = Result<T, Refusal>;

impl State {
    pub fn apply(&mut self, Command { at_ms, change }: Command) -> Outcome {
        let before = (self.topology.version, self.clock_ms);
        (self.topology.version, self.clock_ms) = (before.0 + 1, at_ms);
        let outcome = self.change(change);
        if outcome.is_err() {
            (self.topology.version, self.clock_ms) = before;
        }
        outcome
    }

    fn grant(&mut self, request: Request) -> Outcome {
        match request {
            Request::Register { cluster, profile } => self.register(cluster, profile),
            Request::Meet { address } => self.recall(&address),
            Request::CreateCluster { shards } => self.create_cluster(&shards),
            Request::CreateGroup { name, primary, replicas, .. } => self.create_group(name, primary, &replicas),
            Request::RemoveGroup { name } => self.remove_group(&name),
            Request::AddShard { primary, replicas } => self.add_shard(primary, &replicas),
            Request::Replicate { node, shard, .. } => self.replicate(node, shard),
            Request::Forget { node } => self.forget(node),
            Request::Failover { shard, to: Some(to), accept_loss } => self.fail_over(shard, to, accept_loss),
            Request::Configure { shard, settings } => self.configure(shard, settings),
            Request::CancelJob { job } => self.cancel(job),
            Request::Reshard { transfers } => return self.reshard(transfers).map(|job| Answer::Job { job }),
            Request::RemoveNode { node, transfers } => {
                return self.remove_node(node, transfers).map(|job| Answer::Job { job });
            }
            _ => Err(invalid("this request is not a change of the topology")),
        }?;
        Ok(self.done())
    }

    fn change(&mut self, change: Change) -> Outcome {
        match change {
            Change::Request(request) => return self.grant(request),
            Change::Found { cluster } => self.found(cluster),
            Change::ListSentinels { sentinels } => self.list_sentinels(sentinels),
            Change::MarkDown { who, cause, voters } => self.mark_down(who, cause, voters),
            Change::MarkUp { who } => self.mark_up(who),
            Change::Replace { dead, by } => self.replace(dead, by),
            Change::Erase { who } => self.erase(who),
            Change::NoteOrphaned { node, orphaned } => self.note_orphaned(node, &orphaned),
            Change::NoteRewind { witness, sighting } => self.note_rewind(witness, sighting),
            Change::SetInSync { shard, proposal } => self.set_in_sync(shard, &proposal),
            Change::Depose { shard, epoch, election } => self.depose(shard, epoch, election),
            Change::Promote { shard, epoch, promotion } => self.promote(shard, epoch, &promotion),
            Change::NoteResumed { shard, epoch } => self.note_resumed(shard, epoch),
            Change::BeginHandover { shard, epoch, to, cause } => self.begin_handover(shard, epoch, to, cause),
            Change::CompleteHandover { shard, id } => self.complete_handover(shard, id),
            Change::AbandonHandover { shard, id } => self.abandon_handover(shard, id),
            Change::StartMove { job, transfer } => self.start_move(job, transfer),
            Change::SealMove { id } => self.seal_move(id),
            Change::Flip { id, keys, slots_revision } => self.flip(id, keys, slots_revision),
            Change::FailMove { id, reason } => self.fail_move(id, reason),
            Change::FinishJob { job } => self.finish_job(job),
        }?;
        Ok(self.done())
    }

    fn done(&self) -> Answer {
        Answer::Done { version: self.topology.version }
    }

    fn node(&self, id: NodeId) -> Checked<&Node> {
        self.topology.nodes.get(&id).ok_or_else(|| invalid(format!("no node has the id {id}")))
    }

    pub(crate) fn shard(&self, id: ShardId) -> Checked<&Shard> {
        self.topology.shards.get(&id).ok_or_else(|| invalid(format!("there is no shard {id}")))
    }

    /// How a node that is on record is named to people.
    pub(crate) fn address(&self, id: NodeId) -> &Address {
        &self.topology.nodes[&id].profile.address
    }

    /// Stamps the record as changed, so that it is sent to the nodes.
    fn edit_node(&mut self, id: NodeId) -> &mut Node {
        let node = self.topology.nodes.entry(id).or_default();
        node.version = self.topology.version;
        node
    }

    /// Stamps the record as changed, so that it is sent to the nodes.
    fn edit_shard(&mut self, id: ShardId) -> &mut Shard {
        let shard = self.topology.shards.entry(id).or_default();
        shard.version = self.topology.version;
        shard
    }

    fn next_decision(&self) -> u64 {
        self.history.back().map_or(1, |last| last.number + 1)
    }

    fn record(&mut self, kind: DecisionKind, shard: Option<ShardId>, summary: String) -> &mut Decision {
        let number = self.next_decision();
        let epoch = shard.and_then(|id| self.topology.shards.get(&id)).map(|shard| shard.epoch);
        if self.history.len() == HISTORY_LENGTH {
            self.history.pop_front();
        }
        self.history.push_back_mut(Decision {
            number,
            at_ms: self.clock_ms,
            kind,
            shard,
            epoch,
            summary,
            voters: Vec::new(),
            steps: Vec::new(),
        })
    }

    /// A step that began at `since_ms` and ends now.
    fn step(&self, name: &str, since_ms: u64) -> Step {
        Step { name: name.to_owned(), ms: self.clock_ms.saturating_sub(since_ms) }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.change {
            // The values may be passwords.
            Change::Request(Request::Configure { settings, .. }) => write!(f, "Configure {:?}", settings.keys()),
            change => write!(f, "{change:?}"),
        }
    }
}

pub(crate) fn invalid(reason: impl Into<String>) -> Refusal {
    Refusal::Invalid(reason.into())
}

/// Refuses a decision that events have overtaken.
fn still(holds: bool) -> Checked {
    holds.then_some(()).ok_or_else(|| invalid("the decision is out of date"))
}

/// Refuses a request, with the reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::state::invalid(format!($($reason)+)));
        }
    };
}
pub(crate) use require;
