//! Answers to operators and nodes. The checks here need what the nodes report; the rest are the state's own.

use std::collections::BTreeMap;

use picket_protocol::control::{Answer, Refusal, Report, Request, Status, ToNode, Wait};
use picket_protocol::topology::{Address, Epoch, NodeId, Position, Profile, Shard, ShardId, Transfer};

use super::election::elect;
use super::reconcile::{best_successor, objection};
use super::{Handling, Now, Watcher};
use crate::state::{Change, require};
use crate::{Command, State};

type Checked<T = ()> = Result<T, Refusal>;

impl Watcher {
    /// Any sentinel answers `Status` and `Events`. The rest is for the leader.
    pub fn request(&self, now: Now, state: &State, request: Request) -> Handling {
        self.vet(now, state, request).unwrap_or_else(|refusal| Handling::Answer(Err(refusal)))
    }

    /// Lacks the gateways and the health of the sentinels, which this machine does not watch.
    pub fn status(&self, state: &State) -> Status {
        let topology = &state.topology;
        Status {
            answered_by: self.id,
            leader: self.leader,
            topology: topology.clone(),
            sentinels: BTreeMap::new(),
            nodes: topology.nodes.keys().map(|&id| (id, self.health.status(id))).collect(),
            waiting: topology.shards.values().filter_map(|shard| Some((shard.id, self.wait(state, shard)?))).collect(),
            jobs: state.jobs.values().cloned().collect(),
            gateways: Vec::new(),
        }
    }

    fn wait(&self, state: &State, shard: &Shard) -> Option<Wait> {
        let primary = state.topology.primary_of(shard);
        match shard.election {
            Some(_) => Some(elect(&state.topology, shard, &self.health).err().unwrap_or(Wait::Fencing)),
            None => primary.down.then(|| Wait::Missing { nodes: vec![primary.profile.address.clone()] }),
        }
    }

    fn vet(&self, now: Now, state: &State, mut request: Request) -> Checked<Handling> {
        let answer = |answer| Ok(Handling::Answer(Ok(answer)));
        let done = Answer::Done { version: state.topology.version };
        match &mut request {
            Request::Status => return answer(Answer::Status(Box::new(self.status(state)))),
            Request::Events { after, limit } => {
                let newer = state.history.partition_point(|decision| decision.number <= *after);
                let first = newer.max(state.history.len().saturating_sub(*limit));
                return answer(Answer::Events(state.history.range(first..).cloned().collect()));
            }
            _ if !self.is_leader() => return Err(Refusal::NoLeader),
            Request::DryRun(request) => {
                return Ok(Handling::Answer(match self.vet(now, state, (**request).clone())? {
                    Handling::Answer(outcome) => outcome,
                    Handling::Commit(command) => state.clone().apply(command),
                    Handling::Enrol(..) => Ok(done),
                }));
            }
            Request::Register { profile, .. } => match state.topology.nodes.get(&profile.id) {
                Some(known) if known.profile == *profile => return answer(done),
                Some(known) => self.check_not_cloned(&known.profile, profile)?,
                None => {}
            },
            Request::Meet { address } if !self.is_retired(state, address) => {
                let cluster = state.topology.cluster.ok_or(Refusal::NoLeader)?;
                let sentinels = self.members.iter().map(|member| member.address.clone()).collect();
                return Ok(Handling::Enrol(address.clone(), ToNode::Enrol { cluster, sentinels }));
            }
            Request::CreateCluster { shards } => {
                shards.iter().try_for_each(|plan| self.check_joining(state, plan.primary, &plan.replicas, false))?;
            }
            Request::AddShard { primary, replicas } => self.check_joining(state, *primary, replicas, false)?,
            Request::CreateGroup { primary, replicas, adopt, .. } => {
                self.check_joining(state, *primary, replicas, *adopt)?;
            }
            Request::Replicate { node, discard_data, .. } => self.check_joining(state, *node, &[], *discard_data)?,
            Request::Reshard { transfers } | Request::RemoveNode { transfers, .. } => {
                self.check_room(state, transfers)?
            }
            Request::Failover { shard, to: to @ None, accept_loss } => {
                *to = Some(self.pick_successor(state, state.shard(*shard)?, *accept_loss)?);
            }
            Request::Failover { to: Some(to), accept_loss: false, .. } => self.check_fit_to_lead(state, *to)?,
            _ => {}
        }
        Ok(Handling::Commit(Command { at_ms: now.unix_ms, change: Change::Request(request) }))
    }

    fn is_retired(&self, state: &State, address: &Address) -> bool {
        state.topology.node_at(address).is_some_and(|node| node.retired && self.health.may_answer(node.profile.id))
    }

    /// Two processes on copies of one data folder would take the id from each other without end.
    fn check_not_cloned(&self, known: &Profile, new: &Profile) -> Checked {
        if known.run != new.run && known.address != new.address && self.health.direct_report(known.id).is_some() {
            let new = &new.address;
            let known = &known.address;
            return Err(Refusal::NotYet(format!(
                "{new} has the id of {known}, which is running; is its data folder a copy?"
            )));
        }
        Ok(())
    }

    fn check_fit_to_lead(&self, state: &State, id: NodeId) -> Checked {
        let is_replica = state.topology.shard_of(id).is_some_and(|shard| shard.primary != id);
        match objection(&self.health, id).filter(|_| is_replica) {
            Some(cause) => Err(Refusal::NotYet(format!("{} cannot take over, as {cause}", state.address(id)))),
            None => Ok(()),
        }
    }

    /// Spares that are put to use must answer and, unless `may_hold_data`, have no keys that could be a last copy.
    fn check_joining(&self, state: &State, first: NodeId, rest: &[NodeId], may_hold_data: bool) -> Checked {
        let known = [&first].into_iter().chain(rest).filter_map(|id| state.topology.nodes.get(id));
        for Profile { id, address, cluster_enabled, .. } in
            known.filter(|node| node.shard.is_none()).map(|node| &node.profile)
        {
            let report = self.health.live_report(*id).ok_or_else(|| {
                Refusal::NotYet(format!("the sentinels cannot reach {address}; check the address that it announces"))
            })?;
            let keys = report.vitals.keys;
            // A group's primary would serve such keys. A cluster's has no slots for them.
            let is_old_copy =
                *cluster_enabled && report.role_state.assignment.is_some_and(|it| state.has_superseded(&it));
            require!(
                may_hold_data || keys == 0 || is_old_copy,
                "{address} holds {keys} keys; start it on another data folder, and load its snapshot with \
                 `cluster-cli import` if you need them"
            );
        }
        Ok(())
    }

    /// Takes each slot to hold an equal share of its shard's data.
    fn check_room(&self, state: &State, transfers: &[Transfer]) -> Checked {
        let vitals = |node| self.health.report(node).map(|report: &Report| &report.vitals);
        let mut incoming = BTreeMap::<ShardId, u64>::new();
        for transfer in transfers {
            let source = state.shard(transfer.from)?;
            let used = vitals(source.primary).filter(|it| it.keys > 0).map_or(0, |it| it.used_memory);
            *incoming.entry(transfer.to).or_default() +=
                used / source.slots.len().max(1) as u64 * transfer.slots.len() as u64;
        }
        for (target, bytes) in incoming {
            let primary = state.shard(target)?.primary;
            let Some(vitals) = vitals(primary).filter(|vitals| vitals.max_memory > 0) else { continue };
            let free = vitals.max_memory.saturating_sub(vitals.used_memory);
            require!(
                bytes <= free,
                "{} has {free} bytes of memory free and the slots need about {bytes}; raise its maxmemory or move fewer",
                state.address(primary)
            );
        }
        Ok(())
    }

    fn pick_successor(&self, state: &State, shard: &Shard, accept_loss: bool) -> Checked<NodeId> {
        require!(shard.members.len() > 1 || shard.election.is_some(), "{shard} has no replica");
        let successor = match best_successor(&state.topology, shard, &self.health) {
            None if accept_loss => self.pick_furthest(state, shard)?,
            in_sync => in_sync,
        };
        successor.ok_or_else(|| Refusal::NotYet(format!("{shard} has no replica that is in sync")))
    }

    /// The member that lacks least. Where the logs do not show which that is, the operator has to choose.
    fn pick_furthest(&self, state: &State, shard: &Shard) -> Checked<Option<NodeId>> {
        let candidates = shard.members.iter().filter(|&&id| !shard.is_led_by(id));
        let reports = candidates.filter_map(|&id| self.health.live_report(id));
        let is_whole = |report: &Report| report.role_state.fenced.is_none_or(|fenced| fenced.whole);
        let rank =
            |report: &&Report| (!shard.newcomers.contains(&report.node), is_whole(report), report.vitals.position);
        let Some(best) = reports.clone().max_by_key(rank) else { return Ok(None) };

        // Data from a salvage or a snapshot has no epoch, however new it is. And a member that has never been in sync,
        // as with priority 0, may be further than any other.
        let may_be_further = |position: Position| position.epoch == Epoch::default() || position > best.vitals.position;
        let mut rivals =
            reports.filter(|report| report.node != best.node && is_whole(report) && report.vitals.keys > 0);
        let Some(rival) = rivals.find(|report| may_be_further(report.vitals.position)) else {
            return Ok(Some(best.node));
        };
        let [rival, best] = [rival, best].map(|it| format!("{} ({} keys)", state.address(it.node), it.vitals.keys));
        Err(Refusal::Invalid(format!("{rival} may have newer data than {best}; name the one to promote with --to")))
    }
}
