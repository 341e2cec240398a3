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

impl<M: Item + Part> MemberUndo<M> {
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
                self.keep(member);
            }
        }
    }

    /// Takes over a member that was removed before the walk reached it, which costs less than freeing it.
    ///
    /// Its name need not be noted: the walk cannot meet it any more, and to add it again is a change.
    #[inline]
    pub fn note_removed(&mut self, member: M) {
        if !self.has_changed(member.key()) {
            self.keep(member);
        }
    }

    #[inline]
    fn keep(&mut self, member: M) {
        self.charge.add(Self::memory_of(&member));
        self.old.push(member);
    }

    /// With its place in `old`, of which half may be spare room.
    #[inline]
    fn memory_of(member: &M) -> usize {
        member.memory() + 2 * size_of::<M>()
    }

    #[inline]
    pub fn has_changed(&self, name: &[u8]) -> bool {
        !self.changed.is_empty() && self.changed.get(name).is_some()
    }

    #[inline]
    pub fn take_old(&mut self) -> Option<M> {
        let member = self.old.pop()?;
        self.charge.remove(Self::memory_of(&member));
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

    /// For a member that has just left `table`, in place of [`before_change`](Self::before_change).
    #[inline(never)]
    pub fn note_removed(&mut self, table: &Table<M>, member: M) {
        if self.is_unread(table, member.key()) {
            self.members.note_removed(member);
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
