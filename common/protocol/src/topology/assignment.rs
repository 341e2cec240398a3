//! What a log says about its own place in a cluster.
//!
//! A topology can be stale, as when the sentinels are restored from a backup, or belong to another cluster. So each
//! primary logs its assignment before it serves under it. The record reaches every copy ahead of the writes that it
//! covers, and is the evidence against which a node weighs any topology that would have it drop or replace keys.

use serde::{Deserialize, Serialize};

use super::{Cause, ClusterId, Epoch, NodeId, Shard, ShardId, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub cluster: ClusterId,
    pub shard: ShardId,
    pub epoch: Epoch,
    pub primary: NodeId,
    /// See [`Shard::slots_revision`].
    pub slots_revision: u64,
}

/// What a primary knows of the keys that it holds outside its shard's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strays {
    /// A move that it has itself seen to its end has left them: the source's after a flip, the target's after an abort.
    /// The primary at the other end still leads.
    Duplicates,
    /// They were there when it took office, or the other end of their move is in doubt. They may be the last copy.
    Unexplained,
}

/// One of a shard's last primaries. Sentinels that have gone back in time hand out the same epochs again, and soon
/// pass those that they lost, so it takes this list to tell a lost epoch from an old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    pub epoch: Epoch,
    pub primary: NodeId,
    /// Whether the sentinels had lost it, and have learned of it from a member's log.
    pub was_lost: bool,
}

impl Term {
    pub fn is_of(&self, logged: &Assignment) -> bool {
        (self.epoch, self.primary) == (logged.epoch, logged.primary)
    }
}

impl Shard {
    const TERMS_KEPT: usize = 8;

    /// That of its present primary.
    pub fn term(&self) -> Term {
        Term { epoch: self.epoch, primary: self.primary, was_lost: false }
    }

    pub fn add_term(&mut self, term: Term) {
        self.terms.insert(self.terms.partition_point(|other| other.epoch <= term.epoch), term);
        if self.terms.len() > Self::TERMS_KEPT {
            self.terms.remove(0);
        }
    }

    pub fn is_electing_after_rewind(&self) -> bool {
        self.election.as_ref().is_some_and(|election| election.cause == Cause::SentinelsRewound)
    }

    pub fn has_had(&self, logged: &Assignment) -> bool {
        self.terms.iter().any(|term| term.is_of(logged))
    }
}

impl Assignment {
    /// That of the shard's present primary.
    pub fn of(topology: &Topology, shard: &Shard) -> Self {
        Self {
            cluster: topology.cluster.expect("a topology with a shard has been founded"),
            shard: shard.id,
            epoch: shard.epoch,
            primary: shard.primary,
            slots_revision: shard.slots_revision,
        }
    }

    pub fn is_of(&self, topology: &Topology, shard: &Shard) -> bool {
        topology.cluster == Some(self.cluster) && self.shard == shard.id
    }

    /// Whether the log has been through a change of primary or of slots that `topology` does not know of.
    pub fn is_ahead_of(&self, topology: &Topology) -> bool {
        let has_moved_slots = |shard| self.is_of(topology, shard) && self.slots_revision > shard.slots_revision;
        let is_of_lost_shard = topology.cluster == Some(self.cluster) && topology.lost_shards.contains(&self.shard);
        self.has_lost_epoch(topology)
            || topology.shards.get(&self.shard).is_some_and(has_moved_slots)
            || is_of_lost_shard && self.slots_revision > 0
    }

    /// Whether both are of one shard, with no slot move in between.
    pub fn has_same_slots_as(&self, other: &Self) -> bool {
        (self.cluster, self.shard, self.slots_revision) == (other.cluster, other.shard, other.slots_revision)
    }

    /// Whether it was written under a primary that `topology` does not know to have led.
    pub fn has_lost_epoch(&self, topology: &Topology) -> bool {
        let is_lost = |shard: &Shard| {
            let known_from = shard.terms.first().map_or(shard.epoch, |oldest| oldest.epoch);
            self.epoch > known_from && !shard.has_had(self)
        };
        topology.cluster == Some(self.cluster)
            && topology.shards.get(&self.shard).map_or(self.epoch > topology.epoch, is_lost)
    }
}
