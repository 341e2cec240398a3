//! Saving and loading a large value in pieces, so that neither takes long at a stretch nor needs the value twice.

use picket_rdb::{self as rdb, Extent};

use super::{InvalidValue, Kind, NewValue, for_kind};
use crate::keyspace::Entry;
use crate::settings::Packing;
use crate::structures::garbage::Garbage;
use crate::structures::undo::UndoMeter;

pub(super) const OTHER_TYPE: InvalidValue = InvalidValue("a piece is of another type than its value");
pub(super) const OUT_OF_PLACE: InvalidValue = InvalidValue("a piece does not follow the one before it");

/// Implemented by a type's large form.
pub trait InPieces {
    /// Writes the start of the body that [`save`](super::DataType::save) would write now. Whatever is changed from
    /// here on goes to an [undo](crate::structures::undo) first.
    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter);

    /// Writes a little more of that body: an element, or some kilobytes of them. Says whether it may go on.
    fn save_step(&mut self, out: &mut Vec<u8>) -> bool;

    /// Gives up the undo, whether or not all was written.
    fn end_save(&mut self) -> Garbage;

    /// What the first piece is added to.
    fn empty(packing: &Packing) -> Self;

    fn add_piece(&mut self, piece: rdb::Value, extent: Extent, packing: &Packing) -> Result<(), InvalidValue>;
}

/// Builds an entry from the first piece of a value. [`Entry::add_piece`] takes the others.
pub fn load_first_piece(key: rdb::Key, extent: Extent, packing: &Packing) -> Result<Entry, InvalidValue> {
    for_kind!(Kind::of(&key.value), T => {
        let mut large = T::empty(packing);
        large.add_piece(key.value, extent, packing)?;
        Ok(Entry::new(key.name, NewValue::Large(large), key.deadline))
    })
}
