//! The data, as the promises see it: which writes each key has had.
//!
//! A *key* here is a hash tag. Each write adds a token to a value under it, such as `#b017` for write 17 to key 1. So
//! the writes can be read from a reply, a snapshot or a list of commands alike, and one that is lost leaves a gap.

use std::ops::{BitAnd, BitOr, BitOrAssign, Not};
use std::sync::LazyLock;
use std::{array, fmt};

use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet, key_slot};
use picket_protocol::topology::Shard;

pub const KEYS: usize = 4;
const WORDS: usize = 4;
const TOKEN_LEN: usize = 5;

/// A set of the writes to one key, by their numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Writes([u128; WORDS]);

impl Writes {
    pub const CAPACITY: usize = 128 * WORDS;

    pub fn only(number: usize) -> Self {
        let mut writes = Self::default();
        writes.0[number / 128] = 1 << (number % 128);
        writes
    }

    /// Those to `key` whose tokens are anywhere in `bytes`.
    pub fn found_in(key: usize, bytes: &[u8]) -> Self {
        tokens_in(key, bytes).collect()
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn len(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn includes(self, other: Self) -> bool {
        self & other == other
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..Self::CAPACITY).filter(move |&number| self.includes(Self::only(number)))
    }
}

impl FromIterator<usize> for Writes {
    fn from_iter<I: IntoIterator<Item = usize>>(numbers: I) -> Self {
        let mut writes = Self::default();
        numbers.into_iter().for_each(|number| writes.0[number / 128] |= 1 << (number % 128));
        writes
    }
}

impl BitAnd for Writes {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] & other.0[index]))
    }
}

impl BitOr for Writes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(array::from_fn(|index| self.0[index] | other.0[index]))
    }
}

impl BitOrAssign for Writes {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl Not for Writes {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.map(Not::not))
    }
}

impl fmt::Debug for Writes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

pub(super) fn token(key: usize, number: usize) -> [u8; TOKEN_LEN] {
    let digit = |unit| b'0' + (number / unit % 10) as u8;
    [b'#', b'a' + key as u8, digit(100), digit(10), digit(1)]
}

/// The numbers of the writes to `key`, as often as each is there.
pub(super) fn tokens_in(key: usize, bytes: &[u8]) -> impl Iterator<Item = usize> {
    let tokens = bytes.array_windows::<TOKEN_LEN>().filter(move |word| word[..2] == [b'#', b'a' + key as u8]);
    let number =
        |digits: &[u8]| digits.iter().try_fold(0, |sum, &digit| Some(10 * sum + char::from(digit).to_digit(10)?));
    tokens.filter_map(move |word| Some(number(&word[2..])? as usize)).filter(|&number| number < Writes::CAPACITY)
}

/// Each key stands for a run of slots.
pub fn slots_of(key: usize) -> SlotSet {
    let edge = |key| (key * SLOT_COUNT / KEYS) as Slot;
    SlotSet::from_ranges([edge(key)..=edge(key + 1) - 1])
}

pub(super) struct Names {
    pub slot: Slot,
    /// A string that claims append to.
    pub claims: String,
    /// A hash that plain writes add fields to.
    pub plain: String,
    /// A string that keeps expiring.
    pub fleeting: String,
}

pub(super) fn names_of(key: usize) -> &'static Names {
    static NAMES: LazyLock<[Names; KEYS]> = LazyLock::new(|| {
        array::from_fn(|key| {
            let mut tags = (0..).map(|number| format!("{{{number}}}"));
            let tag = tags.find(|tag| slots_of(key).contains(key_slot(tag.as_bytes()))).expect("numbers do not end");
            let name = |suffix| format!("{tag}{suffix}");
            Names {
                slot: key_slot(tag.as_bytes()),
                claims: name("claims"),
                plain: name("plain"),
                fleeting: name("fleeting"),
            }
        })
    });
    &NAMES[key]
}

/// A sentinel group has no slots, so it is named after those that stand for its keys, as in `0-8191`.
pub(super) fn is_served_by(shard: &Shard, key: usize) -> bool {
    let slot = names_of(key).slot;
    let Some(name) = &shard.name else { return shard.slots.contains(slot) };
    let (first, last) = name.split_once('-').expect("a group is named after a range");
    (first.parse().unwrap()..=last.parse().unwrap()).contains(&slot)
}

pub(super) fn keys_of(shard: &Shard) -> impl Iterator<Item = usize> {
    (0..KEYS).filter(|&key| is_served_by(shard, key))
}
