//! A node's data, reduced to what the promises are about: which writes each key has had.

use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet};
use picket_protocol::topology::{Assignment, Epoch, Position, Shard};

pub const KEYS: usize = 4;

/// One bit for each write to a key.
pub type Writes = u128;

/// Each key stands for a run of slots.
pub fn slots_of(key: usize) -> SlotSet {
    SlotSet::from_ranges([slot_of(key)..=slot_of(key + 1) - 1])
}

pub fn slot_of(key: usize) -> Slot {
    (key * SLOT_COUNT / KEYS) as Slot
}

/// A sentinel group has no slots, so it is named after those that stand for its keys.
pub fn served_by(shard: &Shard) -> SlotSet {
    shard.name.as_ref().map_or_else(|| shard.slots.clone(), |name| name.parse().unwrap())
}

pub fn keys_in(slots: &SlotSet) -> impl Iterator<Item = usize> {
    (0..KEYS).filter(|&key| slots.contains(slot_of(key)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    EpochStart,
    Assignment(Assignment),
    Write {
        key: usize,
        write: Writes,
        is_claim: bool,
    },
    /// A key arrives from another shard, or with no writes is deleted.
    Replace {
        key: usize,
        writes: Writes,
    },
}

pub type Record = (Epoch, Effect);

#[derive(Clone, Debug, Default)]
pub struct Log {
    pub records: Vec<Record>,
    pub keys: [Writes; KEYS],
    pub assignment: Option<Assignment>,
    /// The writes to each key that were claims, and the offset after the last of them.
    pub claims: [(Writes, u64); KEYS],
    /// How much survives the process, and how much a power cut.
    pub written: u64,
    pub synced: u64,
}

impl Log {
    pub fn of(records: &[Record]) -> Self {
        let mut log = Self::default();
        records.iter().for_each(|&record| log.append(record));
        log.sync();
        log
    }

    pub fn append(&mut self, record: Record) {
        self.records.push(record);
        match record.1 {
            Effect::EpochStart => {}
            Effect::Assignment(assignment) => self.assignment = Some(assignment),
            Effect::Replace { key, writes } => (self.keys[key], self.claims[key].0) = (writes, 0),
            Effect::Write { key, write, is_claim } => {
                assert_eq!(self.keys[key] & write, 0, "a write was applied twice");
                self.keys[key] |= write;
                if is_claim {
                    self.claims[key] = (self.claims[key].0 | write, self.end());
                }
            }
        }
    }

    pub fn end(&self) -> u64 {
        self.records.len() as u64
    }

    pub fn position_at(&self, offset: u64) -> Option<Position> {
        let epoch = self.records.get(..offset as usize)?.last().map_or(Epoch(0), |record| record.0);
        Some(Position { epoch, offset })
    }

    pub fn position(&self) -> Position {
        self.position_at(self.end()).unwrap()
    }

    pub fn write(&mut self) {
        self.written = self.end();
    }

    pub fn sync(&mut self) {
        (self.written, self.synced) = (self.end(), self.end());
    }

    pub fn cut_at(&self, offset: u64) -> Self {
        Self::of(&self.records[..offset as usize])
    }
}
