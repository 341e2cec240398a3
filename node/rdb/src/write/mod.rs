//! Appends the parts of an RDB file to a buffer, allocating nothing else.
//!
//! The buffer may be drained between any two calls, so a large value can be written piece by piece.

mod file;
mod stream;
mod value;

pub use file::FileWriter;
pub use stream::StreamWriter;
pub use value::{Dialect, payload, record};

use crate::format::{module, opcode, prefix};
use crate::{BlobType, BloomLayer, Checksum, ValueType, Version};

/// The length of what [`header`] writes.
pub const HEADER_LEN: usize = 9;

pub fn header(out: &mut Vec<u8>, version: Version) {
    let header = match version {
        Version::VALKEY_9 => format!("VALKEY{:03}", version.0),
        _ => format!("REDIS{:04}", version.0),
    };
    out.extend_from_slice(header.as_bytes());
}

/// A named fact about the file. Readers skip those that they do not know.
pub fn aux(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.push(opcode::AUX);
    string(out, name.as_bytes());
    string(out, value);
}

/// The source of a library as `FUNCTION LOAD` took it. Needs [`Version::REDIS_7_0`].
pub fn function_library(out: &mut Vec<u8>, code: &[u8]) {
    out.push(opcode::FUNCTION);
    string(out, code);
}

/// Puts the keys that follow in `db`. It may appear any number of times.
pub fn select_db(out: &mut Vec<u8>, db: usize) {
    out.push(opcode::SELECT_DB);
    length(out, db);
}

/// Says how many keys the selected database has, so that a reader can make room for them at once.
pub fn database_size(out: &mut Vec<u8>, keys: usize, with_deadline: usize) {
    out.push(opcode::RESIZE_DB);
    length(out, keys);
    length(out, with_deadline);
}

/// Ends a file. `checksum` has seen every byte of it that is no longer in `out`.
pub fn end(out: &mut Vec<u8>, mut checksum: Checksum) {
    out.push(opcode::END);
    checksum.update(out);
    out.extend(checksum.value().to_le_bytes());
}

/// Opens a key's record, with its deadline in Unix milliseconds. The value's body follows.
#[inline]
pub fn key(out: &mut Vec<u8>, key: &[u8], deadline: Option<u64>, value_type: ValueType) {
    key_in_encoding(out, key, deadline, value_type as u8);
}

#[inline]
fn key_in_encoding(out: &mut Vec<u8>, key: &[u8], deadline: Option<u64>, encoding: u8) {
    if let Some(deadline) = deadline {
        out.push(opcode::DEADLINE_MS);
        time(out, deadline);
    }
    out.push(encoding);
    string(out, key);
}

#[inline]
pub fn length(out: &mut Vec<u8>, length: usize) {
    number(out, length as u64);
}

#[inline]
pub fn string(out: &mut Vec<u8>, bytes: &[u8]) {
    length(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// The string that spells `value` in decimal.
#[inline]
pub fn integer(out: &mut Vec<u8>, value: i64) {
    if let Ok(small) = i8::try_from(value) {
        out.extend([prefix::INT_8, small as u8]);
    } else if let Ok(small) = i16::try_from(value) {
        out.push(prefix::INT_16);
        out.extend(small.to_le_bytes());
    } else if let Ok(small) = i32::try_from(value) {
        out.push(prefix::INT_32);
        out.extend(small.to_le_bytes());
    } else {
        string(out, itoa::Buffer::new().format(value).as_bytes());
    }
}

#[inline]
pub fn score(out: &mut Vec<u8>, score: f64) {
    out.extend(score.to_le_bytes());
}

#[inline]
pub(crate) fn number(out: &mut Vec<u8>, number: u64) {
    match number {
        0..0x40 => out.push(number as u8),
        0x40..0x4000 => out.extend((number as u16 | 0x4000).to_be_bytes()),
        0x4000..=0xFFFF_FFFF => {
            out.push(prefix::LENGTH_32);
            out.extend((number as u32).to_be_bytes());
        }
        _ => {
            out.push(prefix::LENGTH_64);
            out.extend(number.to_be_bytes());
        }
    }
}

#[inline]
fn time(out: &mut Vec<u8>, unix_ms: u64) {
    out.extend(unix_ms.to_le_bytes());
}

/// Writes the body of a [`ValueType::HashWithDeadlines`].
pub struct ExpiringHashWriter {
    earliest_deadline: u64,
}

impl ExpiringHashWriter {
    /// No field's deadline may come before `earliest_deadline`.
    pub fn begin(out: &mut Vec<u8>, fields: usize, earliest_deadline: u64) -> Self {
        time(out, earliest_deadline);
        length(out, fields);
        Self { earliest_deadline }
    }

    pub fn field(&self, out: &mut Vec<u8>, name: &[u8], value: &[u8], deadline: Option<u64>) {
        number(out, deadline.map_or(0, |deadline| deadline - self.earliest_deadline + 1));
        string(out, name);
        string(out, value);
    }
}

/// Opens the body of a [`ValueType::Module`] that is a blob. Its `len` bytes follow as they are, then [`module_end`].
pub fn blob_header(out: &mut Vec<u8>, blob_type: BlobType, len: usize) {
    number(out, blob_type.0);
    number(out, module::STRING);
    length(out, len);
}

/// Writes the whole of such a body.
pub fn blob(out: &mut Vec<u8>, blob_type: BlobType, bytes: &[u8]) {
    blob_header(out, blob_type, bytes.len());
    out.extend_from_slice(bytes);
    module_end(out);
}

/// Opens the body of a [`ValueType::Module`] that is a Bloom filter. Each [`bloom_layer`] follows, then [`module_end`].
pub fn bloom_header(out: &mut Vec<u8>, expansion: u64, layers: usize) {
    number(out, module::BLOOM_ID);
    module_numbers(out, &[expansion, layers as u64]);
}

/// Writes a layer up to its bits, which the caller appends as they are, in as many pieces as it likes.
pub fn bloom_layer(out: &mut Vec<u8>, layer: &BloomLayer<'_>) {
    module_numbers(out, &[layer.capacity, layer.items, layer.hashes]);
    number(out, module::DOUBLE);
    score(out, layer.error_rate);
    number(out, module::STRING);
    length(out, layer.bits.len());
}

pub fn module_end(out: &mut Vec<u8>) {
    number(out, module::END);
}

fn module_numbers(out: &mut Vec<u8>, values: &[u64]) {
    for &value in values {
        number(out, module::UNSIGNED);
        number(out, value);
    }
}

/// Turns `out[start..]`, a type's code and a value's body (or function libraries), into a `DUMP` payload.
pub fn seal_payload(out: &mut Vec<u8>, start: usize, version: Version) {
    out.extend(version.0.to_le_bytes());
    let checksum = Checksum::of(&out[start..]);
    out.extend(checksum.to_le_bytes());
}
