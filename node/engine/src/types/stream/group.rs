//! A consumer group: how far it has read, and which consumer still owes it which entry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use picket_rdb::{self as rdb, StreamId};

use crate::keyspace::Millis;
use crate::structures::btree_memory;
use crate::structures::garbage::Garbage;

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
    pub(super) fn load(saved: &rdb::Group) -> Self {
        let mut group =
            Self { last_delivered: saved.last_delivered, entries_read: saved.entries_read, ..Self::default() };
        for rdb::Consumer { name, seen_at, active_at, pending } in &saved.consumers {
            let name = Arc::from(&name[..]);
            for id in pending {
                let index = saved.pending.binary_search_by_key(id, |entry| entry.id).expect("the reader has checked");
                let (at, count) = (saved.pending[index].delivered_at, saved.pending[index].deliveries);
                group.pending.insert(*id, Delivery { owner: Arc::clone(&name), at, count });
            }
            let (seen_at, active_at, pending) = (*seen_at, *active_at, pending.iter().copied().collect());
            group.name_bytes += name.len();
            group.consumers.insert(Arc::clone(&name), Consumer { name, seen_at, active_at, pending });
        }
        group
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
        consumer.pending.iter().for_each(|id| _ = self.pending.remove(id));
        Some(consumer.pending.len())
    }

    /// Makes an entry pending for a consumer that the group has just met, whoever had it.
    pub fn assign(&mut self, id: StreamId, name: &[u8], at: Millis, count: u64) {
        let consumer = self.consumer_mut(name);
        consumer.active_at = Some(consumer.seen_at);
        let (is_moved, owner) = (consumer.pending.insert(id), Arc::clone(&consumer.name));
        if let Some(old) = self.pending.insert(id, Delivery { owner, at, count }).filter(|_| is_moved) {
            self.consumer_mut(&old.owner).pending.remove(&id);
        }
    }

    /// Notes that a pending entry was handed to its owner once more.
    pub fn repeat(&mut self, id: StreamId, now: Millis) {
        self.pending.entry(id).and_modify(|delivery| (delivery.at, delivery.count) = (now, delivery.next_count()));
    }

    /// Says whether the entry was pending.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        self.pending.remove(&id).is_some_and(|delivery| self.consumer_mut(&delivery.owner).pending.remove(&id))
    }

    /// An estimate in bytes.
    #[inline]
    pub(super) fn memory(&self) -> usize {
        const ARC_COUNTS: usize = 2 * size_of::<usize>();
        let (pending, consumers) = (self.pending.len(), self.consumers.len());
        // Each consumer that owes anything has a tree of its own.
        let owed = btree_memory::<StreamId>(pending).max(pending.min(consumers) * btree_memory::<StreamId>(1));
        let names = self.name_bytes + consumers * ARC_COUNTS;
        btree_memory::<(StreamId, Delivery)>(pending) + btree_memory::<(Arc<[u8]>, Consumer)>(consumers) + owed + names
    }

    pub(super) fn into_garbage(self) -> Garbage {
        let owed = self.consumers.into_values().flat_map(|consumer| consumer.pending.into_iter().map(drop).chain([()]));
        Garbage::in_parts(self.pending).followed_by(Garbage::in_parts(owed))
    }

    fn consumer_mut(&mut self, name: &[u8]) -> &mut Consumer {
        self.consumers.get_mut(name).expect("the group knows this consumer")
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
