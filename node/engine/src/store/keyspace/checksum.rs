//! The checksum of what a journal's commands did, by which a copy notices that it differs.
//!
//! Each key has a *fingerprint*, made in constant time from its name, database, type and deadline, the size of its
//! value, and both ends of a string. Every change subtracts the key's old fingerprint and adds its new one. The steps
//! between cancel out, so a command and the effects that are logged in its place come to the same sum. Nothing in it
//! depends on an encoding, a setting or a table's seed.
//!
//! A fingerprint does not look inside a collection. A command whose result comes from there adds that result itself,
//! with [`Db::note_result`].
//!
//! All of this is part of the log's format: see [`Version`](crate::journal::Version).

use std::num::NonZeroU32;

use super::{Db, Entry};
use crate::store::{DataType, Kind, for_kind};

#[derive(Clone, Copy, Default)]
pub(crate) struct Checksum(u64);

impl Checksum {
    #[inline(always)]
    pub fn add(&mut self, fingerprint: u64) {
        self.0 = self.0.wrapping_add(fingerprint);
    }

    /// One fingerprint has taken the place of another. That of a missing key is zero.
    #[inline(always)]
    pub(super) fn replace(&mut self, old: u64, new: u64) {
        self.add(new.wrapping_sub(old));
    }

    /// As a record holds it.
    #[inline]
    pub fn check(self) -> NonZeroU32 {
        NonZeroU32::new((self.0 >> 32) as u32 ^ self.0 as u32).unwrap_or(NonZeroU32::MIN)
    }
}

/// Scrambles two numbers into one.
#[inline(always)]
pub(crate) fn mix(one: u64, other: u64) -> u64 {
    let product = u128::from(one ^ 0x243F_6A88_85A3_08D3) * u128::from(other ^ 0x1319_8A2E_0370_7344);
    (product >> 64) as u64 ^ product as u64
}

/// Of the length and up to eight bytes from each end.
#[inline(always)]
pub(crate) fn sample(bytes: &[u8]) -> u64 {
    let (head, tail) = if let (Some(&head), Some(&tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from_le_bytes(head), u64::from_le_bytes(tail))
    } else if let (Some(&head), Some(&tail)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u32::from_le_bytes(head).into(), u32::from_le_bytes(tail).into())
    } else if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
        (u16::from_le_bytes([first, bytes[bytes.len() / 2]]).into(), last.into())
    } else {
        (0, 0)
    };
    mix(head, tail).wrapping_add(bytes.len() as u64)
}

/// Of members with their scores or positions, in any order.
pub(crate) fn sample_members(members: impl Iterator<Item = (impl AsRef<[u8]>, f64)>) -> u64 {
    // Only some encodings keep the sign of a zero, which adding zero takes off.
    members.map(|(name, score)| mix(sample(name.as_ref()), (score + 0.0).to_bits())).fold(0, u64::wrapping_add)
}

impl Db<'_> {
    /// Of a key in the selected database. Zero when no checksum is kept.
    #[inline(always)]
    pub(super) fn fingerprint(&self, entry: &Entry) -> u64 {
        if !self.changes.journal.keeps_checksum() {
            0
        } else if entry.kind() == Kind::String {
            // The most common kind is inlined.
            for_kind!(Kind::String, T => fingerprint::<T>(self.selected(), entry))
        } else {
            fingerprint_of_any(self.selected(), entry)
        }
    }

    /// The same, for a caller that knows the type.
    #[inline(always)]
    pub(super) fn fingerprint_as<T: DataType>(&self, entry: &Entry) -> u64 {
        if self.changes.journal.keeps_checksum() { fingerprint::<T>(self.selected(), entry) } else { 0 }
    }
}

#[inline(always)]
fn fingerprint<T: DataType>(db: usize, entry: &Entry) -> u64 {
    let deadline = entry.deadline().map_or(0, |deadline| !deadline);
    let key = sample(entry.key()) ^ (db as u64) << 8 ^ T::KIND as u64;
    mix(key, T::fingerprint(entry.own_value()) ^ deadline.rotate_left(32))
}

#[inline(never)]
fn fingerprint_of_any(db: usize, entry: &Entry) -> u64 {
    for_kind!(entry.kind(), T => fingerprint::<T>(db, entry))
}

impl Db<'_> {
    /// Adds something that the running command has worked out from the data to the checksum.
    ///
    /// It counts only if the command is logged as itself. So a command that is ever logged in the place of another, as
    /// HDEL and SREM are, must not call this: its replay would count what the original did not.
    #[inline]
    pub(crate) fn note_result(&mut self, result: u64) {
        let results = &mut self.context.effects.results;
        *results = mix(*results, result);
    }
}
