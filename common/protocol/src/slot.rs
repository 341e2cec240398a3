//! Hash slots: which one a key belongs to, and sets of them.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::LazyLock;
use std::{array, fmt};

use serde::{Deserialize, Serialize};

pub type Slot = u16;
type Crc16 = crc16::State<crc16::XMODEM>;

pub const SLOT_COUNT: usize = 16384;

/// How many databases a cluster has. Database 0 is spread over the slots, and each of the others lives whole in one.
pub const CLUSTER_DATABASES: usize = 16;

/// The slot that a whole database lives in, and moves with. Stored data relies on these numbers.
///
/// They are 8192, 4096, 12288, 2048 and so on, so that the first few databases fall to different shards.
pub fn database_slot(database: usize) -> Slot {
    debug_assert!((1..CLUSTER_DATABASES).contains(&database));
    (database as Slot).reverse_bits() >> (Slot::BITS - SLOT_COUNT.ilog2())
}

/// The slot of a key in any database of a cluster.
#[inline]
pub fn slot_of(database: usize, key: &[u8]) -> Slot {
    if database == 0 { key_slot(key) } else { database_slot(database) }
}

/// If the key has a non-empty `{tag}`, only the first such counts.
#[inline]
pub fn key_slot(key: &[u8]) -> Slot {
    checksum(hash_tag(key).unwrap_or(key)) % SLOT_COUNT as Slot
}

/// The CRC16 of Redis Cluster, eight bytes at a step: that of a block is the XOR of what each byte gives in its place.
#[inline]
fn checksum(bytes: &[u8]) -> u16 {
    static BY_PLACE: LazyLock<[[u16; 256]; 8]> = LazyLock::new(|| {
        array::from_fn(|place| array::from_fn(|byte| Crc16::calculate(&(byte as u64).to_le_bytes()[..8 - place])))
    });
    let by_place = &*BY_PLACE;
    // Zeros in front change nothing, so a short first block takes the last places.
    let of_block = |block: &[u8]| {
        block.iter().rev().zip(by_place.iter().rev()).fold(0, |sum, (&byte, sums)| sum ^ sums[usize::from(byte)])
    };
    let (first, blocks) = bytes.as_rchunks();
    blocks.iter().fold(of_block(first), |sum, &block| {
        of_block(&(u64::from_be_bytes(block) ^ u64::from(sum) << 48).to_be_bytes())
    })
}

/// What stands between the first `{` and the next `}`, unless that is nothing.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// Written and read as ranges, such as `0-4095,8000`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct SlotSet {
    /// Ascending, and never touching.
    ranges: Vec<RangeInclusive<Slot>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{}' is not a slot from 0 to 16383 or a range of them, such as 0-4095", .0.escape_debug())]
pub struct InvalidSlots(String);

impl SlotSet {
    pub fn all() -> Self {
        Self { ranges: vec![0..=SLOT_COUNT as Slot - 1] }
    }

    pub fn len(&self) -> usize {
        self.ranges.iter().map(ExactSizeIterator::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn contains(&self, slot: Slot) -> bool {
        let index = self.ranges.partition_point(|range| *range.end() < slot);
        self.ranges.get(index).is_some_and(|range| range.contains(&slot))
    }

    /// The whole databases that live in these slots.
    pub fn databases(&self) -> impl Iterator<Item = usize> + '_ {
        (1..CLUSTER_DATABASES).filter(|&database| self.contains(database_slot(database)))
    }

    pub fn ranges(&self) -> &[RangeInclusive<Slot>] {
        &self.ranges
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Slot> + '_ {
        self.ranges.iter().cloned().flatten()
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges(self.ranges.iter().chain(&other.ranges).cloned())
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.complement().union(other).complement()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.difference(&other.complement())
    }

    pub fn complement(&self) -> Self {
        let starts = [0].into_iter().chain(self.ranges.iter().map(|range| range.end() + 1));
        let ends = self.ranges.iter().map(|range| *range.start()).chain([SLOT_COUNT as Slot]);
        Self {
            ranges: starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| start..=end - 1).collect(),
        }
    }

    /// The ranges may overlap and come in any order.
    pub fn from_ranges(ranges: impl IntoIterator<Item = RangeInclusive<Slot>>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        assert!(ranges.iter().all(|range| usize::from(*range.end()) < SLOT_COUNT), "a slot is out of range");
        ranges.sort_unstable_by_key(|range| *range.start());
        ranges.dedup_by(|next, kept| {
            let touches = *next.start() <= kept.end() + 1;
            if touches {
                *kept = *kept.start()..=*kept.end().max(next.end());
            }
            touches
        });
        Self { ranges }
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        Self::from_ranges(slots.into_iter().map(|slot| slot..=slot))
    }
}

impl FromStr for SlotSet {
    type Err = InvalidSlots;

    fn from_str(text: &str) -> Result<Self, InvalidSlots> {
        let slot = |text: &str| text.trim().parse().ok().filter(|&slot| usize::from(slot) < SLOT_COUNT);
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = slot(first).zip(slot(last)).map(|(first, last)| first..=last);
            range.filter(|range| !range.is_empty()).ok_or_else(|| InvalidSlots(part.to_owned()))
        };
        text.split_terminator(',').map(range).collect::<Result<Vec<_>, _>>().map(Self::from_ranges)
    }
}

impl fmt::Display for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |range: &RangeInclusive<Slot>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.pad(&self.ranges.iter().map(text).collect::<Vec<_>>().join(","))
    }
}

impl From<SlotSet> for String {
    fn from(slots: SlotSet) -> Self {
        slots.to_string()
    }
}

impl TryFrom<String> for SlotSet {
    type Error = InvalidSlots;

    fn try_from(text: String) -> Result<Self, InvalidSlots> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_give_the_checksum_that_bytes_give() {
        let bytes: Vec<u8> = (0..300_u32).map(|index| (index * index + 131 * index) as u8 ^ 0x5B).collect();
        for len in 0..bytes.len() {
            assert_eq!(checksum(&bytes[..len]), Crc16::calculate(&bytes[..len]), "{len}");
        }
    }

    #[test]
    fn keys_land_where_redis_puts_them() {
        assert_eq!(key_slot(b"foo"), 12182);
        assert_eq!(key_slot(b"123456789"), 0x31C3);
        assert_eq!(key_slot(b"a{foo}{bar}"), 12182);
        assert_eq!(key_slot(b"foo{{bar}}"), key_slot(b"{bar"));
        assert_ne!(key_slot(b"{}{foo}"), 12182);
    }

    #[test]
    fn whole_databases_are_spread_evenly() {
        let slots: Vec<_> = (1..CLUSTER_DATABASES).map(|database| database_slot(database) / 1024).collect();
        assert_eq!(slots, [8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15]);
        assert_eq!("4096,8192".parse::<SlotSet>().unwrap().databases().collect::<Vec<_>>(), [1, 2]);
    }

    #[test]
    fn sets_merge_and_combine() {
        let set = |text: &str| text.parse::<SlotSet>().unwrap();
        let slots = set("20, 0-5,6-9,3");
        assert_eq!((slots.to_string().as_str(), slots.len()), ("0-9,20", 11));
        assert_eq!((slots.contains(9), slots.contains(10), slots.contains(20)), (true, false, true));
        assert_eq!(slots.complement(), set("10-19,21-16383"));
        assert_eq!(slots.difference(&set("5,20")), set("0-4,6-9"));
        assert_eq!(slots.intersection(&set("8-30")), set("8-9,20"));
        assert_eq!(SlotSet::all().complement(), set(""));
    }

    #[test]
    fn bad_ranges_are_named() {
        for text in ["16384", "5-3", "a", "-1", "1-"] {
            assert_eq!(text.parse::<SlotSet>(), Err(InvalidSlots(text.to_owned())));
        }
    }
}
