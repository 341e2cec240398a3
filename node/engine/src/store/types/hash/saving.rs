//! Writes a hash in RDB format.

use picket_commands::Millis;
use picket_rdb::Field;
use picket_rdb::write::{self, ExpiringHashWriter};

use super::field::Record;
use crate::structures::undo::TableUndo;

/// Writes fields with their deadlines, if any of them has one.
pub(super) struct FieldWriter(Option<ExpiringHashWriter>);

impl FieldWriter {
    /// `earliest` is the first of their deadlines.
    pub fn begin(out: &mut Vec<u8>, count: usize, earliest: Option<Millis>) -> Self {
        let Some(earliest) = earliest else {
            write::length(out, count);
            return Self(None);
        };
        Self(Some(ExpiringHashWriter::begin(out, count, earliest)))
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>, field: Field) {
        match &self.0 {
            Some(writer) => writer.field(out, field.name, field.value, field.deadline),
            None => {
                write::string(out, field.name);
                write::string(out, field.value);
            }
        }
    }
}

/// A save in steps.
pub(super) struct Saving {
    pub writer: FieldWriter,
    pub undo: TableUndo<Record>,
}
