//! A key with all that belongs to it, in one allocation.
//!
//! ```text
//! flags (1) | access (3) | key length (1, or 9 if long) | key | deadline (8, if any) | value
//! ```
//!
//! The value is its packed bytes, or the address of an `Arc` that holds its large form.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use picket_rdb::{self as rdb, Extent, ValueType, write};

use super::Millis;
use crate::settings::Packing;
use crate::store::{DataType, InvalidValue, Kind, NewValue, Value, for_kind};
use crate::structures::block::Block;
use crate::structures::garbage::Garbage;
use crate::structures::table::block_item;
use crate::structures::undo::UndoMeter;

const KIND: u8 = 0b1111;
const LARGE: u8 = 1 << 4;
const HAS_DEADLINE: u8 = 1 << 5;
const PARTS_EXPIRE: u8 = 1 << 6;
const MARK: u8 = 1 << 7;
const _: () = assert!(Kind::ALL.len() <= KIND as usize + 1, "each kind's number fits in the flags");

const KEY_LEN_AT: usize = 4;
const LONG_KEY: u8 = u8::MAX;
const WORD: usize = size_of::<u64>();

/// A value of more bytes than this is freed and saved in pieces.
const HEAVY: usize = 64 * 1024;
/// What a step of saving costs however little it writes, in the bytes that could be copied in that time.
const STEP_COST: usize = 32;

/// With `LARGE` set, the value is the address of an `Arc` of the kind's type, and the entry owns one of its counts.
/// Only an [alias](Self::alias) ever owns another.
pub struct Entry(Block);

impl Entry {
    #[inline]
    pub fn new<T: DataType>(key: &[u8], value: NewValue<T>, deadline: Option<Millis>) -> Self {
        let mut entry = match value {
            NewValue::Packed(bytes) => Self::assemble(T::KIND as u8, key, deadline, &bytes),
            NewValue::Large(large) => Self::assemble(T::KIND as u8 | LARGE, key, deadline, &leak(large)),
        };
        entry.note_parts::<T>();
        entry
    }

    #[inline]
    fn assemble(flags: u8, key: &[u8], deadline: Option<Millis>, value: &[u8]) -> Self {
        let flags = flags & !HAS_DEADLINE | if deadline.is_some() { HAS_DEADLINE } else { 0 };
        let head = [flags, 0, 0, 0, key.len().min(LONG_KEY.into()) as u8];
        let long_len = key.len().to_ne_bytes();
        let time = deadline.unwrap_or(0).to_ne_bytes();
        let long_len = if head[KEY_LEN_AT] == LONG_KEY { &long_len[..] } else { &[] };
        Self(Block::concat(&[&head, long_len, key, if deadline.is_some() { &time } else { &[] }, value]))
    }

    /// From what an RDB file or a DUMP payload holds. It needs no engine, and so no lock.
    pub fn load(
        key: &[u8],
        value: rdb::Value,
        deadline: Option<Millis>,
        packing: &Packing,
    ) -> Result<Self, InvalidValue> {
        for_kind!(Kind::of(&value)?, T => Ok(Self::new(key, T::load(value, packing)?, deadline)))
    }

    /// From the first piece of a value. [`add_piece`](Self::add_piece) takes the others.
    pub fn load_first_piece(key: rdb::Key, extent: Extent, packing: &Packing) -> Result<Self, InvalidValue> {
        for_kind!(Kind::of(&key.value)?, T => {
            let mut large = T::empty(packing);
            large.add_piece(key.value, extent, packing)?;
            Ok(Self::new(key.name, NewValue::Large(large), key.deadline))
        })
    }

    /// The same value and deadline under another key.
    pub fn renamed(mut self, key: &[u8]) -> Self {
        let entry = self.with_same_bytes(key);
        // The count of a large value has gone to the new entry.
        self.set_flag(LARGE, false);
        entry
    }

    /// A copy of the value, with its deadline, under another key.
    pub fn copied(&self, key: &[u8]) -> Self {
        if !self.has(LARGE) {
            return self.with_same_bytes(key);
        }
        let mut entry =
            for_kind!(self.kind(), T => Self::new(key, NewValue::Large(T::clone(&self.handle())), self.deadline()));
        entry.set_access(self.access());
        entry
    }

    /// A second entry for the very same large value, which lives until both are dropped. Changes show through both.
    ///
    /// # Safety
    /// While a reference to the value from one of the two is alive, the other is not used. So neither goes to another
    /// thread by itself.
    pub(super) unsafe fn alias(&self) -> Self {
        for_kind!(self.kind(), T => std::mem::forget(Arc::clone(&self.handle::<T>())));
        self.with_same_bytes(self.key())
    }

    /// The caller sees to the count of a large value.
    fn with_same_bytes(&self, key: &[u8]) -> Self {
        let mut entry = Self::assemble(self.0[0], key, self.deadline(), self.value_bytes());
        entry.set_access(self.access());
        entry
    }

    /// What tells a large value from all others, for as long as it has an alias.
    pub(super) fn large_address(&self) -> usize {
        assert!(self.has(LARGE), "the value is large");
        self.word_at(self.value_start()) as usize
    }

    /// Says whether there was more to fetch than came with the key.
    #[inline]
    pub(super) fn prefetch_value(&self) -> bool {
        self.0.prefetch_rest()
    }

    pub(super) fn reallocate(&mut self) {
        self.0.reallocate();
    }

    /// See [`DataType::reallocate`]. A value that is shared stays.
    pub(super) fn reallocate_large(&mut self, piece: usize) -> bool {
        if !self.is_large() || self.is_shared() {
            return false;
        }
        for_kind!(self.kind(), T => {
            if piece == 0 {
                let large = Arc::clone(&self.handle::<T>());
                self.release_large();
                self.set_value(NewValue::Large(Arc::unwrap_or_clone(large)));
            }
            self.large_mut::<T>().reallocate(piece)
        })
    }

    pub(super) fn is_large(&self) -> bool {
        self.has(LARGE)
    }

    #[inline(always)]
    pub fn key(&self) -> &[u8] {
        &self.0[self.key_range()]
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::ALL[usize::from(self.0[0] & KIND)]
    }

    #[inline(always)]
    pub fn deadline(&self) -> Option<Millis> {
        self.has(HAS_DEADLINE).then(|| self.word_at(self.key_range().end))
    }

    /// The earliest deadline of the key or of any part of its value.
    #[inline(always)]
    pub fn next_deadline(&self) -> Option<Millis> {
        if self.has(PARTS_EXPIRE) { self.next_deadline_with_parts() } else { self.deadline() }
    }

    #[cold]
    fn next_deadline_with_parts(&self) -> Option<Millis> {
        for_kind!(self.kind(), T => T::next_deadline(self.own_value())).into_iter().chain(self.deadline()).min()
    }

    /// `None` if the key holds another type.
    #[inline(always)]
    pub fn value<T: DataType>(&self) -> Option<Value<'_, T>> {
        if !self.holds::<T>() {
            None
        } else if self.has(LARGE) {
            // SAFETY: the entry keeps the value alive, and changes it only through `&mut self`.
            Some(Value::Large(unsafe { &*Arc::as_ptr(&self.handle::<T>()) }))
        } else {
            Some(Value::Packed(self.value_bytes()))
        }
    }

    /// For a caller that has checked the type.
    #[inline(always)]
    pub(super) fn own_value<T: DataType>(&self) -> Value<'_, T> {
        self.value().expect("the entry holds this type")
    }

    pub fn encoding(&self) -> &'static str {
        for_kind!(self.kind(), T => T::encoding(self.own_value()))
    }

    /// An estimate in bytes.
    pub fn memory(&self) -> usize {
        self.0.memory() + if self.has(LARGE) { for_kind!(self.kind(), T => self.handle::<T>().memory()) } else { 0 }
    }

    #[inline(always)]
    pub fn is_heavy(&self) -> bool {
        self.has(LARGE) && self.memory() > HEAVY
    }

    /// Frees the entry, and returns its large value unless that is shared.
    pub(super) fn into_garbage(self) -> Option<Garbage> {
        if !self.has(LARGE) {
            return None;
        }
        for_kind!(self.kind(), T => {
            let large = Arc::clone(&self.handle::<T>());
            drop(self);
            Arc::into_inner(large).map(DataType::into_garbage)
        })
    }

    /// Whether a snapshot is still reading the value.
    pub(super) fn is_shared(&self) -> bool {
        self.has(LARGE) && for_kind!(self.kind(), T => Arc::strong_count(&self.handle::<T>()) > 1)
    }

    #[inline]
    pub fn rdb_type(&self) -> ValueType {
        for_kind!(self.kind(), T => T::rdb_type(self.own_value()))
    }

    /// Writes the value's body alone.
    #[inline]
    pub fn save_value(&self, out: &mut Vec<u8>) {
        for_kind!(self.kind(), T => T::save(self.own_value(), out));
    }

    /// The value as DUMP gives it, marked with the oldest version that can read it.
    pub fn dump(&self) -> Vec<u8> {
        let value_type = self.rdb_type();
        let mut payload = vec![value_type as u8];
        self.save_value(&mut payload);
        write::seal_payload(&mut payload, 0, value_type.oldest_version());
        payload
    }

    /// Writes the key's whole record.
    #[inline]
    pub fn save(&self, out: &mut Vec<u8>) {
        write::key(out, self.key(), self.deadline(), self.rdb_type());
        self.save_value(out);
    }

    /// Writes the start of a large value's record. [`save_piece`](Self::save_piece) writes the rest, as it is now.
    pub(super) fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        write::key(out, self.key(), self.deadline(), self.rdb_type());
        for_kind!(self.kind(), T => self.large_mut::<T>().begin_save(out, meter));
    }

    /// Works for about as long as it takes to copy `budget` bytes. Says whether there is more.
    pub(super) fn save_piece(&mut self, out: &mut Vec<u8>, budget: usize) -> bool {
        out.reserve(budget + budget / 4);
        let mut enough = out.len() + budget;
        for_kind!(self.kind(), T => {
            let large = self.large_mut::<T>();
            while large.save_step(out) {
                enough = enough.saturating_sub(STEP_COST);
                if out.len() >= enough {
                    return true;
                }
            }
        });
        false
    }

    pub(super) fn end_save(&mut self) -> Garbage {
        for_kind!(self.kind(), T => self.large_mut::<T>().end_save())
    }

    /// For an entry that was [made of a first piece](Self::load_first_piece), and is in no keyspace yet.
    pub fn add_piece(&mut self, piece: rdb::Value, extent: Extent, packing: &Packing) -> Result<(), InvalidValue> {
        for_kind!(self.kind(), T => {
            self.large_mut::<T>().add_piece(piece, extent, packing)?;
            self.note_parts::<T>();
        });
        Ok(())
    }

    /// When or how often the key was used, in 24 bits.
    #[inline]
    pub fn access(&self) -> u32 {
        u32::from_le_bytes(self.0[..4].try_into().expect("four bytes")) >> 8
    }

    #[inline]
    pub fn set_access(&mut self, access: u32) {
        self.0[1..4].copy_from_slice(&access.to_le_bytes()[..3]);
    }

    /// The bit by which a snapshot tells what it has saved.
    #[inline]
    pub(super) fn mark(&self) -> bool {
        self.has(MARK)
    }

    #[inline]
    pub(super) fn set_mark(&mut self, mark: bool) {
        self.set_flag(MARK, mark);
    }

    #[inline(always)]
    pub(super) fn set_deadline(&mut self, deadline: Option<Millis>) {
        if deadline.is_some() || self.has(HAS_DEADLINE) {
            let time = deadline.map(Millis::to_ne_bytes);
            self.0.splice(self.key_range().end..self.value_start(), &[time.as_ref().map_or(&[], |time| time)]);
            self.set_flag(HAS_DEADLINE, deadline.is_some());
        }
    }

    /// Keeps the key, the deadline and the access record. The old value is freed at once.
    #[inline(always)]
    pub(super) fn set_value<T: DataType>(&mut self, value: NewValue<T>) {
        self.release_large();
        let range = self.value_start()..self.0.len();
        self.0[0] = self.0[0] & !KIND | T::KIND as u8;
        match value {
            NewValue::Packed(bytes) => self.0.splice(range, &[&bytes]),
            NewValue::Large(large) => {
                self.0.splice(range, &[&leak(large)]);
                self.set_flag(LARGE, true);
            }
        }
        self.note_parts::<T>();
    }

    /// Brings the entry up to date with the deadlines inside its value, and says whether there are any.
    #[inline(always)]
    pub(super) fn note_parts<T: DataType>(&mut self) -> bool {
        let parts_expire = T::next_deadline(self.own_value()).is_some();
        self.set_flag(PARTS_EXPIRE, parts_expire);
        parts_expire
    }

    #[inline]
    pub(super) fn splice_packed(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        let start = self.packed_start();
        self.0.splice(start + range.start..start + range.end, parts);
    }

    #[inline]
    pub(super) fn packed_mut(&mut self) -> &mut [u8] {
        let start = self.packed_start();
        &mut self.0[start..]
    }

    #[inline]
    pub(super) fn large_mut<T: DataType>(&mut self) -> &mut T {
        // SAFETY: the entry stays borrowed for as long as the reference, and an alias is not used meanwhile.
        unsafe { &mut *Arc::as_ptr(&self.handle::<T>()).cast_mut() }
    }

    /// The entry's own count of its large value, which the caller must not give up.
    #[inline(always)]
    fn handle<T: DataType>(&self) -> ManuallyDrop<Arc<T>> {
        assert!(self.has(LARGE) && self.holds::<T>(), "the entry holds the large form of this type");
        let address = self.word_at(self.value_start()) as usize;
        // SAFETY: the address came from an `Arc` of the kind's type, which `holds` has shown to be `T`.
        ManuallyDrop::new(unsafe { Arc::from_raw(std::ptr::with_exposed_provenance(address)) })
    }

    #[inline(always)]
    fn release_large(&mut self) {
        #[inline(never)]
        fn release(entry: &mut Entry) {
            for_kind!(entry.kind(), T => {
                let handle = entry.handle::<T>();
                entry.set_flag(LARGE, false);
                drop(ManuallyDrop::into_inner(handle));
            });
        }
        if self.has(LARGE) {
            release(self);
        }
    }

    #[inline]
    fn holds<T: DataType>(&self) -> bool {
        self.0[0] & KIND == T::KIND as u8 && is_type_of_its_kind::<T>()
    }

    #[inline(always)]
    fn key_range(&self) -> Range<usize> {
        let (start, len) = match self.0[KEY_LEN_AT] {
            LONG_KEY => (KEY_LEN_AT + 1 + WORD, self.word_at(KEY_LEN_AT + 1) as usize),
            short => (KEY_LEN_AT + 1, usize::from(short)),
        };
        start..start + len
    }

    #[inline(always)]
    fn value_start(&self) -> usize {
        self.key_range().end + if self.has(HAS_DEADLINE) { WORD } else { 0 }
    }

    #[inline]
    fn packed_start(&self) -> usize {
        assert!(!self.has(LARGE), "the value is packed");
        self.value_start()
    }

    #[inline(always)]
    fn value_bytes(&self) -> &[u8] {
        &self.0[self.value_start()..]
    }

    #[inline]
    fn word_at(&self, at: usize) -> u64 {
        u64::from_ne_bytes(self.0[at..at + WORD].try_into().expect("a word"))
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.0[0] & flag != 0
    }

    #[inline]
    fn set_flag(&mut self, flag: u8, set: bool) {
        self.0[0] = self.0[0] & !flag | if set { flag } else { 0 };
    }
}

/// Settled at compile time. It keeps a second type that claims a kind from being mistaken for the first.
#[inline]
fn is_type_of_its_kind<T: DataType>() -> bool {
    for_kind!(T::KIND, Registered => TypeId::of::<Registered>() == TypeId::of::<T>())
}

fn leak<T: DataType>(large: T) -> [u8; WORD] {
    assert!(is_type_of_its_kind::<T>(), "each kind has one type");
    Arc::into_raw(Arc::new(large)).expose_provenance().to_ne_bytes()
}

impl Drop for Entry {
    #[inline]
    fn drop(&mut self) {
        self.release_large();
    }
}

block_item!(Entry);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::store::types::string::Str;

    proptest! {
        #[test]
        fn each_part_changes_alone(
            key in prop::collection::vec(any::<u8>(), 0..400),
            steps in prop::collection::vec((prop_oneof![0..600_usize, Just(70_000)], any::<Option<u64>>()), 1..8),
            access in 0..1_u32 << 24,
        ) {
            let mut entry = Entry::new(&key, Str::new(b""), None);
            entry.set_access(access);
            for (len, deadline) in steps {
                let value = vec![len as u8; len];
                entry.set_deadline(deadline);
                entry.set_value(Str::new(&value));
                entry = entry.copied(b"other").renamed(&key);
                prop_assert_eq!(entry.own_value::<Str>().bytes(), value);
                prop_assert_eq!((entry.key(), entry.deadline(), entry.access()), (&key[..], deadline, access));
            }
        }
    }

    #[test]
    fn a_large_value_lives_as_long_as_its_alias_and_a_copy_has_none() {
        let entry = Entry::new(b"a", Str::new(vec![1; 100_000]), None);
        // SAFETY: the two are used in turn.
        let alias = unsafe { entry.alias() };
        assert!(entry.is_shared() && !entry.copied(b"b").is_shared());
        let entry = entry.renamed(b"c");
        assert_eq!(entry.large_address(), alias.large_address());
        assert!(entry.into_garbage().is_none() && !alias.is_shared());
        assert_eq!(alias.own_value::<Str>().bytes(), [1; 100_000]);
    }
}
