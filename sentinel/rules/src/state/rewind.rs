//! Recovering when all the sentinels have gone back in time together, as after a restore from backups.
//!
//! Only the nodes can tell: they have seen versions and epochs that this state has not reached. Its in-sync sets may
//! then name members that have since missed writes. So every shard holds an election that trusts none of that, waits
//! for all its members, and takes the longest log. Slot moves that the state has lost cannot be made up for: the nodes
//! that took part in them take no role, and say so.

use picket_protocol::control::Standing;
use picket_protocol::topology::{Assignment, Cause, DecisionKind, NodeId, RunId, ShardId, Term, Topology};
use serde::{Deserialize, Serialize};

use super::{Checked, State, still};

/// How far a node knows the sentinels' state to have got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    version: u64,
    shard: Option<(ShardId, u64)>,
    /// What its log says, if that names an epoch which the state has lost.
    lost: Option<Assignment>,
}

impl Sighting {
    /// `None` unless the node is ahead of `topology`.
    pub fn of(standing: &Standing, topology: &Topology) -> Option<Self> {
        let lost = standing.assignment.filter(|logged| logged.has_lost_epoch(topology));
        let sighting = Self { version: standing.version, shard: standing.shard, lost };
        sighting.is_ahead_of(topology, topology.version).then_some(sighting)
    }

    /// For a topology whose last committed version is `version`.
    fn is_ahead_of(&self, topology: &Topology, version: u64) -> bool {
        let has_later_record = |(id, seen)| topology.shards.get(&id).is_some_and(|shard| seen > shard.version);
        let is_still_lost = |logged: Assignment| match topology.shards.get(&logged.shard) {
            Some(shard) => !shard.has_had(&logged),
            None => logged.epoch > topology.epoch,
        };
        self.version > version || self.shard.is_some_and(has_later_record) || self.lost.is_some_and(is_still_lost)
    }
}

impl State {
    /// A new leader that has yet to apply the whole log proposes this too. Here, in the log's order, that is refused.
    pub(super) fn note_rewind(&mut self, witness: NodeId, sighting: Sighting) -> Checked {
        let address = self.node(witness)?.profile.address.clone();
        still(sighting.is_ahead_of(&self.topology, self.topology.version - 1))?;
        self.topology.version = self.topology.version.max(sighting.version + 1);
        // What the nodes have is no base for an update.
        self.topology.pruned = self.topology.version;
        if let Some(logged) = sighting.lost {
            self.topology.epoch = self.topology.epoch.max(logged.epoch);
            self.last_shard = self.last_shard.max(logged.shard);
            if let Some(shard) = self.topology.shards.get_mut(&logged.shard) {
                shard.add_term(Term { epoch: logged.epoch, primary: logged.primary, was_lost: true });
            }
        }
        self.rewound_through = self.topology.epoch;
        for id in self.topology.shards.keys().copied().collect::<Vec<_>>() {
            self.distrust_in_sync_set(id);
            self.call_election(id, self.undisputed(Cause::SentinelsRewound, None));
        }
        let summary = format!("{address} knows of changes that the sentinels have lost, so every shard elects anew");
        self.record(DecisionKind::Loss, None, summary);
        Ok(())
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

    /// Whether a log is an old copy of a shard that has carried on without it, as that of a removed replica is.
    pub(crate) fn has_superseded(&self, logged: &Assignment) -> bool {
        let is_known = self.topology.shards.get(&logged.shard).is_some_and(|shard| logged.is_of(&self.topology, shard));
        is_known && !logged.is_ahead_of(&self.topology) && logged.epoch > self.rewound_through
    }
}
