//! The consumer groups of one stream.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::Group;
use crate::structures::btree_memory;
use crate::structures::garbage::Garbage;

/// It reads as a map. Changes go through its own methods, which keep count of the memory.
#[derive(Clone)]
pub struct Groups {
    by_name: BTreeMap<Box<[u8]>, Group>,
    /// Of the groups and their names.
    bytes: usize,
}

impl Groups {
    pub(super) const fn new() -> Self {
        Self { by_name: BTreeMap::new(), bytes: 0 }
    }

    pub fn insert(&mut self, name: &[u8], group: Group) {
        self.remove(name);
        self.bytes += name.len() + group.memory();
        self.by_name.insert(name.into(), group);
    }

    /// Says whether there was such a group.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(group) = self.by_name.remove(name) else { return false };
        self.bytes -= name.len() + group.memory();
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
