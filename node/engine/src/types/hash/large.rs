//! The large form of a hash: a table of fields, and an index of those that have deadlines.

use std::collections::BTreeSet;

use picket_rdb::Field;

use super::field::Record;
use crate::keyspace::Millis;
use crate::structures::table::Table;

#[derive(Clone, Default)]
pub struct Hash {
    pub(super) table: Table<Record>,
    /// Each with its field's name.
    pub(super) deadlines: BTreeSet<(Millis, Box<[u8]>)>,
}

impl Hash {
    /// Says whether the field is new.
    #[inline]
    pub(super) fn put(&mut self, field: Field) -> bool {
        let hash = self.table.hash(field.name);
        let Some(position) = self.table.find(hash, field.name) else {
            self.table.insert(hash, Record::new(field));
            self.move_deadline(field.name, None, field.deadline);
            return true;
        };
        let record = self.table.at_mut(position);
        let old_deadline = record.field().deadline;
        record.overwrite(field);
        self.move_deadline(field.name, old_deadline, field.deadline);
        false
    }

    /// The field exists.
    pub(super) fn set_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        let position = self.table.find(self.table.hash(name), name).expect("the field exists");
        let old = self.table.at_mut(position).replace_deadline(deadline);
        self.move_deadline(name, old, deadline);
    }

    pub(super) fn remove(&mut self, name: &[u8]) -> bool {
        let Some(record) = self.table.remove_key(name) else { return false };
        self.move_deadline(name, record.field().deadline, None);
        true
    }

    #[inline]
    fn move_deadline(&mut self, name: &[u8], old: Option<Millis>, new: Option<Millis>) {
        if old != new {
            let mut entry = (old.unwrap_or(0), Box::from(name));
            if old.is_some() {
                self.deadlines.remove(&entry);
            }
            if let Some(new) = new {
                entry.0 = new;
                self.deadlines.insert(entry);
            }
        }
    }
}
