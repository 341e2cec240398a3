//! Runs of byte strings laid end to end, each behind its length. Small collections and chunks are made of them.
//!
//! A run is only ever written by this module's callers, so reading a malformed one is a bug, and panics.

use std::ops::{Deref, Range};

/// A number as seven bits a byte, the lowest first. All bytes but the last have their top bit set.
///
/// It is put together in a register: bytes that are stored singly and then loaded at once stall the processor.
#[derive(Clone, Copy)]
pub struct Varint {
    bytes: [u8; 16],
    len: usize,
}

impl Varint {
    #[inline(always)]
    pub fn new(mut number: u64) -> Self {
        let mut bits = 0;
        let mut last = 0;
        while number >= 0x80 {
            bits |= u128::from(number as u8 | 0x80) << (8 * last);
            (number, last) = (number >> 7, last + 1);
        }
        Self { bytes: (bits | u128::from(number) << (8 * last)).to_le_bytes(), len: last + 1 }
    }

    /// Two numbers below 2^56, one after the other.
    #[inline(always)]
    pub fn pair(first: u64, second: u64) -> Self {
        let first = Self::new(first);
        let second = Self::new(second);
        let bits = u128::from_le_bytes(first.bytes) | u128::from_le_bytes(second.bytes) << (8 * first.len);
        Self { bytes: bits.to_le_bytes(), len: first.len + second.len }
    }

    /// As it stands behind what it measures, to be read backwards.
    #[inline(always)]
    pub fn reversed(self) -> Self {
        Self { bytes: (u128::from_le_bytes(self.bytes) << (128 - 8 * self.len)).to_be_bytes(), len: self.len }
    }

    /// Reads one from `bytes`, which may be a run's from either end.
    #[inline]
    pub fn read<'a>(bytes: &mut impl Iterator<Item = &'a u8>) -> u64 {
        let mut number = 0;
        let mut shift = 0;
        loop {
            let byte = *bytes.next().expect("a run holds whole numbers");
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return number;
            }
            shift += 7;
        }
    }
}

impl Deref for Varint {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// What stands in front of `string`: `edit.splice(at..at, &[&prefix(member), member])`.
#[inline(always)]
pub fn prefix(string: &[u8]) -> Varint {
    Varint::new(string.len() as u64)
}

#[inline]
pub fn push_number(run: &mut Vec<u8>, number: u64) {
    if number < 0x80 { run.push(number as u8) } else { run.extend_from_slice(&Varint::new(number)) }
}

#[inline]
pub fn push(run: &mut Vec<u8>, string: &[u8]) {
    push_number(run, string.len() as u64);
    run.extend_from_slice(string);
}

/// Copies the parts to the front of `room`, which then starts after them.
#[inline]
pub fn fill(room: &mut &mut [u8], parts: &[&[u8]]) {
    parts.iter().for_each(|part| room.split_off_mut(..part.len()).expect("there is room").copy_from_slice(part));
}

/// Takes a number off the front.
#[inline]
pub fn take_number(run: &mut &[u8]) -> u64 {
    if let [short @ ..0x80, rest @ ..] = *run {
        *run = rest;
        return u64::from(*short);
    }
    let mut bytes = run.iter();
    let number = Varint::read(&mut bytes);
    *run = bytes.as_slice();
    number
}

/// Takes a string off the front.
#[inline]
pub fn take<'a>(run: &mut &'a [u8]) -> &'a [u8] {
    let len = take_number(run) as usize;
    let string;
    (string, *run) = run.split_at(len);
    string
}

/// The strings of a run that holds nothing else.
#[inline]
pub fn strings(mut run: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || (!run.is_empty()).then(|| take(&mut run)))
}

/// Where `string` stands, with its length, in a run that holds nothing but strings.
#[inline]
pub fn find(run: &[u8], string: &[u8]) -> Option<Range<usize>> {
    let mut rest = run;
    while !rest.is_empty() {
        let start = run.len() - rest.len();
        if same(take(&mut rest), string) {
            return Some(start..run.len() - rest.len());
        }
    }
    None
}

/// Equality without a call for short strings. Names tend to share their start, so it looks at the end first.
#[inline(always)]
pub fn same(one: &[u8], other: &[u8]) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.last_chunk::<N>() == other.last_chunk() && one.first_chunk::<N>() == other.first_chunk()
    }
    let len = one.len();
    len == other.len()
        && if len >= 8 {
            if len <= 16 {
                same_ends::<8>(one, other)
            } else {
                same_ends::<16>(one, other) && (len <= 32 || one == other)
            }
        } else if len >= 4 {
            same_ends::<4>(one, other)
        } else {
            same_ends::<2>(one, other) && one.first() == other.first()
        }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn strings_differ_wherever_one_byte_does() {
        for len in 0..70 {
            let one = vec![7; len];
            assert!(same(&one, &one.clone()) && !same(&one, &vec![7; len + 1]));
            for at in 0..len {
                let mut other = one.clone();
                other[at] = 8;
                assert!(!same(&one, &other), "{at} of {len}");
            }
        }
    }

    proptest! {
        #[test]
        fn a_run_gives_back_and_finds_what_was_pushed(
            records in prop::collection::btree_map(prop::collection::vec(0..3_u8, 0..200), any::<(u64, u8)>(), 0..12),
        ) {
            let number = |&(bits, shift): &(u64, u8)| bits >> (shift % 64);
            let (mut names, mut run) = (Vec::new(), Vec::new());
            for (name, bits) in &records {
                names.extend([&prefix(name), &name[..]].concat());
                push(&mut run, name);
                push_number(&mut run, number(bits));
            }
            prop_assert!(strings(&names).eq(records.keys()));
            let mut rest = &run[..];
            for (name, bits) in &records {
                prop_assert_eq!((take(&mut rest), take_number(&mut rest)), (&name[..], number(bits)));
                prop_assert!(strings(&names[find(&names, name).unwrap()]).eq([name]));
            }
            prop_assert_eq!(find(&names, b"absent"), None);
        }
    }
}
