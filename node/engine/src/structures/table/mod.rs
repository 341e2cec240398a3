//! The hash table behind keys, large hashes, sets and the index of sorted sets.
//!
//! Items are kept **in the order of their hashes**, in segments of at most 8 KB. A directory maps a hash's first bits
//! to its segment, and the next 16 bits ride in the item's pointer. From that follows the rest:
//!
//! - It never pauses for long. A segment grows, splits, shrinks or merges alone, and only a split reads its items.
//! - A scan's cursor is a place in hash order, which no resize changes. So a scan returns every item that was there
//!   throughout, though some may come twice if segments merge.
//! - A lookup reads one run of slots and one item, and both can be fetched ahead for a whole batch.
//! - It costs about 10 bytes an item at any size.

mod segment;
#[cfg(test)]
mod tests;

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use segment::{MAX_SLOTS, Segment, WALK_AHEAD};

/// Keyed afresh in each process, so that nobody can choose keys that collide.
static HASHER: LazyLock<ahash::RandomState> = LazyLock::new(|| {
    if IS_SEED_FIXED.load(SeqCst) { ahash::RandomState::with_seeds(1, 2, 3, 4) } else { ahash::RandomState::new() }
});
static IS_SEED_FIXED: AtomicBool = AtomicBool::new(false);

/// This many lookups wait for memory at the same time.
pub const GROUP: usize = 32;
/// A cursor is this many of a hash's first bits. With a slot number in front it still fits a double.
pub const CURSOR_BITS: u32 = 38;
/// Neighbours that hold fewer items than this between them become one segment.
const MERGE_BELOW: u16 = 384;

/// What a table holds: a wrapper of a [`Block`](super::block::Block), part of which is the key.
pub trait Item {
    fn key(&self) -> &[u8];
    fn tag(&self) -> u16;
    /// See [`Block::rank`](super::block::Block::rank).
    fn rank(&self) -> usize;
    fn set_tag(&mut self, tag: u16);
    fn prefetch(&self);
}

/// Implements [`Item`] for a struct whose first field is its block, and which has a `key` method.
macro_rules! block_item {
    ($wrapper:ty) => {
        impl $crate::structures::table::Item for $wrapper {
            #[inline]
            fn key(&self) -> &[u8] {
                <$wrapper>::key(self)
            }

            #[inline]
            fn tag(&self) -> u16 {
                self.0.tag()
            }

            #[inline]
            fn rank(&self) -> usize {
                self.0.rank()
            }

            #[inline]
            fn set_tag(&mut self, tag: u16) {
                self.0.set_tag(tag);
            }

            #[inline]
            fn prefetch(&self) {
                self.0.prefetch();
            }
        }
    };
}
pub(crate) use block_item;

/// Where an item stands, until the next insertion or removal.
///
/// It is one word even as an `Option`, and so travels in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bucket(NonZero<u64>);

/// The two loads of a lookup. Asked of many keys in turn, their waits overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    Slots,
    Item,
}

#[derive(Clone)]
pub struct Table<T> {
    segments: Vec<Segment<T>>,
    /// The segment for each value of a hash's first `depth` bits. Empty while `depth` is zero.
    directory: Vec<u32>,
    depth: u8,
    len: usize,
    /// Gives each table an order of its own, so that copying one into another does not crowd a segment.
    multiplier: u64,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { segments: Vec::new(), directory: Vec::new(), depth: 0, len: 0, multiplier: fastrand::u64(..) | 1 }
    }
}

impl<T: Item> Table<T> {
    /// Laid out as it would be once it held `count` items.
    pub fn with_capacity(count: usize) -> Self {
        let segment_count = count.div_ceil(MAX_SLOTS * 3 / 4).next_power_of_two();
        let depth = segment_count.ilog2() as u8;
        let prefixes = 0..segment_count as u32;
        let segments =
            prefixes.clone().map(|prefix| Segment::with_room(count / segment_count, prefix, depth)).collect();
        Self { segments, directory: prefixes.filter(|_| depth > 0).collect(), depth, ..Self::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Good for this table only.
    #[inline]
    pub fn hash(&self, key: &[u8]) -> u64 {
        self.own_hash(shared_hash(key))
    }

    /// Turns a [`shared_hash`] into this table's.
    #[inline]
    pub fn own_hash(&self, shared: u64) -> u64 {
        shared.wrapping_mul(self.multiplier)
    }

    #[inline]
    pub fn find(&self, hash: u64, key: &[u8]) -> Option<Bucket> {
        let index = self.segment_of(hash);
        let segment = self.segments.get(index)?;
        segment.find(segment.tag_of(hash), key).map(|slot| Bucket::new(index, slot))
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&T> {
        self.find(self.hash(key), key).map(|position| self.at(position))
    }

    /// An item whose key has this hash.
    pub fn with_hash(&self, hash: u64) -> Option<&T> {
        let segment = self.segments.get(self.segment_of(hash))?;
        let tag = segment.tag_of(hash);
        let mut alike =
            segment.slots[segment.seek(tag)..].iter().map_while(|slot| slot.as_ref().filter(|item| item.tag() == tag));
        alike.find(|item| self.hash(item.key()) == hash)
    }

    #[inline(always)]
    pub fn at(&self, position: Bucket) -> &T {
        self.segments[position.segment()].slots[position.slot()].as_ref().expect("a position is fresh")
    }

    /// The key and the block's tag must stay as they are. To swap the whole item, use [`replace`](Self::replace).
    #[inline(always)]
    pub fn at_mut(&mut self, position: Bucket) -> &mut T {
        self.segments[position.segment()].slots[position.slot()].as_mut().expect("a position is fresh")
    }

    /// The item's key is not in the table yet.
    #[inline]
    pub fn insert(&mut self, hash: u64, mut item: T) -> Bucket {
        if self.segments.is_empty() {
            self.segments = vec![Segment::new(Vec::new(), 0, 0, u64::MAX)];
        }
        self.len += 1;
        loop {
            let index = self.segment_of(hash);
            let segment = &mut self.segments[index];
            match segment.insert(item, segment.tag_of(hash)) {
                Ok(slot) => return Bucket::new(index, slot),
                Err(refused) => item = refused,
            }
            if segment.size() < MAX_SLOTS { segment.grow() } else { self.split(index) }
        }
    }

    pub fn remove(&mut self, position: Bucket) -> T {
        let index = position.segment();
        let item = self.segments[index].remove(position.slot());
        self.len -= 1;
        self.merge_if_sparse(index);
        item
    }

    pub fn remove_key(&mut self, key: &[u8]) -> Option<T> {
        self.find(self.hash(key), key).map(|position| self.remove(position))
    }

    #[inline]
    pub fn prefetch(&self, hash: u64, fetch: Fetch) {
        match fetch {
            Fetch::Slots if let Some(segment) = self.segments.get(self.segment_of(hash)) => {
                segment.prefetch_home(segment.tag_of(hash));
            }
            Fetch::Slots => {}
            Fetch::Item => _ = self.guess(hash),
        }
    }

    /// Where the item with this hash most likely is. That item is fetched ahead.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> Option<Bucket> {
        let index = self.segment_of(hash);
        let segment = self.segments.get(index)?;
        let slot = segment.seek(segment.tag_of(hash));
        segment.prefetch_item(slot);
        Some(Bucket::new(index, slot))
    }

    /// For a guess, which may be of any age, or another table's.
    #[inline(always)]
    pub fn try_at(&self, guess: Bucket) -> Option<&T> {
        self.segments.get(guess.segment())?.slots.get(guess.slot())?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        self.segments.iter().flat_map(Segment::items)
    }

    /// Each segment is freed as its last item is taken.
    pub fn into_items(self) -> impl Iterator<Item = T> {
        self.segments.into_iter().flat_map(|segment| segment.slots.into_iter().flatten())
    }

    /// Visits about `count` items from `cursor` on, and returns the next cursor. Zero is both the start and the end.
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Bucket, &'a T)) -> u64 {
        let mut hash = cursor << (64 - CURSOR_BITS);
        let mut visited = 0;
        while let Some(segment) = self.segments.get(self.segment_of(hash)) {
            let mut last_tag = None;
            for (slot, item) in segment.items_from(segment.seek(segment.tag_of(hash))) {
                let tag = item.tag();
                if visited >= count.max(1) && last_tag != Some(tag) {
                    return (segment.first_hash() | u64::from(tag) << (48 - segment.depth)) >> (64 - CURSOR_BITS);
                }
                visit(Bucket::new(self.segment_of(hash), slot), item);
                (visited, last_tag) = (visited + 1, Some(tag));
            }
            match (segment.first_hash() | u64::MAX >> segment.depth).checked_add(1) {
                Some(next) => hash = next,
                None => break,
            }
        }
        0
    }

    /// Every item is equally likely.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<Bucket> {
        if self.is_empty() {
            return None;
        }
        let span = if let [only] = &self.segments[..] { only.slots.len().min(MAX_SLOTS) } else { MAX_SLOTS };
        loop {
            let segment = rng.usize(..self.segments.len());
            if let Some(slot) = self.segments[segment].slot_of_lot(rng.usize(..span)) {
                return Some(Bucket::new(segment, slot));
            }
        }
    }

    /// An estimate in bytes, without the items' own allocations.
    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.segments.capacity() * size_of::<Segment<T>>() + self.len * 11
    }

    /// Records that the item at `position` has a deadline, so that [`sweep`](Self::sweep) comes by when it is due.
    #[inline]
    pub fn note_deadline(&mut self, position: Bucket, deadline: u64) {
        let earliest = &mut self.segments[position.segment()].earliest;
        *earliest = deadline.min(*earliest);
    }

    /// The first segment from `start` on that may hold a deadline up to `time`.
    pub fn next_due(&self, start: usize, time: u64) -> Option<usize> {
        (start..self.segments.len()).find(|&index| self.segments[index].earliest <= time)
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// Shows `visit` every item of a segment. It answers with the item's deadline, if that is still to be watched.
    pub fn sweep(&mut self, segment: usize, visit: impl FnMut(&T) -> Option<u64>) {
        let segment = &mut self.segments[segment];
        segment.earliest = segment.items().filter_map(visit).min().unwrap_or(u64::MAX);
    }

    /// Moves a segment's slots to a new allocation, and has `reallocate` do the same for each item. Says whether
    /// another segment follows.
    pub fn reallocate(&mut self, segment: usize, reallocate: impl FnMut(&mut T)) -> bool {
        if segment == 0 {
            super::reallocate(&mut self.segments);
            super::reallocate(&mut self.directory);
        }
        let Some(Segment { slots, .. }) = self.segments.get_mut(segment) else { return false };
        slots.iter().flatten().for_each(T::prefetch);
        *slots = slots.iter_mut().map(Option::take).collect();
        slots.iter_mut().flatten().for_each(reallocate);
        segment + 1 < self.segments.len()
    }

    /// The items of a segment. Since their hashes chose them, they are a fair sample of the table's.
    pub fn sample(&self, segment: usize) -> impl Iterator<Item = (Bucket, &T)> {
        self.segments[segment].items_from(0).map(move |(slot, item)| (Bucket::new(segment, slot), item))
    }

    #[inline(always)]
    fn segment_of(&self, hash: u64) -> usize {
        if self.depth == 0 { 0 } else { self.directory[(hash >> (64 - self.depth)) as usize] as usize }
    }

    #[cold]
    fn split(&mut self, index: usize) {
        let old = &mut self.segments[index];
        let prefix = old.prefix << 1;
        let depth = old.depth + 1;
        let earliest = old.earliest;
        assert!(u32::from(depth) + 16 <= CURSOR_BITS, "a table holds at most a few billion items");
        let mut low = old.take_items();
        let mut high = low.split_off(low.partition_point(|item| item.tag() < 1 << 15));
        for half in [&mut low, &mut high] {
            half.iter().for_each(|item| item.prefetch());
            for item in half.iter_mut() {
                let tag = (self.hash(item.key()) << depth >> 48) as u16;
                item.set_tag(tag);
            }
            half.sort_by_key(|item| item.tag());
        }
        if depth > self.depth {
            self.directory = (0..1 << depth).map(|entry| self.directory.get(entry / 2).copied().unwrap_or(0)).collect();
            self.depth = depth;
        }
        self.segments[index] = Segment::new(low, prefix, depth, earliest);
        self.segments.push(Segment::new(high, prefix | 1, depth, earliest));
        self.enter_in_directory(self.segments.len() - 1);
    }

    fn merge_if_sparse(&mut self, index: usize) {
        let Segment { depth, len, .. } = self.segments[index];
        if depth == 0 || len >= MERGE_BELOW {
            return;
        }
        let neighbour = self.segment_of(self.segments[index].first_hash() ^ 1 << (64 - depth));
        if self.segments[neighbour].depth != depth || self.segments[neighbour].len + len >= MERGE_BELOW {
            return;
        }
        let kept = index.min(neighbour);
        let gone = index.max(neighbour);
        let mut gone_segment = self.segments.swap_remove(gone);
        let mut halves = [&mut self.segments[kept], &mut gone_segment];
        halves.sort_by_key(|half| half.prefix);
        let prefix = halves[0].prefix >> 1;
        let earliest = halves[0].earliest.min(halves[1].earliest);
        let mut items = Vec::new();
        for (bit, half) in (0..).zip(halves) {
            items.extend(half.take_items().into_iter().map(|mut item| {
                let tag = bit << 15 | item.tag() >> 1;
                item.set_tag(tag);
                item
            }));
        }
        self.segments[kept] = Segment::new(items, prefix, depth - 1, earliest);
        self.enter_in_directory(kept);
        if gone < self.segments.len() {
            self.enter_in_directory(gone);
        }
        if self.segments.len() < self.segments.capacity() / 4 {
            self.segments.shrink_to(2 * self.segments.len());
        }
        if depth == self.depth && self.segments.iter().rev().all(|segment| segment.depth < depth) {
            self.depth -= 1;
            self.directory = self.directory.iter().step_by(2).copied().collect();
        }
        self.merge_if_sparse(kept);
    }

    fn enter_in_directory(&mut self, index: usize) {
        let segment = &self.segments[index];
        let spare_bits = self.depth - segment.depth;
        self.directory[(segment.prefix as usize) << spare_bits..][..1 << spare_bits].fill(index as u32);
    }
}

impl<T: Item> Segment<T> {
    fn first_hash(&self) -> u64 {
        u64::from(self.prefix).unbounded_shl(64 - u32::from(self.depth))
    }

    fn items(&self) -> impl Iterator<Item = &T> + Clone {
        self.items_from(0).map(|(_, item)| item)
    }

    fn items_from(&self, start: usize) -> impl Iterator<Item = (usize, &T)> + Clone {
        (start..self.slots.len()).filter_map(|slot| {
            self.prefetch_item(slot + WALK_AHEAD);
            Some((slot, self.slots[slot].as_ref()?))
        })
    }
}

impl Bucket {
    const SOME: NonZero<u64> = NonZero::new(1 << 31).unwrap();

    #[inline(always)]
    fn new(segment: usize, slot: usize) -> Self {
        Self(Self::SOME | ((segment as u64) << 32 | slot as u64))
    }

    #[inline(always)]
    fn segment(self) -> usize {
        (self.0.get() >> 32) as usize
    }

    #[inline(always)]
    fn slot(self) -> usize {
        (self.0.get() % Self::SOME) as usize
    }
}

/// The same for every table of this process.
#[inline(always)]
pub fn shared_hash(key: &[u8]) -> u64 {
    use std::hash::{BuildHasher, Hasher};
    let mut hasher = HASHER.build_hasher();
    hasher.write(key);
    hasher.finish()
}

/// Gives keys the same order in every process, so that a simulation repeats. It must come before any key is hashed.
pub fn fix_hash_seed() {
    IS_SEED_FIXED.store(true, SeqCst);
}
