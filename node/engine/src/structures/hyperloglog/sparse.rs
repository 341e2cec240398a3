//! The sparse encoding: runs of equal registers.
//!
//! ```text
//! 00llllll             1 to 64 zeros
//! 01llllll llllllll    1 to 16384 zeros
//! 1vvvvvll             1 to 4 registers of a value from 1 to 32
//! ```
//!
//! The same registers can be cut into runs in many ways. This cuts and joins them where Redis does.

use std::ops::Range;

use super::{Corrupt, REGISTERS};

const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZEROS: usize = 64;
/// How many times the runs around a change are looked at for two to join.
const JOIN_STEPS: usize = 5;

#[derive(Clone, Copy)]
pub struct Run {
    pub value: u8,
    pub len: usize,
    /// In bytes.
    pub size: usize,
}

impl Run {
    /// `None` at the end, and for a run that is cut short.
    #[inline]
    fn read(bytes: &[u8]) -> Option<Self> {
        let first = *bytes.first()?;
        let (value, len, size) = match first >> 6 {
            0 => (0, usize::from(first), 1),
            1 => (0, usize::from(first & 63) << 8 | usize::from(*bytes.get(1)?), 2),
            _ => ((first >> 2 & 31) + 1, usize::from(first & 3), 1),
        };
        Some(Self { value, len: len + 1, size })
    }
}

pub fn runs(mut body: &[u8]) -> impl Iterator<Item = Run> {
    std::iter::from_fn(move || Run::read(body).inspect(|run| body = &body[run.size..]))
}

/// Visits each run's registers and value.
#[inline]
pub fn for_each_run(body: &[u8], mut visit: impl FnMut(Range<usize>, u8)) -> Result<(), Corrupt> {
    let mut index = 0;
    let mut size = 0;
    for run in runs(body) {
        if index + run.len > REGISTERS {
            return Err(Corrupt);
        }
        visit(index..index + run.len, run.value);
        index += run.len;
        size += run.size;
    }
    if index == REGISTERS && size == body.len() { Ok(()) } else { Err(Corrupt) }
}

pub enum Raise {
    /// The register is as high already.
    Needless,
    /// The value or the result is too large for this encoding.
    NeedsDense,
    Patch(Patch),
}

/// Bytes to put in place of a range of the body.
#[derive(Default)]
pub struct Patch {
    pub range: Range<usize>,
    bytes: [u8; 24],
    len: usize,
}

/// How to raise a register to `value`, if the body may grow by `room` bytes.
pub fn raise(body: &[u8], index: usize, value: u8, room: usize) -> Result<Raise, Corrupt> {
    if value > MAX_VALUE {
        return Ok(Raise::NeedsDense);
    }
    let Found { previous, at, run, ahead } = find(body, index).ok_or(Corrupt)?;
    if run.value >= value {
        return Ok(Raise::Needless);
    }
    let end = at + run.size;
    let mut patch = Patch { range: previous..body.len().min(end + 2 * JOIN_STEPS), ..Patch::default() };
    patch.extend(&body[previous..at]);
    patch.push_run(run.value, ahead);
    patch.push_run(value, 1);
    patch.push_run(run.value, run.len - ahead - 1);
    if patch.len > (end - previous).saturating_add(room) {
        return Ok(Raise::NeedsDense);
    }
    patch.extend(&body[end..patch.range.end]);
    patch.join_runs();
    Ok(Raise::Patch(patch))
}

struct Found {
    /// Where the run before it starts, if there is one.
    previous: usize,
    at: usize,
    run: Run,
    /// How many of the run's registers come before the one that was sought.
    ahead: usize,
}

#[inline]
fn find(body: &[u8], index: usize) -> Option<Found> {
    let mut previous = 0;
    let mut at = 0;
    let mut ahead = index;
    loop {
        if let Some(word) = body[at..].first_chunk()
            && let (count @ 1.., registers) = short_runs(u64::from_le_bytes(*word))
            && registers <= ahead
        {
            previous = at + count - 1;
            at += count;
            ahead -= registers;
            continue;
        }
        let run = Run::read(&body[at..])?;
        if ahead < run.len {
            return Some(Found { previous, at, run, ahead });
        }
        previous = at;
        at += run.size;
        ahead -= run.len;
    }
}

/// How many runs of one byte a word starts with, and how many registers they hold.
#[inline]
fn short_runs(word: u64) -> (usize, usize) {
    const BYTES: u64 = u64::MAX / 0xFF;
    const PAIRS: u64 = u64::MAX / 0xFFFF;
    let values = word >> 7 & BYTES;
    let long_zeros = word >> 6 & !word >> 7 & BYTES;
    let before_long_zeros = long_zeros.wrapping_sub(1) & !long_zeros;
    let lengths = word & ((BYTES * 0x3F) ^ (values * 0x3C)) & before_long_zeros;
    let sum = ((lengths & (PAIRS * 0xFF)) + (lengths >> 8 & (PAIRS * 0xFF))).wrapping_mul(PAIRS) >> 48;
    let count = long_zeros.trailing_zeros() as usize / 8;
    (count, count + sum as usize)
}

impl Patch {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.bytes[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    fn push_run(&mut self, value: u8, len: usize) {
        match (value, len) {
            (_, 0) => {}
            (0, ..=MAX_SHORT_ZEROS) => self.extend(&[len as u8 - 1]),
            (0, _) => self.extend(&(0x4000 | (len as u16 - 1)).to_be_bytes()),
            _ => self.extend(&[0x80 | (value - 1) << 2 | (len as u8 - 1)]),
        }
    }

    fn join_runs(&mut self) {
        let mut at = 0;
        for _ in 0..JOIN_STEPS {
            let Some(run) = Run::read(&self.bytes()[at..]) else { return };
            let Some(next) = Run::read(&self.bytes()[at + run.size..]) else { return };
            if run.value > 0 && run.value == next.value && run.len + next.len <= MAX_VALUE_RUN {
                self.bytes[at] += next.len as u8;
                self.bytes.copy_within(at + 2..self.len, at + 1);
                self.len -= 1;
            } else {
                at += run.size;
            }
        }
    }
}
