//! Names with scores, found by name, by rank or by score.
//!
//! Each name is stored once, behind its score, in a record that a hash [`Table`] owns. A counted B+tree keeps the
//! order, and points at the same records. Scores are never NaN.
#![allow(unsafe_code)]

mod cut;
mod snapshot;
#[cfg(test)]
mod tests;
mod tree;

use std::cmp::Ordering;
use std::mem::ManuallyDrop;
use std::ops::Range;

pub use cut::Cut;
use cut::{Key, Name, prefetch_keys};
use snapshot::Undo;
use tree::Node;

use super::block::Block;
use super::garbage::Garbage;
use super::table::{Bucket, Fetch, Table, block_item};
use super::undo::InSnapshot;

/// A name and its score.
pub type Scored<'a> = (&'a [u8], f64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Rising,
    Falling,
}

impl Direction {
    /// Turns how two things compare when rising into how they compare in this order.
    #[inline]
    pub fn direct(self, rising: Ordering) -> Ordering {
        if self == Self::Rising { rising } else { rising.reverse() }
    }

    /// The ranks of `part`, which is counted from the end of `whole` that comes first, and may reach beyond it.
    #[inline]
    pub fn part_of(self, whole: Range<usize>, part: Range<usize>) -> Range<usize> {
        let start = part.start.min(whole.len());
        let end = part.end.min(whole.len());
        match self {
            Self::Rising => whole.start + start..whole.start + end,
            Self::Falling => whole.end - end..whole.end - start,
        }
    }
}

/// The tree holds one alias of each record. A record changes, or leaves the table, only after that has left the tree.
#[derive(Default)]
pub struct ScoreIndex {
    index: Table<Record>,
    tree: Node<Alias>,
    /// Of the records.
    bytes: usize,
    undo: InSnapshot<Undo>,
}

struct Record(Block);

impl Record {
    const NAME_AT: usize = size_of::<f64>();

    #[inline]
    fn new(name: &[u8], score: f64) -> Self {
        Self(Block::concat(&[&score.to_ne_bytes(), name]))
    }

    #[inline]
    fn key(&self) -> &[u8] {
        &self.0[Self::NAME_AT..]
    }

    #[inline]
    fn score(&self) -> f64 {
        f64::from_ne_bytes(*self.0.first_chunk().expect("a record starts with its score"))
    }

    #[inline]
    fn scored(&self) -> Scored<'_> {
        (self.key(), self.score())
    }
}

block_item!(Record);

/// A second pointer to a record's bytes, which it does not own.
struct Alias(ManuallyDrop<Record>);

impl Alias {
    /// # Safety
    /// The alias is not used once the record's bytes have changed or been freed. An index sees to that for its tree.
    #[inline]
    unsafe fn of(record: &Record) -> Self {
        // SAFETY: a record is a pointer to bytes that do not move with it, and the copy is never dropped.
        Self(ManuallyDrop::new(unsafe { std::ptr::read(record) }))
    }
}

impl Name for Alias {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.0.key()
    }

    #[inline]
    fn prefetch(&self) {
        self.0.0.prefetch();
    }
}

impl ScoreIndex {
    /// Of a name that is repeated, the first is kept.
    pub fn from_sorted<'a>(members: impl ExactSizeIterator<Item = Scored<'a>>) -> Self {
        let mut index = Table::with_capacity(members.len());
        let mut keys = Vec::with_capacity(members.len());
        let mut bytes = 0;
        for (name, score) in members {
            let hash = index.hash(name);
            if index.find(hash, name).is_none() {
                let position = index.insert(hash, Record::new(name, score));
                bytes += index.at(position).0.memory();
                // SAFETY: the alias goes into the tree of the index that gets this table.
                keys.push(Key { score, name: unsafe { Alias::of(index.at(position)) } });
            }
        }
        Self { index, tree: Node::from_sorted(keys), bytes, undo: InSnapshot::NONE }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn score(&self, name: &[u8]) -> Option<f64> {
        self.index.get(name).map(Record::score)
    }

    /// How many come before `name`, and its score.
    #[inline]
    pub fn rank(&self, name: &[u8]) -> Option<(usize, f64)> {
        self.index.get(name).map(|record| (self.rank_of(record), record.score()))
    }

    pub fn count_before(&self, cut: Cut) -> usize {
        let (earlier, leaf) = self.tree.leaf_of(cut);
        earlier + cut.count_before(leaf)
    }

    #[inline]
    pub fn range(&self, ranks: Range<usize>, order: Direction) -> Walk<'_> {
        Walk { tree: &self.tree, ranks, order, stretch: &[] }
    }

    /// Gives `name` the score that `decide` makes of its old one, if it makes any. Says whether that is a change.
    #[inline]
    pub fn update(&mut self, name: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> bool {
        let hash = self.index.hash(name);
        let found = self.index.find(hash, name);
        let old = found.map(|position| self.index.at(position).score());
        let Some(score) = decide(old).filter(|&score| Some(score) != old) else { return false };
        if let Some(undo) = self.undo.running() {
            undo.before_change(name, old);
        }
        let position = match found {
            Some(position) => {
                self.unlink(position);
                self.index.at_mut(position).0[..Record::NAME_AT].copy_from_slice(&score.to_ne_bytes());
                position
            }
            None => {
                let record = Record::new(name, score);
                self.bytes += record.0.memory();
                self.index.insert(hash, record)
            }
        };
        // SAFETY: the alias goes into this index's tree.
        self.tree.insert(Key { score, name: unsafe { Alias::of(self.index.at(position)) } });
        true
    }

    /// Says whether it was there.
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Some(position) = self.index.find(self.index.hash(name), name) else { return false };
        self.unlink(position);
        let record = self.index.remove(position);
        self.bytes -= record.0.memory();
        if let Some(undo) = self.undo.running() {
            undo.note_removed(record);
        }
        true
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        let end = if ranks.start == 0 { Direction::Rising } else { Direction::Falling };
        self.tree.remove(ranks, &mut |leaving| {
            leaving.as_slice().iter().for_each(|key| key.name.prefetch());
            for key in leaving.as_slice() {
                self.index.prefetch(self.index.hash(key.name.bytes()), Fetch::Slots);
            }
            for Key { name, .. } in leaving {
                let position = self.index.find(self.index.hash(name.bytes()), name.bytes());
                let record = self.index.remove(position.expect("the table holds what the tree does"));
                self.bytes -= record.0.memory();
                if let Some(undo) = self.undo.running() {
                    undo.note_removed(record);
                }
            }
        });
        // Pops come in series. This fetches the slots of the next to go, and the record of the one after it.
        if let Some((name, _)) = self.range(end.part_of(0..self.len(), 0..2), end).next() {
            self.prefetch(name, Fetch::Slots);
        }
    }

    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<(Bucket, Scored<'_>)> {
        self.index.random(rng).map(|position| (position, self.index.at(position).scored()))
    }

    /// See [`Table::scan`].
    pub fn scan<'a>(&'a self, cursor: u64, count: usize, mut visit: impl FnMut(Scored<'a>)) -> u64 {
        self.index.scan(cursor, count, |_, record| visit(record.scored()))
    }

    #[inline]
    pub fn prefetch(&self, name: &[u8], fetch: Fetch) {
        self.index.prefetch(self.index.hash(name), fetch);
    }

    /// An estimate in bytes.
    pub fn memory(&self) -> usize {
        self.index.memory() + self.len() * tree::BYTES_PER_KEY + self.bytes
    }

    pub fn into_garbage(self) -> Garbage {
        Garbage::in_parts(self.tree.into_leaves()).followed_by(Garbage::in_parts(self.index.into_items()))
    }

    /// Moves a segment of the table, and as large a share of the tree and its records, to new allocations. Says whether
    /// another segment follows.
    pub fn reallocate(&mut self, segment: usize) -> bool {
        let share = self.len().div_ceil(self.index.segment_count().max(1));
        self.tree.reallocate(segment * share..(segment + 1) * share, &mut |alias| {
            let position = self.index.find(self.index.hash(alias.bytes()), alias.bytes());
            let record = self.index.at_mut(position.expect("the table holds what the tree does"));
            record.0.reallocate();
            // SAFETY: it takes the place in this index's tree of the record's old alias, which is not read again.
            *alias = unsafe { Alias::of(record) };
        });
        self.index.reallocate(segment, |_| {})
    }

    /// Within its leaf a record is known by its address, so no other record is read.
    #[inline]
    fn rank_of(&self, record: &Record) -> usize {
        let (earlier, leaf) = self.tree.leaf_of(Cut::After(record.scored()));
        prefetch_keys(leaf);
        earlier + leaf.iter().position(|key| key.name.0.0.is(&record.0)).expect("the tree holds what the table does")
    }

    #[inline]
    fn unlink(&mut self, position: Bucket) {
        let rank = self.rank_of(self.index.at(position));
        self.tree.remove(rank..rank + 1, &mut |_| {});
    }
}

impl Clone for ScoreIndex {
    fn clone(&self) -> Self {
        Self::from_sorted(self.range(0..self.len(), Direction::Rising))
    }
}

/// Goes through a range of ranks, a leaf at a time.
pub struct Walk<'a> {
    tree: &'a Node<Alias>,
    /// Those beyond `stretch`.
    ranks: Range<usize>,
    order: Direction,
    stretch: &'a [Key<Alias>],
}

impl Walk<'_> {
    fn take_next_stretch(&mut self) {
        let Range { start, end } = self.ranks;
        let (first, leaf) = self.tree.leaf_at(if self.order == Direction::Rising { start } else { end - 1 });
        self.stretch = &leaf[start.saturating_sub(first)..leaf.len().min(end - first)];
        self.stretch.iter().for_each(|key| key.name.prefetch());
        match self.order {
            Direction::Rising => self.ranks.start += self.stretch.len(),
            Direction::Falling => self.ranks.end -= self.stretch.len(),
        }
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        if self.stretch.is_empty() && !self.ranks.is_empty() {
            self.take_next_stretch();
        }
        let key = match self.order {
            Direction::Rising => self.stretch.split_off_first(),
            Direction::Falling => self.stretch.split_off_last(),
        }?;
        Some((key.name.bytes(), key.score))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.stretch.len() + self.ranks.len();
        (left, Some(left))
    }
}

impl ExactSizeIterator for Walk<'_> {}
