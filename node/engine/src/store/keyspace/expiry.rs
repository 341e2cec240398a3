//! Deadlines: who acts on them, and the sweep that finds expired keys which nobody asks for.

use std::collections::VecDeque;

use super::lookup::Lookup;
use super::{Db, Edit, Entry, Expiry, Keyspace, Millis, SegmentCursor};
use crate::event::Event;
use crate::store::{DataType, for_kind};

/// The most parts of one value that a lookup or a step of the sweep removes.
pub const PARTS_AT_ONCE: usize = 128;
/// So many values take turns at losing their parts. Any others get a step in each round of the sweep.
const MOST_EXPIRING_VALUES: usize = 16;

/// Where the sweep stands between its slices.
#[derive(Default)]
pub(super) struct Sweeper {
    next: SegmentCursor,
    /// Whether anything that is due may lie behind it in this round: a value that found no place in line, or segments
    /// that a merge has moved.
    left_some: bool,
    /// Partitions and keys of values that have more parts due than one step removes.
    expiring_values: VecDeque<(usize, Vec<u8>)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sweep {
    /// Keys and parts of values, here and below.
    pub examined: usize,
    pub expired: usize,
    /// Whether it has now seen every key. The next starts over.
    pub is_complete: bool,
}

impl Sweep {
    /// Whether so much had expired that the search should go on at once.
    pub fn is_fruitful(self) -> bool {
        self.expired * 10 > self.examined
    }
}

impl Db<'_> {
    /// Whether what has this deadline is gone, to the running command.
    #[inline]
    pub fn has_expired(&self, deadline: Millis) -> bool {
        deadline < self.horizon()
    }

    /// What has an earlier deadline than this is gone, to the running command.
    #[inline]
    pub fn horizon(&self) -> Millis {
        if self.is_replaying() { 0 } else { self.now() }
    }

    /// Whether the running command comes from a log, or from a Redis that this node follows.
    #[inline]
    pub fn is_replaying(&self) -> bool {
        self.context.expiry == Expiry::Ignore
    }

    /// Whether a read may make a change on the side, and have itself logged for it.
    pub fn may_tidy(&self) -> bool {
        self.context.expiry != Expiry::Hide
    }

    /// Whether giving something this deadline deletes it at once.
    #[inline]
    pub fn is_past(&self, deadline: Millis) -> bool {
        deadline <= self.now() && self.context.expiry == Expiry::Delete
    }

    #[inline]
    pub(super) fn is_live(&self, entry: &Entry) -> bool {
        !entry.deadline().is_some_and(|deadline| self.has_expired(deadline))
    }

    /// Deletes the key, or some of those parts of its value that are due. Says how many keys or parts went.
    ///
    /// This is logged ahead of the running command, so it must leave alone all that the command has seen or done.
    pub(super) fn expire(&mut self, key: &[u8], lookup: Lookup) -> usize {
        const EVENT: &str = "hexpired";
        let (Some(position), Some(entry)) = (lookup.position, self.entry_at(lookup)) else { return 0 };
        let kind = entry.kind();
        if !self.is_live(entry) {
            self.keyspace.stats.expired_keys += 1;
            self.reap(key, lookup, Event::EXPIRED);
            1
        } else if self.context.effects.wrote {
            // The command may have put this value here, as RESTORE does.
            0
        } else if for_kind!(kind, T => T::is_all_expired(entry.own_value(), self.horizon())) {
            // Taken in steps, the key would be there for a command's first lookup and gone for its second.
            self.notify(key, Event { class: kind.event_class(), name: EVENT });
            self.reap(key, lookup, Event::DELETED);
            1
        } else {
            self.aside(|db| for_kind!(kind, T => T::expire_parts(&mut Edit::new(db, key, lookup, position, EVENT))))
        }
    }
}

impl Keyspace {
    /// False if no key, nor any part of one, has a deadline up to `time`.
    pub fn may_be_due_by(&self, time: Millis) -> bool {
        self.visible().any(|(_, partition)| partition.table.next_due(0, time).is_some())
    }

    /// Examines about `budget` keys, and removes about as many parts of values that have a great many due. Each of the
    /// two has its own budget, so neither can starve the other.
    pub(crate) fn sweep(&mut self, budget: usize) -> Sweep {
        let mut sweep = self.sweep_segments(budget);
        for _ in 0..budget.div_ceil(PARTS_AT_ONCE) {
            let Some((partition, key)) = self.sweeper.expiring_values.pop_front() else { break };
            let expired = self.expire_step(partition, &key);
            sweep.examined += expired;
            sweep.expired += expired;
        }
        sweep.is_complete &= self.sweeper.expiring_values.is_empty();
        sweep
    }

    /// It skips every segment with nothing due.
    fn sweep_segments(&mut self, budget: usize) -> Sweep {
        let mut sweep = Sweep::default();
        let last_due = self.now().saturating_sub(1);
        let mut keys = Vec::new();
        let mut ends = vec![0];
        while sweep.examined < budget {
            let SegmentCursor { partition: index, segment } = self.sweeper.next;
            let Some(partition) = self.partitions.get_mut(index) else {
                self.sweeper.next = SegmentCursor::default();
                if std::mem::take(&mut self.sweeper.left_some) {
                    continue;
                }
                return Sweep { is_complete: true, ..sweep };
            };
            let Some(segment) = partition.table.next_due(segment, last_due).filter(|_| !partition.hidden) else {
                self.sweeper.next = SegmentCursor { partition: index + 1, segment: 0 };
                continue;
            };
            self.sweeper.next.segment = segment + 1;
            let segment_count = partition.table.segment_count();
            partition.table.sweep(segment, |entry| {
                sweep.examined += 1;
                let deadline = entry.next_deadline()?;
                if deadline > last_due {
                    return Some(deadline);
                }
                keys.extend_from_slice(entry.key());
                ends.push(keys.len());
                None
            });
            for key in ends.windows(2).map(|ends| &keys[ends[0]..ends[1]]) {
                let expired = self.expire_step(index, key);
                sweep.examined += expired.saturating_sub(1);
                sweep.expired += expired;
            }
            self.sweeper.left_some |= self.partitions[index].table.segment_count() < segment_count;
            keys.clear();
            ends.truncate(1);
        }
        sweep
    }

    /// Expires a key or some of its parts, and says how many. A value that has more due gets in line for another step.
    fn expire_step(&mut self, partition: usize, key: &[u8]) -> usize {
        let is_due =
            |db: &Db, lookup| db.entry_at(lookup).and_then(Entry::next_deadline).is_some_and(|at| db.has_expired(at));
        self.visit(self.database_of(partition), Expiry::Delete, |db| {
            let lookup = db.locate(key);
            // Anything may have happened to a key that stood in line.
            if !is_due(db, lookup) || db.partitions[partition].hidden {
                return 0;
            }
            let expired = db.expire(key, lookup);
            let lookup = db.locate(key);
            if let Some(position) = lookup.position {
                db.keyspace.partitions[partition].watch_deadline(position);
            }
            if is_due(db, lookup) {
                db.keyspace.line_up((partition, key.to_vec()));
            }
            expired
        })
    }

    fn line_up(&mut self, value: (usize, Vec<u8>)) {
        if self.sweeper.expiring_values.len() == MOST_EXPIRING_VALUES {
            self.sweeper.left_some = true;
        } else if !self.sweeper.expiring_values.contains(&value) {
            self.sweeper.expiring_values.push_back(value);
        }
    }
}
