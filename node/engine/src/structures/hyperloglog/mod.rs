//! HyperLogLog sketches in Redis's byte format, which clients may read and write as plain strings.
//!
//! ```text
//! "HYLL" | encoding (1) | unused (3) | cached count (8, top bit set if stale) | registers, dense or sparse
//! ```
//!
//! Nothing here trusts those bytes.

pub mod dense;
mod estimate;
pub mod sparse;

use std::ops::Range;

pub use estimate::Histogram;

const INDEX_BITS: u32 = 14;
pub const REGISTERS: usize = 1 << INDEX_BITS;
pub const HEADER_SIZE: usize = 16;
const ENCODING_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const COUNT_AT: Range<usize> = 8..16;
const STALE: u8 = 0x80;

/// Sparse, with all registers zero.
pub const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\0\x7F\xFF";

/// A byte each.
pub type Registers = [u8; REGISTERS];

/// Sparse runs that do not add up to the number of registers.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A string whose header is sound.
#[derive(Clone, Copy)]
pub struct Sketch<'a>(&'a [u8]);

impl<'a> Sketch<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let is_sound = bytes.starts_with(b"HYLL")
            && bytes.len() >= HEADER_SIZE
            && (bytes[ENCODING_AT] == SPARSE
                || bytes[ENCODING_AT] == DENSE && bytes.len() == HEADER_SIZE + dense::SIZE);
        is_sound.then_some(Self(bytes))
    }

    #[inline]
    pub fn is_dense(self) -> bool {
        self.0[ENCODING_AT] == DENSE
    }

    #[inline]
    pub fn body(self) -> &'a [u8] {
        &self.0[HEADER_SIZE..]
    }

    pub fn cached_count(self) -> Option<i64> {
        Some(i64::from_le_bytes(self.0[COUNT_AT].try_into().expect("eight bytes"))).filter(|&count| count >= 0)
    }

    pub fn count(self) -> Result<i64, Corrupt> {
        if self.is_dense() {
            return Ok(Histogram::of(&*self.registers()?).estimate());
        }
        let mut histogram = Histogram::default();
        sparse::for_each_run(self.body(), |indexes, value| histogram.add(value, indexes.len()))?;
        Ok(histogram.estimate())
    }

    /// Raises each of `registers` to this sketch's.
    pub fn merge_into(self, registers: &mut Registers) -> Result<(), Corrupt> {
        if self.is_dense() {
            dense::merge_into(self.body(), registers);
            return Ok(());
        }
        sparse::for_each_run(self.body(), |indexes, value| {
            if value > 0 {
                registers[indexes].iter_mut().for_each(|register| *register = value.max(*register));
            }
        })
    }

    pub fn registers(self) -> Result<Box<Registers>, Corrupt> {
        let mut registers = Box::new([0; REGISTERS]);
        self.merge_into(&mut registers).map(|()| registers)
    }

    /// A dense sketch of `registers`, with the rest of this one's header.
    pub fn dense_with(self, registers: &Registers) -> Vec<u8> {
        let mut bytes = [&self.0[..HEADER_SIZE], &[0; dense::SIZE]].concat();
        bytes[ENCODING_AT] = DENSE;
        dense::pack(registers, &mut bytes[HEADER_SIZE..]);
        bytes
    }
}

pub fn cache_count(sketch: &mut [u8], count: i64) {
    sketch[COUNT_AT].copy_from_slice(&count.to_le_bytes());
}

#[inline]
pub fn forget_count(sketch: &mut [u8]) {
    sketch[COUNT_AT.end - 1] |= STALE;
}

/// Which register an element bears on, and the least value that it gives it.
#[inline]
pub fn observe(element: &[u8]) -> (usize, u8) {
    let hash = murmur_64a(element);
    (hash as usize % REGISTERS, (hash >> INDEX_BITS | 1 << (64 - INDEX_BITS)).trailing_zeros() as u8 + 1)
}

/// Austin Appleby's MurmurHash64A, with Redis's seed.
#[inline]
fn murmur_64a(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xADC8_3B19;
    let scale = |word: u64| word.wrapping_mul(0xC6A4_A793_5BD1_E995);
    let fold = |word: u64| word ^ word >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = SEED ^ scale(bytes.len() as u64);
    for word in words {
        hash = scale(hash ^ scale(fold(scale(u64::from_le_bytes(*word)))));
    }
    if !tail.is_empty() {
        let word = match bytes.last_chunk() {
            Some(&last) => u64::from_le_bytes(last) >> (64 - 8 * tail.len()),
            None => tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        hash = scale(hash ^ word);
    }
    fold(scale(fold(hash)))
}
