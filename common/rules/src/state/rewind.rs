//! Recovering when all the sentinels have gone back in time together, as after a restore from backups.
//!
//! Only the nodes can tell: they have seen versions and epochs that this state has not reached. Its in-sync sets may
//! then name members that have since missed writes. So every shard holds an election that trusts none of that, waits
//! for all its members, and takes the longest log. A node that had joined it since is taken back in first. Slot moves
//! that the state has lost cannot be made up for: the nodes that took part in them take no role, and say so.

use picket_protocol::control::RoleState;
use picket_protocol::topology::{Assignment, Cause, DecisionKind, NodeId, RunId, Shard, ShardId, Term};
use serde::{Deserialize, Serialize};

use super::{Checked, State, still};

/// Other nodes may have seen later versions than the first witness has. If one of those were issued again, such a node
/// would take its lost topology for the present one.
const VERSION_GAP: u64 = 1 << 32;

/// How far a node knows the sentinels' state to have got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    version: u64,
    shard: Option<(ShardId, u64)>,
    /// What its log says, if that tells of something which the state has lost.
    lost: Option<Assignment>,
}

impl State {
    /// `None` unless the node is ahead of this state.
    pub(crate) fn sight_rewind(&self, witness: NodeId, role_state: &RoleState) -> Option<Sighting> {
        let lost = role_state.assignment.filter(|logged| self.has_lost(witness, logged));
        let sighting = Sighting { version: role_state.version, shard: role_state.shard, lost };
        self.is_behind(witness, &sighting, self.topology.version).then_some(sighting)
    }

    /// A new leader that has yet to apply the whole log proposes this too. Here, in the log's order, that is refused.
    pub(super) fn note_rewind(&mut self, witness: NodeId, sighting: Sighting) -> Checked {
        let address = self.node(witness)?.profile.address.clone();
        still(self.is_behind(witness, &sighting, self.topology.version - 1))?;
        self.topology.version = self.topology.version.max(sighting.version + VERSION_GAP);
        // What the nodes have is no base for an update.
        self.topology.pruned = self.topology.version;
        if let Some(logged) = sighting.lost {
            self.learn_from(&logged);
            if self.is_lost_member(witness, &logged) {
                self.take_back(witness, logged.shard);
            }
        }
        for id in self.topology.shards.keys().copied().collect::<Vec<_>>() {
            self.distrust_in_sync_set(id);
            self.call_election(id, self.undisputed(Cause::SentinelsRewound, None));
        }
        let summary = format!("{address} knows of changes that the sentinels have lost, so every shard elects anew");
        self.record(DecisionKind::Loss, None, summary);
        Ok(())
    }

    /// Whether a log is an old copy of a shard that has carried on without it, as that of a removed replica is.
    pub(crate) fn has_superseded(&self, logged: &Assignment) -> bool {
        let is_known = self.topology.shards.get(&logged.shard).is_some_and(|shard| logged.is_of(&self.topology, shard));
        is_known && !logged.is_ahead_of(&self.topology)
    }

    /// For a state whose last committed version is `version`.
    fn is_behind(&self, witness: NodeId, sighting: &Sighting, version: u64) -> bool {
        let has_later_record = |(id, seen)| self.topology.shards.get(&id).is_some_and(|shard| seen > shard.version);
        sighting.version > version
            || sighting.shard.is_some_and(has_later_record)
            || sighting.lost.is_some_and(|logged| self.has_lost(witness, &logged))
    }

    /// Whether a node's log names an epoch, a shard or a membership that the state does not know of.
    fn has_lost(&self, witness: NodeId, logged: &Assignment) -> bool {
        let has_lost_shard = self.topology.cluster == Some(logged.cluster) && logged.shard > self.last_shard;
        logged.has_lost_epoch(&self.topology) || has_lost_shard || self.is_lost_member(witness, logged)
    }

    /// Whether a node joined a shard in the time that was lost, and matters to it: it may have writes that no member
    /// has, or it has replaced a member that the election would wait for in vain.
    fn is_lost_member(&self, id: NodeId, logged: &Assignment) -> bool {
        let (node, Some(shard)) = (&self.topology.nodes[&id], self.topology.shards.get(&logged.shard)) else {
            return false;
        };
        // A newcomer brings another shard's log along. Any other member has one because it has left since.
        let has_left = |own: &Shard| own.id != shard.id && !own.newcomers.contains(&id) && own.members.len() > 1;
        let is_free = self.topology.shard_of(id).is_none_or(has_left);
        let may_join = is_free && !node.retired && node.profile.cluster_enabled == shard.name.is_none();
        let has_last_lost_term = shard.terms.iter().rfind(|term| term.was_lost).is_some_and(|term| term.is_of(logged));
        let has_awaited_address =
            shard.is_electing_after_rewind() && !self.members_at_address_of(id, shard.id).is_empty();
        may_join && logged.is_of(&self.topology, shard) && (has_last_lost_term || has_awaited_address)
    }

    fn members_at_address_of(&self, node: NodeId, shard: ShardId) -> Vec<NodeId> {
        let members = self.topology.shards[&shard].members.iter().copied();
        members.filter(|&member| self.address(member) == self.address(node)).collect()
    }

    fn learn_from(&mut self, logged: &Assignment) {
        self.topology.epoch = self.topology.epoch.max(logged.epoch);
        while self.last_shard < logged.shard {
            self.topology.lost_shards.insert(self.last_shard.advance());
        }
        if let Some(shard) = self.topology.shards.get_mut(&logged.shard).filter(|shard| !shard.has_had(logged)) {
            shard.add_term(Term { epoch: logged.epoch, primary: logged.primary, was_lost: true });
        }
    }

    fn take_back(&mut self, id: NodeId, shard: ShardId) {
        for replaced in self.members_at_address_of(id, shard) {
            let node = self.edit_node(replaced);
            (node.down, node.retired) = (true, true);
        }
        // A shard's primary is always a member. Any will do, since the election that follows trusts none of them.
        let led = self.topology.shard_of(id).filter(|own| own.primary == id);
        if let Some((own, stand_in)) = led.and_then(|own| Some((own.id, own.replicas().next()?))) {
            self.edit_shard(own).primary = stand_in;
        }
        self.leave(id);
        self.join(id, shard);
        self.edit_shard(shard).newcomers.remove(&id);
    }

    /// Seats every member that could have led since, as if it had restarted with a log that may be incomplete.
    fn distrust_in_sync_set(&mut self, id: ShardId) {
        let shard = &self.topology.shards[&id];
        let could_have_led =
            |node: &NodeId| shard.in_sync.members.contains_key(node) || self.topology.nodes[node].profile.priority != 0;
        let members =
            shard.members.iter().copied().filter(could_have_led).map(|node| (node, RunId::default())).collect();
        let in_sync = &mut self.edit_shard(id).in_sync;
        in_sync.revision += 1;
        in_sync.members = members;
        in_sync.lineage = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::{Change, Command};

    #[test]
    fn a_node_that_has_seen_more_than_the_witness_gets_the_whole_topology() {
        let mut state = State::default();
        let witness = NodeId::default();
        state.edit_node(witness);
        let sighting = Sighting { version: 45, shard: None, lost: None };
        state.apply(Command { at_ms: 0, change: Change::NoteRewind { witness, sighting } }).unwrap();
        assert!((45..1000).all(|seen| seen < state.topology.version && state.topology.update_since(seen).since == 0));
    }
}
