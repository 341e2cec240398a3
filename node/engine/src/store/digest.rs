//! The digest of one value, from its saved form, whole or in pieces.

use std::hash::{Hash, Hasher};

use picket_rdb as rdb;
use xxhash_rust::xxh3::Xxh3Default;

use super::{DataType, Kind, for_kind};

/// Collections are summed, so it does not matter where they are cut into pieces. Strings and the consumer groups
/// of streams are cut alike on every node.
#[derive(Default)]
pub struct ValueDigest {
    sum: u64,
    /// How many parts of an ordered value have been added.
    count: usize,
    /// A second sum, for a type that has two collections.
    other_sum: u64,
    so_far: u64,
}

impl ValueDigest {
    pub(super) fn add(&mut self, piece: rdb::Value) {
        let form = std::mem::discriminant(&piece);
        let kind = Kind::of(&piece).expect("only what this release has saved is digested");
        let contents = for_kind!(kind, T => T::digest(piece, self));
        self.so_far = digest((form, contents));
    }

    /// Of the pieces that have been added.
    pub(super) fn so_far(&self) -> u64 {
        self.so_far
    }

    /// Returns the sum so far, here and below.
    pub(super) fn add_up(&mut self, parts: u64) -> u64 {
        self.sum = self.sum.wrapping_add(parts);
        self.sum
    }

    pub(super) fn add_in_order(&mut self, parts: impl ExactSizeIterator<Item: Hash>) -> u64 {
        let numbers = self.count..;
        self.count += parts.len();
        self.add_up(unordered(numbers.zip(parts)))
    }

    pub(super) fn add_to_other_sum(&mut self, parts: u64) -> u64 {
        self.other_sum = self.other_sum.wrapping_add(parts);
        self.other_sum
    }
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub(super) fn unordered(items: impl Iterator<Item: Hash>) -> u64 {
    items.map(digest).fold(0, u64::wrapping_add)
}
