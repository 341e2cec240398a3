//! Writes a hash in RDB format, and takes one in piece by piece.

use picket_rdb::write::{self, ExpiringHashWriter};
use picket_rdb::{self as rdb, Extent, Field};

use super::field::Record;
use super::{Hash, REPEATED_FIELD, check_deadlines};
use crate::settings::Packing;
use crate::structures::garbage::Garbage;
use crate::structures::undo::{TableUndo, UndoMeter};
use crate::types::pieces::OTHER_TYPE;
use crate::types::{DataType, InPieces, InvalidValue, Value};

/// Writes fields with their deadlines, if any of them has one.
pub(super) struct FieldWriter(Option<ExpiringHashWriter>);

impl FieldWriter {
    pub fn begin(out: &mut Vec<u8>, hash: Value<Hash>) -> Self {
        let Some(earliest) = Hash::next_deadline(hash) else {
            write::length(out, hash.count());
            return Self(None);
        };
        Self(Some(ExpiringHashWriter::begin(out, hash.count(), earliest)))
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
    writer: FieldWriter,
    pub undo: TableUndo<Record>,
}

impl InPieces for Hash {
    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        let writer = FieldWriter::begin(out, Value::Large(self));
        self.saving.begin(Saving { writer, undo: TableUndo::new(meter) });
    }

    #[inline]
    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        let Saving { writer, undo } = self.saving.state();
        undo.read(&self.table, |record| writer.write(out, record.field()))
    }

    fn end_save(&mut self) -> Garbage {
        self.saving.end()
    }

    fn empty(_: &Packing) -> Self {
        Self::default()
    }

    fn add_piece(&mut self, piece: rdb::Value, _: Extent, _: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::Hash(mut fields) = piece else { return Err(OTHER_TYPE) };
        check_deadlines(&fields)?;
        if fields.all(|field| self.put(field)) { Ok(()) } else { Err(REPEATED_FIELD) }
    }
}
