//! A field of a hash, laid out the same in a packed hash and in a block of a large one:
//!
//! ```text
//! name length | value length * 2 + has a deadline | name | value | deadline (8, if any)
//! ```

use picket_commands::Millis;
use picket_rdb::Field;

use crate::structures::block::Block;
use crate::structures::packed::{self, Varint};
use crate::structures::table::block_item;
use crate::structures::undo::Part;

/// Calls `write` with the parts of the field's layout, and `trailer` after them.
#[inline(always)]
pub fn encode<R>(field: Field, trailer: &[u8], write: impl FnOnce(&[&[u8]]) -> R) -> R {
    let lengths = lengths(field);
    let deadline = field.deadline.map(Millis::to_le_bytes);
    write(&[&lengths, field.name, field.value, bytes_of(&deadline), trailer])
}

#[inline(always)]
pub fn size(field: Field) -> usize {
    lengths(field).len() + field.name.len() + field.value.len() + field.deadline.map_or(0, |time| size_of_val(&time))
}

#[inline(always)]
fn lengths(field: Field) -> Varint {
    Varint::pair(field.name.len() as u64, (field.value.len() as u64) << 1 | u64::from(field.deadline.is_some()))
}

#[inline]
fn bytes_of(deadline: &Option<[u8; size_of::<Millis>()]>) -> &[u8] {
    deadline.as_ref().map_or(&[], |bytes| bytes)
}

/// Takes a field off the front.
#[inline(always)]
pub fn take<'a>(run: &mut &'a [u8]) -> Field<'a> {
    let name_length = packed::take_number(run) as usize;
    let value_length = packed::take_number(run) as usize;
    let mut next = |size| run.split_off(..size).expect("a field is whole");
    let name = next(name_length);
    let value = next(value_length >> 1);
    let deadline = (value_length & 1 == 1).then(|| next(size_of::<Millis>()).try_into().expect("eight bytes"));
    Field { name, value, deadline: deadline.map(Millis::from_le_bytes) }
}

#[inline]
pub fn all(mut run: &[u8]) -> impl Iterator<Item = Field<'_>> + Clone {
    std::iter::from_fn(move || (!run.is_empty()).then(|| take(&mut run)))
}

/// A field in an allocation of its own.
#[derive(Clone)]
pub struct Record(Block);

impl Record {
    #[inline]
    pub fn new(field: Field) -> Self {
        Self(encode(field, &[], Block::concat))
    }

    #[inline]
    pub fn field(&self) -> Field<'_> {
        take(&mut &self.0[..])
    }

    /// `field` has the same name.
    #[inline]
    pub fn overwrite(&mut self, field: Field) {
        encode(field, &[], |parts| self.0.splice(0..self.0.len(), parts));
    }

    pub fn replace_deadline(&mut self, deadline: Option<Millis>) -> Option<Millis> {
        let old = self.field().deadline;
        let end = self.0.len();
        let flag_at = packed::prefix(self.key()).len();
        self.0
            .splice(end - old.map_or(0, |old| size_of_val(&old))..end, &[bytes_of(&deadline.map(Millis::to_le_bytes))]);
        self.0[flag_at] = self.0[flag_at] & !1 | u8::from(deadline.is_some());
        old
    }

    pub fn reallocate(&mut self) {
        self.0.reallocate();
    }

    #[inline]
    fn key(&self) -> &[u8] {
        self.field().name
    }
}

block_item!(Record);

impl Part for Record {
    #[inline]
    fn memory(&self) -> usize {
        self.0.memory()
    }
}
