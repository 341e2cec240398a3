//! The undo of named members, which may be read in any order.

use super::{Charge, Part, UndoMeter};
use crate::structures::block::Block;
use crate::structures::table::{CURSOR_BITS, Item, Table, block_item};

/// Its owner walks the members, and passes over those that [have changed](Self::has_changed).
pub struct MemberUndo<M> {
    changed: Table<Name>,
    /// What those were, if the walk had not reached them.
    old: Vec<M>,
    charge: Charge,
}

struct Name(Block);

impl Name {
    fn key(&self) -> &[u8] {
        &self.0
    }
}

block_item!(Name);

impl<M: Part> MemberUndo<M> {
    pub fn new(meter: &UndoMeter) -> Self {
        Self { changed: Table::default(), old: Vec::new(), charge: Charge::new(meter) }
    }

    /// `unread` gives a copy of the member, if there is one that the walk has not reached.
    pub fn before_change(&mut self, name: &[u8], unread: impl FnOnce() -> Option<M>) {
        let hash = self.changed.hash(name);
        if self.changed.find(hash, name).is_none() {
            self.changed.insert(hash, Name(Block::concat(&[name])));
            self.charge.add_part(name.len());
            if let Some(member) = unread() {
                self.charge.add_part(member.memory());
                self.old.push(member);
            }
        }
    }

    #[inline]
    pub fn has_changed(&self, name: &[u8]) -> bool {
        !self.changed.is_empty() && self.changed.get(name).is_some()
    }

    #[inline]
    pub fn take_old(&mut self) -> Option<M> {
        let member = self.old.pop()?;
        self.charge.remove_part(member.memory());
        Some(member)
    }
}

/// The undo of a [`Table`], which is walked in the order of its hashes.
pub struct TableUndo<M> {
    members: MemberUndo<M>,
    /// As [`Table::scan`] takes it. `None` at the end.
    cursor: Option<u64>,
}

impl<M: Item + Part + Clone> TableUndo<M> {
    pub fn new(meter: &UndoMeter) -> Self {
        Self { members: MemberUndo::new(meter), cursor: Some(0) }
    }

    #[inline(never)]
    pub fn before_change(&mut self, table: &Table<M>, name: &[u8]) {
        if self.is_unread(table, name) {
            self.members.before_change(name, || table.get(name).cloned());
        }
    }

    /// Takes one step, which mostly visits one member as it was. Says whether there was a step to take.
    #[inline]
    pub fn read(&mut self, table: &Table<M>, mut visit: impl FnMut(&M)) -> bool {
        if let Some(member) = self.members.take_old() {
            visit(&member);
            return true;
        }
        let Some(cursor) = self.cursor else { return false };
        let next = table.scan(cursor, 1, |_, member| {
            // After a merge of segments, a scan starts a little before its cursor.
            if self.is_unread(table, member.key()) && !self.members.has_changed(member.key()) {
                visit(member);
            }
        });
        self.cursor = Some(next).filter(|&next| next != 0);
        true
    }

    #[inline]
    fn is_unread(&self, table: &Table<M>, name: &[u8]) -> bool {
        self.cursor.is_some_and(|cursor| table.hash(name) >> (64 - CURSOR_BITS) >= cursor)
    }
}
