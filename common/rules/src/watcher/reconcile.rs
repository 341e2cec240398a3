//! The leader's one loop: compare the committed state with what the nodes report, and propose the next step.
//!
//! Nothing here remembers where a failover or a move has got to. That is all in the state, so a new leader carries on.

use std::collections::hash_map::{Entry, HashMap};
use std::hash::Hash;
use std::mem::{self, Discriminant};
use std::time::Duration;

use picket_protocol::control::{ExportPhase, Report, RoleState};
use picket_protocol::topology::{
    Cause, ClusterId, Election, Handover, Job, JobId, Move, Node, NodeId, Sentinel, Shard, ShardId, Topology,
};

use super::Now;
use super::election::elect;
use super::health::Health;
use crate::state::Change;
use crate::{Command, Policy, State, millis};

/// A proposal that has changed nothing after this long is made again.
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// How long an election that could be decided waits for members that have not reported.
const STRAGGLER_GRACE: Duration = Duration::from_millis(400);
/// How long a primary may stand still for its successor to catch up.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a primary serves again before a handover that was abandoned is tried anew.
const HANDOVER_REST: Duration = Duration::from_secs(1);
/// How long the sentinels watch a primary and a replica that it cannot hear, if both seem well, before they drop the replica.
const BLAME_GRACE: Duration = Duration::from_millis(600);
/// An engine that has been stuck for this long is not merely waiting for its turn.
const NOTABLE_STALL: Duration = Duration::from_millis(500);
/// How long a primary that is losing packets may try to hand over, before it is deposed.
const PACKET_LOSS_GRACE: Duration = Duration::from_millis(2500);
/// The pause before a move that failed is tried again, for each failure so far.
const MOVE_BACKOFF: Duration = Duration::from_millis(300);
/// How long a dead spare stays on record.
const SPARE_GRACE: Duration = Duration::from_secs(60);

/// What a proposal or a wait is about. The number changes whenever the matter has moved on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Matter {
    Cluster,
    Node(NodeId, u64),
    Shard(ShardId, u64),
    /// A primary that cannot hear a replica, by the revision of the in-sync set.
    Unheard(ShardId, u64),
    Job(JobId, u64),
}

/// Since when each matter has been open. What a pass does not come back to is forgotten.
#[derive(Default)]
pub(super) struct Agenda {
    proposed: Timers<(Matter, Discriminant<Change>)>,
    waiting: Timers<Matter>,
    handover_abandoned: HashMap<ShardId, Duration>,
}

struct Timers<K> {
    last_pass: HashMap<K, Duration>,
    this_pass: HashMap<K, Duration>,
}

pub(super) struct Reconciler<'a> {
    pub now: Now,
    pub state: &'a State,
    pub members: &'a [Sentinel],
    pub health: &'a Health,
    pub agenda: &'a mut Agenda,
    pub commands: Vec<Command>,
}

impl<'a> Reconciler<'a> {
    pub fn run(mut self, fresh_cluster: ClusterId) -> Vec<Command> {
        let topology = self.topology();
        if topology.cluster.is_none() {
            self.propose(Matter::Cluster, Change::Found { cluster: fresh_cluster });
        }
        if topology.sentinels != self.members {
            self.propose(Matter::Cluster, Change::ListSentinels { sentinels: self.members.to_vec() });
        }
        self.look_for_rewind();
        // Shards first: their commands are the ones that clients wait for.
        topology.shards.values().for_each(|shard| self.tend_shard(shard));
        topology.moves.iter().for_each(|attempt| self.tend_move(attempt));
        self.state.running_jobs().for_each(|job| self.tend_job(job));
        topology.nodes.values().for_each(|node| self.tend_node(node));

        self.agenda.proposed.end_pass();
        self.agenda.waiting.end_pass();
        self.agenda.handover_abandoned.retain(|_, at| self.now.uptime < *at + HANDOVER_REST);
        self.commands
    }

    fn look_for_rewind(&mut self) {
        let topology = self.topology();
        for &witness in topology.nodes.keys() {
            let Some(sighting) = self.role_state(witness).and_then(|it| self.state.sight_rewind(witness, it)) else {
                continue;
            };
            self.propose(Matter::Node(witness, topology.pruned), Change::NoteRewind { witness, sighting });
        }
    }

    fn tend_shard(&mut self, shard: &'a Shard) {
        let id = shard.id;
        let epoch = shard.epoch;
        let matter = Matter::Shard(shard.id, shard.version);
        if shard.election.is_some() {
            if let Ok(choice) = elect(self.topology(), shard, self.health)
                && (choice.is_final || self.has_waited(Matter::Shard(id, epoch.0), STRAGGLER_GRACE))
            {
                self.propose(matter, Change::Promote { shard: id, epoch, promotion: choice.promotion });
            }
            return;
        }
        if let Some(election) = self.grounds_to_depose(shard) {
            return self.propose(matter, Change::Depose { shard: id, epoch, election });
        }
        let role_state = self.role_state(shard.primary);
        if let Some(handover) = &shard.handover {
            self.tend_handover(shard, handover);
        } else if let Some(cause) = role_state.and_then(|role_state| role_state.resigning) {
            self.relieve(shard, cause);
        }
        let Some(role_state) = role_state else { return };
        let is_current = |revision| (epoch, shard.in_sync.revision) == revision;
        if let Some(proposal) = role_state.proposal.as_ref().filter(|it| is_current((it.epoch, it.revision)))
            && self.may_drop_unheard(shard, role_state)
        {
            self.propose(matter, Change::SetInSync { shard: id, proposal: proposal.clone() });
        }
        if role_state.serving == Some(epoch) && self.state.unresumed.contains_key(&id) {
            self.propose(matter, Change::NoteResumed { shard: id, epoch });
        }
    }

    /// A primary that cannot hear a replica asks to drop it, but either of them may be the one that is losing packets.
    /// To drop a healthy replica for a failing primary would leave nobody to fail over to, so the sentinels go by what
    /// they hear of both. If it is the primary that is erratic, it hands over instead.
    fn may_drop_unheard(&mut self, shard: &Shard, role_state: &RoleState) -> bool {
        let topology = self.topology();
        let seems_well = |who| topology.is_current(who) && !self.health.is_unreliable(self.members, who);
        if !role_state.unheard.iter().any(|&who| seems_well(who) && !self.is_to_blame(who.node)) {
            return true;
        }
        let matter = Matter::Unheard(shard.id, shard.in_sync.revision);
        if seems_well(topology.primary_of(shard).profile.incarnation()) {
            return self.has_waited(matter, BLAME_GRACE);
        }
        if self.has_waited(matter, PACKET_LOSS_GRACE) {
            let election = Election {
                cause: Cause::PacketLoss,
                voters: Vec::new(),
                detection_ms: millis(PACKET_LOSS_GRACE),
                began_ms: self.now.unix_ms,
                forced: None,
            };
            self.propose(matter, Change::Depose { shard: shard.id, epoch: shard.epoch, election });
        } else if shard.handover.is_none() {
            self.relieve(shard, Cause::PacketLoss);
        }
        false
    }

    /// Whether a replica's own report shows why it is not heard, or that it could not take over.
    fn is_to_blame(&self, replica: NodeId) -> bool {
        self.health.live_report(replica).is_some_and(|Report { role_state, vitals, .. }| {
            role_state.resigning.is_some() || vitals.is_backlogged || vitals.stalled_ms >= millis(NOTABLE_STALL)
        })
    }

    /// A primary that is only cut off from the sentinels serves on, unless deposing it could lead to a successor.
    fn grounds_to_depose(&self, shard: &Shard) -> Option<Election> {
        let primary = self.topology().primary_of(shard);
        let voters = self.health.agreement(self.members, primary.profile.incarnation())?;
        let anyone_will_do = primary.retired || Policy::of(self.topology(), Some(shard)).accept_loss;
        let could_succeed = |replica| anyone_will_do || shard.in_sync.members.contains_key(&replica);
        shard.replicas().any(|replica| could_succeed(replica) && self.role_state(replica).is_some()).then(|| Election {
            cause: self.health.cause(shard.primary),
            voters,
            detection_ms: millis(self.health.silence(shard.primary)),
            began_ms: self.now.unix_ms,
            forced: None,
        })
    }

    fn tend_handover(&mut self, shard: &Shard, &Handover { id, to, .. }: &Handover) {
        let matter = Matter::Shard(shard.id, id);
        let is_possible =
            self.topology().is_in_sync(to) && self.health.may_answer(to) && objection(self.health, to).is_none();
        if is_possible && self.role_state(shard.primary).is_some_and(|role_state| role_state.drained == Some(id)) {
            self.propose(matter, Change::CompleteHandover { shard: shard.id, id });
        } else if !is_possible || self.has_waited(matter, HANDOVER_TIMEOUT) {
            self.agenda.handover_abandoned.insert(shard.id, self.now.uptime);
            self.propose(matter, Change::AbandonHandover { shard: shard.id, id });
        }
    }

    fn relieve(&mut self, shard: &Shard, cause: Cause) {
        let is_resting = self.agenda.handover_abandoned.contains_key(&shard.id);
        if let Some(to) = best_successor(self.topology(), shard, self.health).filter(|_| !is_resting) {
            let change = Change::BeginHandover { shard: shard.id, epoch: shard.epoch, to, cause };
            self.propose(Matter::Shard(shard.id, shard.version), change);
        }
    }

    fn tend_move(&mut self, attempt: &Move) {
        let id = attempt.id;
        let shards = &self.topology().shards;
        let source = &shards[&attempt.from];
        let target = &shards[&attempt.to];
        let Some(report) = self.health.live_report(source.primary) else { return };
        let Some(export) = report.role_state.export.as_ref().filter(|export| export.id == id) else { return };
        // The target must hold the slots' commands before the source sends clients there. And it must be heard, since
        // the source then drops its keys.
        let target_state = self.role_state(target.primary).filter(|it| it.serving == Some(target.epoch));
        let target_holds = target_state.is_some_and(|it| Some(it.version) >= attempt.sealed);
        let change = match &export.phase {
            ExportPhase::CaughtUp if attempt.sealed.is_none() => Change::SealMove { id },
            ExportPhase::Ready if target_holds => {
                let slots_revision = source.slots_revision.max(target.slots_revision) + 1;
                Change::Flip { id, keys: report.vitals.exported.keys, slots_revision }
            }
            ExportPhase::Failed { reason } => Change::FailMove { id, reason: reason.clone() },
            _ => return,
        };
        self.propose(Matter::Shard(source.id, source.version), change);
    }

    fn tend_job(&mut self, job: &Job) {
        let topology = self.topology();
        if job.pending.is_empty() {
            let led = |node| topology.shard_of(node).filter(|shard| shard.primary == node && shard.members.len() > 1);
            match job.remove.and_then(led) {
                Some(shard) if shard.election.is_some() || shard.handover.is_some() => {}
                Some(shard) => self.relieve(shard, Cause::Removal),
                None => {
                    let version = job.remove.and_then(|node| topology.shard_of(node)).map_or(0, |shard| shard.version);
                    self.propose(Matter::Job(job.id, version), Change::FinishJob { job: job.id });
                }
            }
            return;
        }
        if !self.has_waited(Matter::Job(job.id, job.failures.into()), MOVE_BACKOFF * job.failures) {
            return;
        }
        let mut taken = Vec::new();
        for transfer in &job.pending {
            let ends = [transfer.from, transfer.to];
            if ends.iter().all(|id| !taken.contains(id) && self.is_ready_to_move(*id)) {
                taken.extend(ends);
                let matter = Matter::Shard(transfer.from, topology.shards[&transfer.from].version);
                self.propose(matter, Change::StartMove { job: job.id, transfer: transfer.clone() });
            }
        }
    }

    fn is_ready_to_move(&self, id: ShardId) -> bool {
        let shard = &self.topology().shards[&id];
        self.state.is_free_to_move(id)
            && self.role_state(shard.primary).is_some_and(|it| it.serving == Some(shard.epoch))
    }

    fn tend_node(&mut self, node: &Node) {
        let id = node.profile.id;
        let who = node.profile.incarnation();
        let matter = Matter::Node(id, node.version);
        match (self.health.agreement(self.members, who), self.health.live_report(id)) {
            (Some(voters), _) if !node.down => {
                self.propose(matter, Change::MarkDown { who, cause: self.health.cause(id), voters })
            }
            (None, Some(_)) if node.down => self.propose(matter, Change::MarkUp { who }),
            (None, Some(report)) => {
                let is_unrecorded = |epoch| self.state.orphans_noted.get(&id).is_none_or(|noted| *noted < epoch);
                if let Some(orphaned) = report.role_state.orphaned.as_ref().filter(|it| is_unrecorded(it.epoch)) {
                    self.propose(matter, Change::NoteOrphaned { node: id, orphaned: orphaned.clone() });
                }
                if node.shard.is_none() && !node.retired && report.vitals.keys == 0 {
                    self.fill_vacancy(node);
                }
            }
            _ if self.state.is_dispensable(id) && (node.retired || self.health.silence(id) > SPARE_GRACE) => {
                self.propose(matter, Change::Erase { who });
            }
            _ => {}
        }
    }

    /// An empty spare takes the place of the dead member whose address it has.
    fn fill_vacancy(&mut self, spare: &Node) {
        let dead = self.topology().nodes.values().filter(|node| node.down && !node.retired && node.shard.is_some());
        let mut alike = dead.filter(|node| node.profile.cluster_enabled == spare.profile.cluster_enabled);
        if let Some(dead) = alike.find(|node| node.profile.address == spare.profile.address) {
            let change = Change::Replace { dead: dead.profile.id, by: spare.profile.incarnation() };
            self.propose(Matter::Node(spare.profile.id, spare.version), change);
        }
    }

    fn topology(&self) -> &'a Topology {
        &self.state.topology
    }

    fn role_state(&self, node: NodeId) -> Option<&'a RoleState> {
        self.health.live_report(node).map(|report| &report.role_state)
    }

    fn has_waited(&mut self, matter: Matter, grace: Duration) -> bool {
        self.now.uptime >= *self.agenda.waiting.resume(matter).or_insert(self.now.uptime) + grace
    }

    fn propose(&mut self, matter: Matter, change: Change) {
        let due = self.agenda.proposed.resume((matter, mem::discriminant(&change))).or_default();
        if self.now.uptime >= *due {
            *due = self.now.uptime + RETRY_AFTER;
            self.commands.push(Command { at_ms: self.now.unix_ms, change });
        }
    }
}

/// The in-sync replica that a planned handover should go to.
pub(super) fn best_successor(topology: &Topology, shard: &Shard, health: &Health) -> Option<NodeId> {
    let is_willing = |replica| health.live_report(replica).is_some() && objection(health, replica).is_none();
    let fit = shard.replicas().filter(|&replica| topology.is_in_sync(replica) && is_willing(replica));
    fit.min_by_key(|replica| topology.nodes[replica].profile.priority)
}

/// Why a member says that it is unfit to lead, if it does.
pub(super) fn objection(health: &Health, node: NodeId) -> Option<Cause> {
    health.live_report(node)?.role_state.resigning
}

impl<K: Copy + Eq + Hash> Timers<K> {
    fn resume(&mut self, key: K) -> Entry<'_, K, Duration> {
        self.this_pass.extend(self.last_pass.remove_entry(&key));
        self.this_pass.entry(key)
    }

    fn end_pass(&mut self) {
        self.last_pass = mem::take(&mut self.this_pass);
    }
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { last_pass: HashMap::new(), this_pass: HashMap::new() }
    }
}
