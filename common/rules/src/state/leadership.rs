//! Who leads a shard and who may succeed: the in-sync set, elections and planned handovers.

use std::collections::BTreeMap;

use picket_protocol::control::{Proposal, Refusal};
use picket_protocol::topology::{
    Cause, Decision, DecisionKind, Election, Epoch, Handover, Incarnation, NodeId, Position, RunId, Shard, ShardId,
    Step, Succession,
};

use super::{Checked, Grounds, Promotion, State, invalid, require, still};
use crate::listed;

impl State {
    pub(super) fn set_in_sync(&mut self, id: ShardId, proposal: &Proposal) -> Checked {
        let shard = self.led_shard(id, proposal.epoch)?;
        still(shard.in_sync.revision == proposal.revision)?;
        let primary = self.topology.primary_of(shard).profile.clone();
        let members = self.seats(shard, primary.incarnation(), &proposal.replicas);
        let old = &shard.in_sync.members;
        let entered = members.iter().filter(|&(node, run)| old.get(node) != Some(run));
        let entered = entered.map(|(&node, _)| format!("{} is in sync with {shard}", self.address(node)));
        let left = old.keys().filter(|node| !members.contains_key(node));
        let left = left.map(|&node| format!("{} is no longer in sync with {shard}", self.address(node)));
        let summary = listed(entered.chain(left));
        let stranded = shard.handover.as_ref().filter(|handover| !members.contains_key(&handover.to));
        if let Some(handover) = stranded {
            self.abandon_handover(id, handover.id)?;
        }
        self.seat(id, members, primary.lineage, proposal.floor);
        if !summary.is_empty() {
            self.record(DecisionKind::InSync, Some(id), summary);
        }
        Ok(())
    }

    pub(super) fn depose(&mut self, id: ShardId, epoch: Epoch, election: Election) -> Checked {
        self.led_shard(id, epoch)?;
        self.call_election(id, election);
        Ok(())
    }

    pub(super) fn call_election(&mut self, id: ShardId, election: Election) {
        self.interrupt_move(id, "a primary failed");
        let epoch = self.topology.epoch.advance();
        let shard = self.edit_shard(id);
        (shard.epoch, shard.election, shard.handover) = (epoch, Some(election), None);
    }

    /// An election that needs no vote on the primary's health.
    pub(super) fn undisputed(&self, cause: Cause, forced: Option<NodeId>) -> Election {
        Election { cause, voters: Vec::new(), detection_ms: 0, began_ms: self.clock_ms, forced }
    }

    pub(super) fn promote(&mut self, id: ShardId, epoch: Epoch, promotion: &Promotion) -> Checked {
        let &Promotion { winner, position, succession, grounds, .. } = promotion;
        let shard = self.shard(id)?;
        let Some(election) = shard.election.clone() else { return still(false) };
        still(shard.epoch == epoch && shard.members.contains(&winner.node) && self.topology.is_current(winner))?;
        let members = self.seats(shard, winner, &promotion.replicas);
        let floor = shard.in_sync.floor.min(position);
        let why = match grounds {
            Grounds::InSync => "it is the best of the in-sync set",
            Grounds::CompleteLog => "the last primary's log is complete",
            Grounds::AllBack => "all of the in-sync set are back",
            Grounds::NothingLeft => "no member has any data",
            Grounds::LossAccepted => "the loss of acknowledged writes was accepted",
        };
        let old = self.address(shard.primary);
        let new = self.address(winner.node);
        let summary =
            format!("{shard}: {old} was deposed, as {}; {new} leads from {position}, as {why}", election.cause);
        let steps =
            vec![Step { name: "detect".into(), ms: election.detection_ms }, self.step("elect", election.began_ms)];

        self.seat(id, members, self.topology.nodes[&winner.node].profile.lineage, floor);
        let shard = self.edit_shard(id);
        (shard.primary, shard.succession, shard.election) = (winner.node, succession, None);
        shard.add_term(shard.term());
        let kind = if grounds == Grounds::LossAccepted { DecisionKind::Loss } else { DecisionKind::Failover };
        self.record_succession(kind, id, summary, steps).voters = election.voters;
        Ok(())
    }

    pub(super) fn note_resumed(&mut self, id: ShardId, epoch: Epoch) -> Checked {
        let lineage = self.topology.primary_of(self.led_shard(id, epoch)?).profile.lineage;
        let Some(number) = self.unresumed.remove(&id) else { return still(false) };
        self.edit_shard(id).in_sync.lineage = Some(lineage);
        if let Ok(index) = self.history.binary_search_by_key(&number, |decision| decision.number) {
            let step = self.step("resume", self.history[index].at_ms);
            self.history[index].steps.push(step);
        }
        Ok(())
    }

    pub(super) fn fail_over(&mut self, id: ShardId, to: NodeId, accept_loss: bool) -> Checked {
        let shard = self.shard(id)?;
        let node = self.node(to)?;
        let address = &node.profile.address;
        require!(node.shard == Some(id), "{address} is not a member of {shard}");
        require!(!node.down, "{address} is down");
        if shard.is_led_by(to) {
            return Ok(());
        }
        let is_troubled = shard.election.is_some() || self.topology.primary_of(shard).down;
        if !is_troubled && self.topology.is_in_sync(to) {
            return self.begin_handover(id, shard.epoch, to, Cause::Requested);
        }
        if !accept_loss {
            let remedy = "--accept-loss promotes it, and gives up the writes that it lacks";
            require!(node.profile.priority != 0, "{address} has replica-priority 0, so it is never in sync; {remedy}");
            return Err(Refusal::NotYet(if is_troubled {
                format!("{shard} has no working primary that could hand over to {address}; {remedy}")
            } else {
                format!("{address} is not in sync with {shard}; {remedy}")
            }));
        }
        match &mut self.edit_shard(id).election {
            Some(election) => election.forced = Some(to),
            None => self.call_election(id, self.undisputed(Cause::Requested, Some(to))),
        }
        Ok(())
    }

    pub(super) fn begin_handover(&mut self, id: ShardId, epoch: Epoch, to: NodeId, cause: Cause) -> Checked {
        let shard = self.led_shard(id, epoch)?;
        match &shard.handover {
            Some(handover) if handover.to == to => return Ok(()),
            Some(_) => return Err(Refusal::NotYet(format!("{shard} is in the middle of another handover"))),
            None => still(shard.primary != to && shard.members.contains(&to) && self.topology.is_in_sync(to))?,
        }
        self.interrupt_move(id, "a primary handed over");
        let handover = Handover { id: self.topology.version, to, cause, began_ms: self.clock_ms };
        self.edit_shard(id).handover = Some(handover);
        Ok(())
    }

    pub(super) fn complete_handover(&mut self, id: ShardId, handover: u64) -> Checked {
        let (shard, &Handover { to, cause, began_ms, .. }) = self.handover(id, handover)?;
        still(self.topology.is_in_sync(to))?;
        let summary =
            format!("{shard}: {} handed over to {}, as {cause}", self.address(shard.primary), self.address(to));
        let epoch = self.topology.epoch.advance();
        let shard = self.edit_shard(id);
        (shard.epoch, shard.primary, shard.succession, shard.handover) = (epoch, to, Succession::Agreed, None);
        shard.add_term(shard.term());
        // The successor has received everything, but may not have written it yet.
        shard.in_sync.lineage = None;
        self.record_succession(DecisionKind::Handover, id, summary, vec![self.step("drain", began_ms)]);
        Ok(())
    }

    pub(super) fn abandon_handover(&mut self, id: ShardId, handover: u64) -> Checked {
        let (shard, handover) = self.handover(id, handover)?;
        let summary =
            format!("{shard}: the handover to {} was abandoned, as it did not catch up", self.address(handover.to));
        self.edit_shard(id).handover = None;
        self.record(DecisionKind::Handover, Some(id), summary);
        Ok(())
    }

    fn led_shard(&self, id: ShardId, epoch: Epoch) -> Checked<&Shard> {
        let shard = self.shard(id)?;
        still(shard.epoch == epoch && shard.election.is_none()).map(|()| shard)
    }

    fn handover(&self, id: ShardId, handover: u64) -> Checked<(&Shard, &Handover)> {
        let shard = self.shard(id)?;
        let current = shard.handover.as_ref().filter(|current| current.id == handover);
        current.map(|current| (shard, current)).ok_or_else(|| invalid("the handover is over"))
    }

    /// An in-sync set, without the replicas that have restarted or left since it was proposed.
    fn seats(&self, shard: &Shard, primary: Incarnation, replicas: &[Incarnation]) -> BTreeMap<NodeId, RunId> {
        let eligible =
            replicas.iter().filter(|&&who| shard.members.contains(&who.node) && self.topology.is_current(who));
        eligible.chain([&primary]).map(|who| (who.node, who.run)).collect()
    }

    fn seat(&mut self, id: ShardId, members: BTreeMap<NodeId, RunId>, lineage: u64, floor: Position) {
        let shard = self.edit_shard(id);
        shard.newcomers.retain(|node| !members.contains_key(node));
        let set = &mut shard.in_sync;
        (set.revision, set.members, set.lineage, set.floor) = (set.revision + 1, members, Some(lineage), floor);
    }

    fn record_succession(
        &mut self,
        kind: DecisionKind,
        id: ShardId,
        summary: String,
        steps: Vec<Step>,
    ) -> &mut Decision {
        self.unresumed.insert(id, self.next_decision());
        let decision = self.record(kind, Some(id), summary);
        decision.steps = steps;
        decision
    }
}
