//! What a log says about its own place in a cluster.
//!
//! A topology can be stale, as when the sentinels are restored from a backup, or belong to another cluster. So each
//! primary logs its assignment before it serves under it. The record reaches every copy ahead of the writes that it
//! covers, and is the evidence against which a node weighs any topology that would have it drop or replace keys.

use serde::{Deserialize, Serialize};

use super::{ClusterId, Epoch, NodeId, Shard, ShardId, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub cluster: ClusterId,
    pub shard: ShardId,
    pub epoch: Epoch,
    pub primary: NodeId,
    /// See [`Shard::slots_revision`].
    pub slots_revision: u64,
    pub strays: Strays,
}

/// What is known of the keys that a log holds outside its shard's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strays {
    /// They have moved away, or are part of a move that cannot have flipped. Another shard has them.
    Duplicates,
    /// They may be the last copy: they were there from the start, or came with a move that may have flipped.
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

impl Shard {
    const TERMS_KEPT: usize = 8;

    pub fn add_term(&mut self, term: Term) {
        self.terms.insert(self.terms.partition_point(|other| other.epoch <= term.epoch), term);
        if self.terms.len() > Self::TERMS_KEPT {
            self.terms.remove(0);
        }
    }

    pub fn has_had(&self, logged: &Assignment) -> bool {
        self.terms.iter().any(|term| (term.epoch, term.primary) == (logged.epoch, logged.primary))
    }
}

impl Assignment {
    pub fn is_of(&self, topology: &Topology, shard: &Shard) -> bool {
        topology.cluster == Some(self.cluster) && self.shard == shard.id
    }

    /// Whether the log has been through a change of primary or of slots that `topology` does not know of.
    pub fn is_ahead_of(&self, topology: &Topology) -> bool {
        let has_moved_slots = |shard| self.is_of(topology, shard) && self.slots_revision > shard.slots_revision;
        self.has_lost_epoch(topology) || topology.shards.get(&self.shard).is_some_and(has_moved_slots)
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
