//! Strings: packed as they are, or a vector of their own once they are long.

use std::borrow::Cow;
use std::ops::Range;

use picket_protocol::resp::parse_integer;
use picket_rdb::{ValueType, write};

use super::{DataType, Kind, NewValue, Output, Value};
use crate::command::{Error, Outcome};
use crate::keyspace::Edit;
use crate::keyspace::checksum::sample;

/// Past this a snapshot shares the string rather than copy it, and appends leave room to grow.
const MAX_PACKED: usize = 64 * 1024;

#[derive(Clone)]
pub struct Text(Vec<u8>);

impl Text {
    #[inline]
    pub fn new<'a>(bytes: impl Into<Cow<'a, [u8]>>) -> NewValue<'a, Self> {
        let bytes = bytes.into();
        if bytes.len() <= MAX_PACKED { NewValue::Packed(bytes) } else { NewValue::Large(Self(bytes.into_owned())) }
    }
}

impl<'a> Value<'a, Text> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Packed(bytes) => bytes,
            Self::Large(text) => &text.0,
        }
    }
}

impl Edit<'_, Text> {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        self.value().bytes()
    }

    /// Overwrites or extends the string, and returns its length.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) -> Outcome<usize> {
        let end = offset.checked_add(bytes.len()).filter(|&end| end <= self.db().longest_string());
        let text = self.bytes_mut(end.ok_or(Error::STRING_TOO_LONG)?);
        text[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(text.len())
    }

    /// For changes of a few bytes.
    #[inline]
    pub fn replace(&mut self, range: Range<usize>, bytes: &[u8]) {
        match self.value() {
            Value::Packed(_) => self.splice(range, &[bytes]),
            Value::Large(_) => _ = self.large_mut().0.splice(range, bytes.iter().copied()),
        }
    }

    /// The bytes, to be changed, after zeros were added to make them at least `len`.
    #[inline]
    pub fn bytes_mut(&mut self, len: usize) -> &mut [u8] {
        if let Value::Packed(bytes) = self.value() {
            let old_len = bytes.len();
            if len <= MAX_PACKED {
                if len > old_len {
                    static ZEROS: [u8; MAX_PACKED] = [0; MAX_PACKED];
                    self.splice(old_len..old_len, &[&ZEROS[..len - old_len]]);
                }
                return self.packed_mut();
            }
            self.set(NewValue::Large(Text(bytes.to_vec())));
        }
        let Text(bytes) = self.large_mut();
        if len > bytes.capacity() {
            bytes.reserve_exact(len - bytes.len() + bytes.len() / 8);
        }
        bytes.resize(len.max(bytes.len()), 0);
        bytes
    }
}

impl DataType for Text {
    const KIND: Kind = Kind::String;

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
        self.0.capacity()
    }

    fn rdb_type(_: Value<Self>) -> ValueType {
        ValueType::String
    }

    #[inline]
    fn save(value: Value<Self>, out: &mut Output) {
        write::length(out.bytes, value.bytes().len());
        out.extend(value.bytes());
    }
}
