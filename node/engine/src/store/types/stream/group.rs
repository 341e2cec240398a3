//! A consumer group: how far it has read, and which consumer still owes it which entry.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use picket_commands::Millis;
use picket_rdb::{self as rdb, StreamId};

use crate::structures::btree_memory;
use crate::structures::garbage::Garbage;
use crate::structures::undo::{InSnapshot, OrderedUndo, Part, UndoMeter};

#[derive(Clone, Default)]
pub struct Group {
    pub last_delivered: StreamId,
    /// How many of all the entries ever added lie up to `last_delivered`, if that is known.
    pub entries_read: Option<u64>,
    /// Each is in its owner's set too.
    pending: BTreeMap<StreamId, Delivery>,
    consumers: BTreeMap<Arc<[u8]>, Consumer>,
    /// Of the consumers' names.
    name_bytes: usize,
    /// Of `pending`.
    undo: InSnapshot<OrderedUndo<StreamId, Delivery>>,
}

/// An entry that was handed out and not yet acknowledged.
#[derive(Clone)]
pub struct Delivery {
    pub owner: Arc<[u8]>,
    pub at: Millis,
    pub count: u64,
}

#[derive(Clone)]
pub struct Consumer {
    pub name: Arc<[u8]>,
    /// Its last attempt to read or claim.
    pub seen_at: Millis,
    /// The last that got it an entry.
    pub active_at: Option<Millis>,
    pub pending: BTreeSet<StreamId>,
}

impl Group {
    /// Adds what was saved of the group: all of it, or some of its consumers and pending entries.
    pub(super) fn load(&mut self, saved: &rdb::Group) {
        self.last_delivered = saved.last_delivered;
        self.entries_read = saved.entries_read;
        for rdb::Consumer { name, seen_at, active_at, pending } in &saved.consumers {
            self.meet(name, *seen_at);
            for &id in pending {
                let index = saved.pending.binary_search_by_key(&id, |entry| entry.id).expect("the reader has checked");
                self.assign(id, name, saved.pending[index].delivered_at, saved.pending[index].deliveries);
            }
            self.consumer_mut(name).active_at = *active_at;
        }
    }

    pub fn pending(&self) -> &BTreeMap<StreamId, Delivery> {
        &self.pending
    }

    pub fn consumers(&self) -> &BTreeMap<Arc<[u8]>, Consumer> {
        &self.consumers
    }

    /// Notes an attempt by a consumer, and says whether that created it.
    pub fn meet(&mut self, name: &[u8], now: Millis) -> bool {
        let is_new = self.consumers.get_mut(name).map(|consumer| consumer.seen_at = now).is_none();
        if is_new {
            self.name_bytes += name.len();
            let name = Arc::from(name);
            let consumer =
                Consumer { name: Arc::clone(&name), seen_at: now, active_at: None, pending: BTreeSet::new() };
            self.consumers.insert(name, consumer);
        }
        is_new
    }

    /// Says how many entries it owed, which are forgotten.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        self.name_bytes -= name.len();
        let removed = consumer.pending.iter().filter_map(|id| self.pending.remove_entry(id));
        match self.undo.running() {
            Some(undo) => undo.note_removed(removed),
            None => removed.for_each(drop),
        }
        Some(consumer.pending.len())
    }

    /// Makes an entry pending for a consumer that the group has just met, whoever had it.
    pub fn assign(&mut self, id: StreamId, name: &[u8], at: Millis, count: u64) {
        self.before_change(id);
        let consumer = self.consumer_mut(name);
        consumer.active_at = Some(consumer.seen_at);
        let is_moved = consumer.pending.insert(id);
        let owner = Arc::clone(&consumer.name);
        if let Some(old) = self.pending.insert(id, Delivery { owner, at, count }).filter(|_| is_moved) {
            self.consumer_mut(&old.owner).pending.remove(&id);
        }
    }

    /// Notes that a pending entry was handed to its owner once more.
    pub fn repeat(&mut self, id: StreamId, now: Millis) {
        self.before_change(id);
        self.pending.entry(id).and_modify(|delivery| (delivery.at, delivery.count) = (now, delivery.next_count()));
    }

    /// Says whether the entry was pending.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        self.before_change(id);
        self.pending.remove(&id).is_some_and(|delivery| self.consumer_mut(&delivery.owner).pending.remove(&id))
    }

    /// An estimate in bytes.
    #[inline]
    pub(super) fn memory(&self) -> usize {
        const ARC_COUNTS: usize = 2 * size_of::<usize>();
        let pending = self.pending.len();
        let consumers = self.consumers.len();
        // Each consumer that owes anything has a tree of its own.
        let owed = btree_memory::<StreamId>(pending).max(pending.min(consumers) * btree_memory::<StreamId>(1));
        let names = self.name_bytes + consumers * ARC_COUNTS;
        btree_memory::<(StreamId, Delivery)>(pending) + btree_memory::<(Arc<[u8]>, Consumer)>(consumers) + owed + names
    }

    pub(super) fn into_garbage(self) -> Garbage {
        let owed = self.consumers.into_values().flat_map(|consumer| consumer.pending.into_iter().map(drop).chain([()]));
        Garbage::in_parts(self.pending).followed_by(Garbage::in_parts(owed))
    }

    pub(super) fn begin_snapshot(&mut self, meter: &UndoMeter) {
        let last = self.pending.last_key_value().map_or(StreamId::MIN, |(&id, _)| id);
        self.undo.begin(OrderedUndo::new(..=last, meter));
    }

    /// For a group that has been removed. Says whether a snapshot needs it, which then answers for its memory.
    pub(super) fn leave_to_snapshot(&mut self) -> bool {
        let memory = self.memory();
        self.undo.running().map(|undo| undo.pin(memory)).is_some()
    }

    /// The next pending entry as it was when the snapshot began.
    pub(super) fn read_snapshot(&mut self) -> Option<(StreamId, Cow<'_, Delivery>)> {
        self.undo.state().read_map(&self.pending)
    }

    pub(super) fn end_snapshot(&mut self) -> Garbage {
        self.undo.end()
    }

    #[inline]
    fn before_change(&mut self, id: StreamId) {
        if let Some(undo) = self.undo.running() {
            undo.before_change(id, self.pending.get(&id).map(Cow::Borrowed));
        }
    }

    fn consumer_mut(&mut self, name: &[u8]) -> &mut Consumer {
        self.consumers.get_mut(name).expect("the group knows this consumer")
    }
}

impl Part for Delivery {
    fn memory(&self) -> usize {
        size_of::<Self>()
    }
}

impl Delivery {
    pub fn idle(&self, now: Millis) -> Millis {
        now.saturating_sub(self.at)
    }

    pub fn next_count(&self) -> u64 {
        self.count.wrapping_add(1)
    }
}
