//! One piece of a table: a short array, probed linearly and kept in order of tags.
//!
//! An item's *home* is its tag scaled to the array. Each item stands at or after its home, with no gap between.
//!
//! Deletions in the order of a scan leave the survivors with homes at the very end. A run that is too long to end
//! within the array goes on into *overflow* slots, so a segment's size follows its items however their tags crowd.

use super::Item;
use crate::structures::block::{highest_rank, prefetch};
use crate::structures::packed;

/// A segment of this many slots splits rather than grows.
pub(super) const MAX_SLOTS: usize = 1024;
/// How many slots ahead a walk loads items.
pub(super) const WALK_AHEAD: usize = 16;
/// How many slots a lookup examines at once.
const WINDOW: usize = 8;

#[derive(Clone)]
pub(super) struct Segment<T> {
    pub slots: Box<[Option<T>]>,
    /// No item here has an earlier deadline.
    pub earliest: u64,
    /// The first `depth` bits of every hash here, as a number.
    pub prefix: u32,
    pub depth: u8,
    pub len: u16,
    /// How many windows of overflow slots there are.
    overflow: u8,
}

impl<T: Item> Segment<T> {
    /// `items` are in order of their tags.
    pub fn new(items: Vec<T>, prefix: u32, depth: u8, earliest: u64) -> Self {
        let mut segment = Self { len: items.len() as u16, slots: Box::default(), earliest, prefix, depth, overflow: 0 };
        segment.lay_out(items, slots_needed(segment.len.into()));
        segment
    }

    pub fn with_room(items: usize, prefix: u32, depth: u8) -> Self {
        let slots = (0..slots_needed(items)).map(|_| None).collect();
        Self { len: 0, slots, earliest: u64::MAX, prefix, depth, overflow: 0 }
    }

    /// How many slots it has before its overflow.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.slots.len() - usize::from(self.overflow) * WINDOW
    }

    /// The 16 bits of `hash` that follow the prefix.
    #[inline]
    pub fn tag_of(&self, hash: u64) -> u16 {
        (hash << self.depth >> 48) as u16
    }

    /// The first slot that is empty or holds `tag` or a later one.
    #[inline(always)]
    pub fn seek(&self, tag: u16) -> usize {
        let is_earlier = |slot: &&Option<T>| slot.as_ref().map_or(0, T::rank) > highest_rank(tag);
        let mut slot = home(tag, self.size());
        // No earlier tag follows a gap or a later tag, so a window can be bisected, without a branch to mispredict.
        while let Some(window) = self.slots[slot..].first_chunk::<WINDOW>() {
            let earlier = window.partition_point(|slot| is_earlier(&slot));
            slot += earlier;
            if earlier < WINDOW {
                return slot;
            }
        }
        slot + self.slots[slot..].iter().filter(is_earlier).count()
    }

    #[inline]
    pub fn find(&self, tag: u16, key: &[u8]) -> Option<usize> {
        let mut slot = self.seek(tag);
        loop {
            let item = self.slots.get(slot)?.as_ref().filter(|item| item.tag() == tag)?;
            if packed::same(item.key(), key) {
                return Some(slot);
            }
            slot += 1;
        }
    }

    #[inline]
    pub fn prefetch_home(&self, tag: u16) {
        let home = self.slots.as_ptr().wrapping_add(home(tag, self.size()));
        prefetch(home);
        prefetch(home.wrapping_add(WINDOW - 1));
    }

    #[inline]
    pub fn prefetch_item(&self, slot: usize) {
        if let Some(Some(item)) = self.slots.get(slot) {
            item.prefetch();
        }
    }

    /// Each item has one lot below [`MAX_SLOTS`], which is its slot unless there are more slots than that.
    #[inline]
    pub fn slot_of_lot(&self, lot: usize) -> Option<usize> {
        if self.slots.len() <= MAX_SLOTS {
            self.slots.get(lot)?.as_ref().map(|_| lot)
        } else {
            (0..self.slots.len()).filter(|&slot| self.slots[slot].is_some()).nth(lot)
        }
    }

    /// Gives the item back if the segment must grow or split first.
    #[inline]
    pub fn insert(&mut self, mut item: T, tag: u16) -> Result<usize, T> {
        let slot = self.seek(tag);
        match self.slots[slot..].iter().position(Option::is_none) {
            Some(gap) if usize::from(self.len) < most_items(self.size().min(MAX_SLOTS)) => {
                item.set_tag(tag);
                self.slots[slot + gap] = Some(item);
                self.slots[slot..=slot + gap].rotate_right(1);
                self.len += 1;
                Ok(slot)
            }
            _ => Err(item),
        }
    }

    pub fn remove(&mut self, slot: usize) -> T {
        let item = self.slots[slot].take().expect("a position holds an item");
        let is_displaced =
            |(at, next): &(usize, &Option<T>)| next.as_ref().is_some_and(|next| home(next.tag(), self.size()) < *at);
        let displaced = self.slots.iter().enumerate().skip(slot + 1).take_while(is_displaced).count();
        self.slots[slot..=slot + displaced].rotate_left(1);
        self.len -= 1;
        if self.slots.len() > 16 && usize::from(self.len) < self.slots.len() * 3 / 8 {
            self.resize(slots_needed(self.len.into()));
        }
        item
    }

    pub fn grow(&mut self) {
        self.resize(next_size(self.size()));
    }

    /// Empties the slots, in order.
    pub fn take_items(&mut self) -> Vec<T> {
        let mut items = Vec::with_capacity(self.len.into());
        items.extend(std::mem::take(&mut self.slots).into_iter().flatten());
        items
    }

    fn resize(&mut self, slots: usize) {
        let items = self.take_items();
        self.lay_out(items, slots);
    }

    fn lay_out(&mut self, items: Vec<T>, size: usize) {
        let place = |free: usize, item: &T| free.max(home(item.tag(), size));
        let end = items.iter().fold(0, |free, item| place(free, item) + 1);
        let overflow = end.saturating_sub(size).div_ceil(WINDOW);
        self.overflow = overflow.try_into().expect("the overflow is shorter than a full segment");
        self.slots = (0..size + overflow * WINDOW).map(|_| None).collect();
        let mut free = 0;
        for item in items {
            let slot = place(free, &item);
            self.slots[slot] = Some(item);
            free = slot + 1;
        }
    }
}

fn slots_needed(items: usize) -> usize {
    let mut size = 4;
    while most_items(size) <= items {
        size = next_size(size);
    }
    size
}

/// The last slots are nobody's home, so that a run of items has room to end.
#[inline]
fn home(tag: u16, size: usize) -> usize {
    (usize::from(tag) * (size - size / 64 - 2)) >> 16
}

#[inline]
fn most_items(size: usize) -> usize {
    size * 7 / 8
}

/// Four steps to a doubling, as in the allocator's size classes: a table is never half empty after it grew.
fn next_size(size: usize) -> usize {
    size + ((1 << size.ilog2()) / 4).max(4)
}
