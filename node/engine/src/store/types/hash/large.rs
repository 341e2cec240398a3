//! The large form of a hash: a table of fields, and an index of those that have deadlines.

use std::collections::BTreeSet;

use picket_commands::Millis;
use picket_rdb::Field;

use super::field::Record;
use super::saving::Saving;
use crate::structures::table::Table;
use crate::structures::undo::{InSnapshot, Part};

#[derive(Clone, Default)]
pub struct Hash {
    pub(super) table: Table<Record>,
    /// Each with the table's hash of its field's name, which is keyed and long enough to stand for the name.
    pub(super) deadlines: BTreeSet<(Millis, u64)>,
    /// Of the records.
    pub(super) bytes: usize,
    pub(super) saving: InSnapshot<Saving>,
}

impl Hash {
    /// Says whether the field is new.
    #[inline]
    pub(super) fn put(&mut self, field: Field) -> bool {
        self.before_change(field.name);
        let hash = self.table.hash(field.name);
        let Some(position) = self.table.find(hash, field.name) else {
            let record = Record::new(field);
            self.bytes += record.memory();
            self.table.insert(hash, record);
            self.move_deadline(hash, None, field.deadline);
            return true;
        };
        let record = self.table.at_mut(position);
        let old_deadline = record.field().deadline;
        self.bytes -= record.memory();
        record.overwrite(field);
        self.bytes += record.memory();
        self.move_deadline(hash, old_deadline, field.deadline);
        false
    }

    /// The field exists.
    pub(super) fn set_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        self.before_change(name);
        let hash = self.table.hash(name);
        let position = self.table.find(hash, name).expect("the field exists");
        let record = self.table.at_mut(position);
        self.bytes -= record.memory();
        let old = record.replace_deadline(deadline);
        self.bytes += record.memory();
        self.move_deadline(hash, old, deadline);
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> bool {
        let hash = self.table.hash(name);
        let Some(position) = self.table.find(hash, name) else { return false };
        let record = self.table.remove(position);
        self.bytes -= record.memory();
        self.move_deadline(hash, record.field().deadline, None);
        if let Some(saving) = self.saving.running() {
            saving.undo.note_removed(&self.table, record);
        }
        true
    }

    /// The fields whose deadline comes before `horizon`.
    pub(super) fn due(&self, horizon: Millis) -> impl Iterator<Item = Field<'_>> {
        self.deadlines.range(..(horizon, 0)).filter_map(|&(_, hash)| self.table.with_hash(hash)).map(Record::field)
    }

    #[inline]
    fn before_change(&mut self, name: &[u8]) {
        if let Some(saving) = self.saving.running() {
            saving.undo.before_change(&self.table, name);
        }
    }

    #[inline]
    fn move_deadline(&mut self, hash: u64, old: Option<Millis>, new: Option<Millis>) {
        if old != new {
            if let Some(old) = old {
                self.deadlines.remove(&(old, hash));
            }
            self.deadlines.extend(new.map(|new| (new, hash)));
        }
    }
}
