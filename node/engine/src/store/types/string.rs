//! Strings: packed as they are, or a vector of their own once they are long.

use std::borrow::Cow;
use std::ops::Range;

use picket_protocol::resp::parse_integer;
use picket_rdb::{self as rdb, Extent, ValueType, write};

use crate::event::EventClass;
use crate::settings::Packing;
use crate::store::digest::digest;
use crate::store::keyspace::Edit;
use crate::store::keyspace::checksum::sample;
use crate::store::{DataType, InvalidValue, Kind, NewValue, StoreError, StoreResult, Value, ValueDigest};
use crate::structures::garbage::Garbage;
use crate::structures::undo::{ByteUndo, InSnapshot, UndoMeter};

/// Past this a snapshot saves the string in pieces, and appends leave room to grow.
const MAX_PACKED: usize = 64 * 1024;

#[derive(Clone)]
pub struct Str {
    bytes: Vec<u8>,
    undo: InSnapshot<ByteUndo>,
}

impl Str {
    fn large(bytes: Vec<u8>) -> Self {
        Self { bytes, undo: InSnapshot::NONE }
    }

    #[inline]
    pub fn new<'a>(bytes: impl Into<Cow<'a, [u8]>>) -> NewValue<'a, Self> {
        let bytes = bytes.into();
        if bytes.len() <= MAX_PACKED {
            NewValue::Packed(bytes)
        } else {
            NewValue::Large(Self::large(bytes.into_owned()))
        }
    }
}

impl<'a> Value<'a, Str> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Packed(bytes) => bytes,
            Self::Large(text) => &text.bytes,
        }
    }
}

impl Edit<'_, Str> {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.value().bytes()
    }

    /// Overwrites or extends the string, and returns its length.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> StoreResult<usize> {
        let end = offset.checked_add(bytes.len()).filter(|&end| end <= self.db().longest_string());
        let end = end.ok_or(StoreError::StringTooLong)?;
        self.check_room_for(end)?;
        self.range_mut(offset..end).copy_from_slice(bytes);
        Ok(self.bytes().len())
    }

    /// Before it may grow to `len` bytes, for which it may have to move.
    #[inline]
    pub fn check_room_for(&self, len: usize) -> StoreResult {
        match self.value() {
            Value::Large(text) if len <= text.bytes.capacity() => Ok(()),
            _ => self.db().check_room(len),
        }
    }

    /// For changes of a few bytes, in a string that is hardly ever long.
    #[inline]
    pub fn replace(&mut self, range: Range<usize>, bytes: &[u8]) {
        match self.value() {
            Value::Packed(_) => self.splice(range, &[bytes]),
            Value::Large(Str { bytes: old, .. }) => {
                self.set(Str::new([&old[..range.start], bytes, &old[range.end..]].concat()));
            }
        }
    }

    /// All the bytes, to be changed.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.range_mut(0..self.bytes().len())
    }

    /// Some of the bytes, to be changed, after zeros were added to reach the end of `range`.
    #[inline]
    pub fn range_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        let len = range.end;
        if let Value::Packed(bytes) = self.value() {
            let old_len = bytes.len();
            if len <= MAX_PACKED {
                if len > old_len {
                    static ZEROS: [u8; MAX_PACKED] = [0; MAX_PACKED];
                    self.splice(old_len..old_len, &[&ZEROS[..len - old_len]]);
                }
                return &mut self.packed_mut()[range];
            }
            self.set(NewValue::Large(Str::large(bytes.to_vec())));
        }
        let Str { bytes, undo } = self.large_mut();
        if let Some(undo) = undo.running() {
            undo.before_change(bytes, range.clone());
        }
        if len > bytes.capacity() {
            bytes.reserve_exact(len - bytes.len() + bytes.len() / 8);
        }
        bytes.resize(len.max(bytes.len()), 0);
        &mut bytes[range]
    }
}

impl DataType for Str {
    const KIND: Kind = Kind::String;
    const NAME: &str = "string";
    const EVENT_CLASS: EventClass = EventClass::String;

    #[inline]
    fn is_empty(_: Value<Self>) -> bool {
        false
    }

    #[inline(always)]
    fn fingerprint(value: Value<Self>) -> u64 {
        sample(value.bytes())
    }

    fn encoding(value: Value<Self>) -> &'static str {
        match value.bytes() {
            bytes if parse_integer(bytes).is_some() => "int",
            bytes if bytes.len() <= 44 => "embstr",
            _ => "raw",
        }
    }

    fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    fn rdb_type(_: Value<Self>) -> ValueType {
        ValueType::String
    }

    #[inline]
    fn save(value: Value<Self>, out: &mut Vec<u8>) {
        write::string(out, value.bytes());
    }

    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        write::length(out, self.bytes.len());
        self.undo.begin(ByteUndo::new(self.bytes.len(), meter));
    }

    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        self.undo.state().read(&self.bytes, out)
    }

    fn end_save(&mut self) -> Garbage {
        self.undo.end()
    }

    fn is_saved_as(saved: &rdb::Value) -> bool {
        matches!(saved, rdb::Value::String(_))
    }

    fn load<'a>(saved: rdb::Value<'a>, _: &Packing) -> Result<NewValue<'a, Self>, InvalidValue> {
        let rdb::Value::String(bytes) = saved else { return Err(InvalidValue::OTHER_TYPE) };
        Ok(Self::new(bytes))
    }

    fn empty(_: &Packing) -> Self {
        Self::large(Vec::new())
    }

    fn add_piece(&mut self, piece: rdb::Value, extent: Extent, _: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::String(bytes) = piece else { return Err(InvalidValue::OTHER_TYPE) };
        if extent.offset != self.bytes.len() as u64 {
            return Err(InvalidValue::OUT_OF_PLACE);
        }
        // It is allocated once, and its pages are touched only as the pieces come.
        let rest = extent.whole_len.saturating_sub(extent.offset) as usize;
        self.bytes.try_reserve_exact(rest).map_err(|_| InvalidValue("a string is longer than any memory"))?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn digest(piece: rdb::Value, sum: &mut ValueDigest) -> u64 {
        let rdb::Value::String(bytes) = piece else { unreachable!("the piece is of this type") };
        sum.add_up(digest(bytes).wrapping_add(sum.so_far()))
    }
}
