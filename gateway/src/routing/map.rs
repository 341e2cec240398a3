//! Which shard has which keys, as the sentinels last said.

use picket_commands::{Flags, Spec};
use picket_protocol::gateway::ShardEntry;
use picket_protocol::resp::Args;
use picket_protocol::slot::{SLOT_COUNT, Slot, database_slot, key_slot};
use picket_protocol::topology::{ClusterId, ShardId};

/// Where the messages and the keyless scripts of database 0 go, and everything in a group.
pub const HOME_SLOT: Slot = 0;

const NO_OWNER: u16 = u16::MAX;

pub struct Map {
    pub cluster: ClusterId,
    /// Empty until a sentinel has answered.
    pub shards: Vec<ShardEntry>,
    /// False for a sentinel group, which has one shard and no slots to speak of.
    pub is_cluster: bool,
    /// Indexes into `shards`, by slot.
    owners: Vec<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Slot(Slot),
    /// The request has no keys.
    Anywhere,
    SeveralSlots,
}

impl Map {
    pub fn new(cluster: ClusterId, shards: Vec<ShardEntry>, is_cluster: bool) -> Self {
        let mut owners = vec![NO_OWNER; SLOT_COUNT];
        for (index, shard) in (0..).zip(&shards) {
            shard.slots.iter().for_each(|slot| owners[usize::from(slot)] = index);
        }
        Self { cluster, shards, is_cluster, owners }
    }

    pub fn shard(&self, id: ShardId) -> Option<&ShardEntry> {
        self.shards.iter().find(|shard| shard.id == id)
    }

    pub fn owner(&self, slot: Slot) -> Option<&ShardEntry> {
        self.owner_index(slot).map(|index| &self.shards[index])
    }

    #[inline]
    pub(super) fn owner_index(&self, slot: Slot) -> Option<usize> {
        Some(self.owners[usize::from(slot)]).filter(|&index| index != NO_OWNER).map(usize::from)
    }

    /// Whether the keys of a database are spread over the shards.
    pub fn is_sharded(&self, database: usize) -> bool {
        self.is_cluster && database == 0
    }

    /// The slot of a whole database, or else [`HOME_SLOT`].
    pub fn home_of(&self, database: usize) -> Slot {
        if self.is_cluster && database != 0 { database_slot(database) } else { HOME_SLOT }
    }

    /// For a request that any shard can answer, and that so need not wait for one that is down.
    pub fn any_served_slot(&self) -> Slot {
        let serving = self.shards.iter().filter(|shard| shard.has_primary);
        serving.flat_map(|shard| shard.slots.iter()).next().unwrap_or(HOME_SLOT)
    }

    /// Keys in several slots are reported even if one shard has them today, so that no reshard breaks an application.
    #[inline]
    pub fn locate(&self, database: usize, command: &Spec, request: Args) -> Location {
        if !self.is_cluster || database != 0 && !command.flags.contains(Flags::CHANNEL_KEYS) {
            return Location::Slot(self.home_of(database));
        }
        let mut slots = command.keys.of(request).map(key_slot);
        match slots.next() {
            None => Location::Anywhere,
            Some(slot) if slots.all(|other| other == slot) => Location::Slot(slot),
            Some(_) => Location::SeveralSlots,
        }
    }
}
