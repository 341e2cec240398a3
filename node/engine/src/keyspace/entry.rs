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

use picket_rdb::{ValueType, write};

use super::Millis;
use crate::structures::block::Block;
use crate::structures::garbage::Garbage;
use crate::structures::table::block_item;
use crate::types::{DataType, Kind, NewValue, Output, Value, for_kind};

const KIND: u8 = 0b111;
const LARGE: u8 = 1 << 3;
const HAS_DEADLINE: u8 = 1 << 4;
const PARTS_EXPIRE: u8 = 1 << 5;
const MARK: u8 = 1 << 6;

const KEY_LEN_AT: usize = 4;
const LONG_KEY: u8 = u8::MAX;
const WORD: usize = size_of::<u64>();

/// A value of more bytes than this is neither freed nor encoded under the engine's lock.
const HEAVY: usize = 64 * 1024;

/// With `LARGE` set, the value is the address of an `Arc` of the kind's type, and the entry owns one of its counts.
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
        let (long_len, time) = (key.len().to_ne_bytes(), deadline.unwrap_or(0).to_ne_bytes());
        let long_len = if head[KEY_LEN_AT] == LONG_KEY { &long_len[..] } else { &[] };
        Self(Block::concat(&[&head, long_len, key, if deadline.is_some() { &time } else { &[] }, value]))
    }

    /// The same value and deadline under another key. A large value is shared until one of the two changes.
    pub fn with_key(&self, key: &[u8]) -> Self {
        if self.has(LARGE) {
            for_kind!(self.kind(), T => std::mem::forget(Arc::clone(&self.handle::<T>())));
        }
        let mut entry = Self::assemble(self.0[0], key, self.deadline(), self.value_bytes());
        entry.set_access(self.access());
        entry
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

    /// Copies a large value now, if it is shared.
    pub fn unshare(&mut self) {
        if self.has(LARGE) {
            for_kind!(self.kind(), T => _ = self.large_mut::<T>());
        }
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
    pub fn save_value(&self, out: &mut Output) {
        for_kind!(self.kind(), T => T::save(self.own_value(), out));
    }

    /// The value as DUMP gives it, marked with the oldest version that can read it.
    pub fn dump(&self) -> Vec<u8> {
        let value_type = self.rdb_type();
        let mut payload = vec![value_type as u8];
        self.save_value(&mut Output::new(&mut payload));
        write::seal_payload(&mut payload, 0, value_type.oldest_version());
        payload
    }

    /// Writes the key's whole record.
    #[inline]
    pub fn save(&self, out: &mut Output) {
        write::key(out.bytes, self.key(), self.deadline(), self.rdb_type());
        self.save_value(out);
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

    /// Copies the value first if it is shared.
    #[inline]
    pub(super) fn large_mut<T: DataType>(&mut self) -> &mut T {
        let mut handle = self.handle::<T>();
        let large: *mut T = Arc::make_mut(&mut handle);
        let start = self.value_start();
        self.0[start..].copy_from_slice(&Arc::as_ptr(&handle).expose_provenance().to_ne_bytes());
        // SAFETY: the entry now holds the only count of the value, and stays borrowed for as long as the reference.
        unsafe { &mut *large }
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
    use crate::types::string::Text;

    proptest! {
        #[test]
        fn each_part_changes_alone(
            key in prop::collection::vec(any::<u8>(), 0..400),
            steps in prop::collection::vec((prop_oneof![0..600_usize, Just(70_000)], any::<Option<u64>>()), 1..8),
            access in 0..1_u32 << 24,
        ) {
            let mut entry = Entry::new(&key, Text::new(b""), None);
            entry.set_access(access);
            for (len, deadline) in steps {
                let value = vec![len as u8; len];
                entry.set_deadline(deadline);
                entry.set_value(Text::new(&value));
                entry = entry.with_key(&key);
                prop_assert_eq!(entry.own_value::<Text>().bytes(), value);
                prop_assert_eq!((entry.key(), entry.deadline(), entry.access()), (&key[..], deadline, access));
            }
        }
    }

    #[test]
    fn a_large_value_is_shared_until_it_changes() {
        let mut entry = Entry::new(b"a", Text::new(vec![1; 100_000]), None);
        let copy = entry.with_key(b"b");
        assert!(entry.is_heavy() && entry.is_shared());
        entry.unshare();
        assert!(!entry.is_shared() && !copy.is_shared());
        drop(entry);
        assert_eq!(copy.own_value::<Text>().bytes(), [1; 100_000]);
    }
}
