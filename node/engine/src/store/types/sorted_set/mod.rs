//! Sorted sets: packed while they are small, then a [`ScoreIndex`].
//!
//! A score is never NaN. As in Redis, only the large form keeps the sign of zero.

mod small;

use std::borrow::Cow;
use std::ops::Range;

use fastrand::Rng;
use picket_rdb::{self as rdb, Extent, ValueType, write};
use small::{Records, Small};

use super::repeats;
use super::sampler::Sampler;
use crate::event::EventClass;
use crate::settings::Packing;
use crate::store::digest::unordered;
use crate::store::keyspace::Edit;
use crate::store::{DataType, InvalidValue, Kind, NewValue, Value, ValueDigest};
use crate::structures::garbage::Garbage;
use crate::structures::score_index::{Cut, Direction, ScoreIndex, Scored, Walk};
use crate::structures::table::{Bucket, Fetch};
use crate::structures::undo::UndoMeter;

const REPEATED_MEMBER: InvalidValue = InvalidValue("a sorted set repeats a member");

#[derive(Clone)]
pub struct SortedSet(ScoreIndex);

/// Puts members in the order of a sorted set.
pub fn sort(members: &mut [(impl AsRef<[u8]>, f64)]) {
    members.sort_unstable_by(|(name, score), (other_name, other_score)| {
        (score + 0.0).total_cmp(&(other_score + 0.0)).then_with(|| name.as_ref().cmp(other_name.as_ref()))
    });
}

impl SortedSet {
    /// What a missing key reads as.
    pub const EMPTY: Value<'static, Self> = Value::Packed(&[]);

    /// A sorted set of `members`, which all differ, in the smallest form that suits them.
    pub fn collect(members: &mut [(impl AsRef<[u8]>, f64)], packing: &Packing) -> NewValue<'static, Self> {
        sort(members);
        let scored = members.iter().map(|(name, score)| (name.as_ref(), *score));
        if scored.clone().all(|(name, _)| small::fits(members.len(), name, packing)) {
            NewValue::Packed(Cow::Owned(small::pack(scored)))
        } else {
            NewValue::Large(Self(ScoreIndex::from_sorted(scored)))
        }
    }
}

impl<'a> Value<'a, SortedSet> {
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Self::Packed(bytes) => Small::new(bytes).count(),
            Self::Large(set) => set.0.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.count() == 0
    }

    #[inline]
    pub fn score(self, name: &[u8]) -> Option<f64> {
        match self {
            Self::Packed(bytes) => Small::new(bytes).find(name).map(|found| found.score),
            Self::Large(set) => set.0.score(name),
        }
    }

    /// How many members come before `name`, and its score.
    #[inline]
    pub fn rank(self, name: &[u8]) -> Option<(usize, f64)> {
        match self {
            Self::Packed(bytes) => Small::new(bytes).find(name).map(|found| (found.rank, found.score)),
            Self::Large(set) => set.0.rank(name),
        }
    }

    /// The ranks of the members that come after one cut and before another.
    pub fn ranks_between(self, from: Cut, to: Cut) -> Range<usize> {
        match self {
            Self::Packed(bytes) => {
                let mut records = Small::new(bytes);
                let start = records.skip_to(from);
                start..start + records.skip_to(to)
            }
            Self::Large(set) => {
                let start = set.0.count_before(from);
                start..set.0.count_before(to).max(start)
            }
        }
    }

    #[inline]
    pub fn range(self, ranks: Range<usize>, order: Direction) -> Members<'a> {
        match self {
            Self::Packed(bytes) => Members::Packed(Small::new(bytes).range(ranks, order)),
            Self::Large(set) => Members::Large(set.0.range(ranks, order)),
        }
    }

    pub fn members(self) -> Members<'a> {
        self.range(0..self.count(), Direction::Rising)
    }

    /// As [`ScoreIndex::scan`]. A packed set is one page.
    pub fn scan(self, cursor: u64, count: usize, visit: impl FnMut(Scored<'a>)) -> u64 {
        if let Self::Large(set) = self {
            return set.0.scan(cursor, count, visit);
        }
        self.members().for_each(visit);
        0
    }
}

pub enum Members<'a> {
    Packed(Records<'a>),
    Large(Walk<'a>),
}

impl<'a> Iterator for Members<'a> {
    type Item = Scored<'a>;

    #[inline]
    fn next(&mut self) -> Option<Scored<'a>> {
        match self {
            Self::Packed(records) => records.next(),
            Self::Large(walk) => walk.next(),
        }
    }
}

impl<'a> Sampler for Value<'a, SortedSet> {
    type Item = Scored<'a>;

    fn size(self) -> usize {
        self.count()
    }

    fn items(self) -> impl Iterator<Item = Scored<'a>> {
        self.members()
    }

    fn draw(self, rng: &mut Rng) -> Option<(Bucket, Scored<'a>)> {
        let Self::Large(set) = self else { return None };
        set.0.random(rng)
    }

    fn item_at(self, rank: usize) -> Option<Scored<'a>> {
        self.range(rank..rank + 1, Direction::Rising).next()
    }
}

impl Edit<'_, SortedSet> {
    /// Gives `name` the score that `decide` makes of its old one, if it makes any. Says whether that is a change.
    #[inline]
    pub fn update(&mut self, name: &[u8], decide: impl FnOnce(Option<f64>) -> Option<f64>) -> bool {
        let Value::Packed(bytes) = self.value() else { return self.try_large(|set| set.0.update(name, decide)) };
        let mut small = Small::new(bytes);
        let found = small.clone().find(name);
        let count = small.count();
        let old = found.as_ref().map(|found| found.score);
        let Some(score) = decide(old).filter(|&score| Some(score) != old) else { return false };
        let rank = small.skip_to(Cut::After((name, score)));
        let gap = small.offset();
        match found {
            Some(found) => small::relocate(self, found.bytes, gap, (name, score)),
            None if small::fits(count + 1, name, &self.settings().packing) => small::insert(self, gap, (name, score)),
            None => {
                let mut members: Vec<_> = self.value().members().collect();
                members.insert(rank, (name, score));
                self.set(NewValue::Large(SortedSet(ScoreIndex::from_sorted(members.into_iter()))));
            }
        }
        true
    }

    /// Says whether the member was there.
    #[inline]
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Value::Packed(bytes) = self.value() else { return self.try_large(|set| set.0.remove(name)) };
        Small::new(bytes).find(name).map(|found| small::remove(self, found.bytes, 1)).is_some()
    }

    pub fn remove_ranks(&mut self, ranks: Range<usize>) {
        match self.value() {
            _ if ranks.is_empty() => {}
            Value::Packed(bytes) => small::remove(self, Small::new(bytes).bytes_of(&ranks), ranks.len()),
            Value::Large(_) => self.large_mut().0.remove_ranks(ranks),
        }
    }
}

impl DataType for SortedSet {
    const KIND: Kind = Kind::SortedSet;
    const NAME: &str = "zset";
    const EVENT_CLASS: EventClass = EventClass::SortedSet;

    #[inline]
    fn is_empty(value: Value<Self>) -> bool {
        value.is_empty()
    }

    #[inline(always)]
    fn fingerprint(value: Value<Self>) -> u64 {
        value.count() as u64
    }

    fn encoding(value: Value<Self>) -> &'static str {
        if let Value::Packed(_) = value { "listpack" } else { "skiplist" }
    }

    fn memory(&self) -> usize {
        self.0.memory()
    }

    fn into_garbage(self) -> Garbage {
        self.0.into_garbage()
    }

    fn reallocate(&mut self, piece: usize) -> bool {
        self.0.reallocate(piece)
    }

    fn rdb_type(_: Value<Self>) -> ValueType {
        ValueType::SortedSet
    }

    /// The highest come first, which is how Redis loads them fastest.
    fn save(value: Value<Self>, out: &mut Vec<u8>) {
        write::length(out, value.count());
        value.range(0..value.count(), Direction::Falling).for_each(|member| write_member(out, member));
    }

    #[inline]
    fn prefetch(&self, name: &[u8], fetch: Fetch) {
        self.0.prefetch(name, fetch);
    }

    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        write::length(out, self.0.len());
        self.0.begin_snapshot(meter);
    }

    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        self.0.read_snapshot(|member| write_member(out, member))
    }

    fn end_save(&mut self) -> Garbage {
        self.0.end_snapshot()
    }

    fn is_saved_as(saved: &rdb::Value) -> bool {
        matches!(saved, rdb::Value::SortedSet(_))
    }

    fn load<'a>(saved: rdb::Value<'a>, packing: &Packing) -> Result<NewValue<'a, Self>, InvalidValue> {
        let rdb::Value::SortedSet(members) = saved else { return Err(InvalidValue::OTHER_TYPE) };
        let mut members: Vec<_> = members.collect();
        let set = Self::collect(&mut members, packing);
        let has_repeats = match &set {
            NewValue::Packed(_) => repeats(members.iter().map(|(name, _)| *name)),
            NewValue::Large(set) => set.0.len() < members.len(),
        };
        if has_repeats { Err(REPEATED_MEMBER) } else { Ok(set) }
    }

    fn empty(_: &Packing) -> Self {
        Self(ScoreIndex::default())
    }

    fn add_piece(&mut self, piece: rdb::Value, _: Extent, _: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::SortedSet(mut members) = piece else { return Err(InvalidValue::OTHER_TYPE) };
        let are_new = members.all(|(name, score)| self.0.update(name, |old| old.is_none().then_some(score)));
        if are_new { Ok(()) } else { Err(REPEATED_MEMBER) }
    }

    fn digest(piece: rdb::Value, sum: &mut ValueDigest) -> u64 {
        let rdb::Value::SortedSet(members) = piece else { unreachable!("the piece is of this type") };
        // Only some encodings keep the sign of a zero, which adding zero takes off.
        sum.add_up(unordered(members.map(|(member, score)| (member, (score + 0.0).to_bits()))))
    }
}

#[inline]
fn write_member(out: &mut Vec<u8>, (name, score): Scored) {
    write::string(out, name);
    write::score(out, score);
}
