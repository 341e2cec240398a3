//! The consumer groups of one stream.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Deref;

use super::{Delivery, Group, StreamId};
use crate::structures::btree_memory;
use crate::structures::garbage::Garbage;
use crate::structures::undo::{InSnapshot, UndoMeter};

/// It reads as a map. Changes go through its own methods, which keep count of the memory.
#[derive(Clone)]
pub struct Groups {
    by_name: BTreeMap<Box<[u8]>, Group>,
    /// Of the groups and their names.
    bytes: usize,
    /// Groups that were removed while a snapshot had yet to end.
    removed: InSnapshot<BTreeMap<Box<[u8]>, Group>>,
}

impl Groups {
    pub(super) const fn new() -> Self {
        Self { by_name: BTreeMap::new(), bytes: 0, removed: InSnapshot::NONE }
    }

    pub fn insert(&mut self, name: &[u8], group: Group) {
        self.remove(name);
        self.bytes += name.len() + group.memory();
        self.by_name.insert(name.into(), group);
    }

    /// Says whether there was such a group.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(mut group) = self.by_name.remove(name) else { return false };
        self.bytes -= name.len() + group.memory();
        if group.leave_to_snapshot() {
            self.removed.state().insert(name.into(), group);
        }
        true
    }

    /// `None` if there is no such group.
    #[inline]
    pub fn change<R>(&mut self, name: &[u8], work: impl FnOnce(&mut Group) -> R) -> Option<R> {
        let group = self.by_name.get_mut(name)?;
        self.bytes -= group.memory();
        let result = work(group);
        self.bytes += group.memory();
        Some(result)
    }

    pub(super) fn begin_snapshot(&mut self, meter: &UndoMeter) {
        self.removed.begin(BTreeMap::new());
        self.by_name.values_mut().for_each(|group| group.begin_snapshot(meter));
    }

    /// The next pending entry of a group, as it was when the snapshot began.
    pub(super) fn read_snapshot(&mut self, name: &[u8]) -> Option<(StreamId, Cow<'_, Delivery>)> {
        let group = self.removed.state().get_mut(name).or_else(|| self.by_name.get_mut(name));
        group.expect("the snapshot has this group").read_snapshot()
    }

    pub(super) fn end_snapshot(&mut self) -> Garbage {
        let undos: Vec<_> = self.by_name.values_mut().map(Group::end_snapshot).collect();
        self.removed.end().followed_by(Garbage::in_parts(undos))
    }

    pub(super) fn memory(&self) -> usize {
        btree_memory::<(Box<[u8]>, Group)>(self.by_name.len()) + self.bytes
    }

    pub(super) fn into_garbage(self) -> Garbage {
        Garbage::in_parts(self.by_name.into_values().flat_map(Group::into_garbage))
    }
}

impl Deref for Groups {
    type Target = BTreeMap<Box<[u8]>, Group>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}
