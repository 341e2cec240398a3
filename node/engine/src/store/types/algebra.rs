//! Unions, intersections and differences of sets and sorted sets. A plain set's members score one.

use std::ops::ControlFlow;

use ahash::{AHashMap, AHashSet};

use super::Operation;
use super::set::{Member, Set};
use super::sorted_set::SortedSet;
use crate::store::keyspace::Room;
use crate::store::{DataType, StoreResult, Value};
use crate::structures::table::{Fetch, GROUP};

pub type Scores<'a> = Vec<(Member<'a>, f64)>;

const SCORE_LEN: usize = size_of::<(Member, f64)>();
/// For each member of a hash table, of which over half may be empty.
const HASHED_LEN: usize = 5 * SCORE_LEN / 2;

/// How the weighted scores of one member become one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights alone.
    Count,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Plain(Value<'a, Set>),
    Sorted(Value<'a, SortedSet>),
}

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub source: Source<'a>,
    pub weight: f64,
}

impl Operation {
    /// The result is in no particular order, but its scores do not depend on how any set is laid out.
    pub fn apply<'a>(self, operands: &mut [Operand<'a>], aggregate: Aggregate, room: &Room) -> StoreResult<Scores<'a>> {
        let mut result = Ok(Vec::new());
        let keep = |group: &mut Scores<'a>| {
            result = std::mem::replace(&mut result, Ok(Vec::new())).and_then(|kept| append(kept, group, room));
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        match self {
            Self::Union => return union(operands, aggregate, room),
            Self::Intersection => intersect(operands, aggregate, keep),
            Self::Difference => subtract(operands[0], &operands[1..], room, keep),
        }
        result
    }
}

fn append<'a>(mut kept: Scores<'a>, group: &mut Scores<'a>, room: &Room) -> StoreResult<Scores<'a>> {
    if kept.len() + group.len() > kept.capacity() {
        room.check(2 * kept.capacity() * SCORE_LEN)?;
    }
    kept.append(group);
    Ok(kept)
}

/// About what a set or a sorted set of these members takes.
pub fn stored_memory<'m>(members: impl Iterator<Item = &'m Member<'m>>) -> usize {
    const OVERHEAD: usize = 48;
    members.map(|member| member.len() + member.len() / 8 + OVERHEAD).sum()
}

/// It stops counting at `limit`.
pub fn intersection_size(operands: &mut [Operand], limit: usize) -> usize {
    let mut size = 0;
    intersect(operands, Aggregate::Count, |group| {
        size += group.len();
        if size < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    size.min(limit)
}

fn union<'a>(operands: &mut [Operand<'a>], aggregate: Aggregate, room: &Room) -> StoreResult<Scores<'a>> {
    operands.sort_by_key(Operand::len);
    let least = operands.last().map_or(0, Operand::len);
    room.check(least * HASHED_LEN)?;
    let mut scores = AHashMap::with_capacity(least);
    for operand in operands {
        operand.members().try_for_each(|(member, score)| -> StoreResult {
            if scores.len() == scores.capacity() && !scores.contains_key(&member) {
                room.check(scores.len() * HASHED_LEN)?;
            }
            let score = zero_if_nan(aggregate.weigh(score, operand.weight));
            scores.entry(member).and_modify(|total| *total = aggregate.combine(*total, score)).or_insert(score);
            Ok(())
        })?;
    }
    room.check(scores.len() * SCORE_LEN)?;
    Ok(scores.into_iter().collect())
}

fn intersect<'a>(
    operands: &mut [Operand<'a>],
    aggregate: Aggregate,
    mut visit: impl FnMut(&mut Scores<'a>) -> ControlFlow<()>,
) {
    operands.sort_by_key(Operand::len);
    let smallest = operands[0];
    let others = &operands[1..];
    smallest.in_groups(|group| {
        group.iter_mut().for_each(|(_, score)| *score = zero_if_nan(aggregate.weigh(*score, smallest.weight)));
        for other in others {
            other.prefetch(group);
            group.retain_mut(|(member, total)| {
                let score = other.score(member).map(|score| aggregate.weigh(score, other.weight));
                score.map(|score| *total = aggregate.combine(*total, score)).is_some()
            });
        }
        visit(group)
    });
}

fn subtract<'a>(
    first: Operand<'a>,
    others: &[Operand<'a>],
    room: &Room,
    mut visit: impl FnMut(&mut Scores<'a>) -> ControlFlow<()>,
) {
    // Asking each of many small sets about every member would take quadratic time, though no memory.
    let lookups = first.len().saturating_mul(others.len());
    let all_others = others.iter().map(Operand::len).sum::<usize>();
    if lookups / 2 > first.len() + all_others && room.check(all_others * HASHED_LEN).is_ok() {
        let excluded: AHashSet<_> = others.iter().flat_map(|other| other.members()).map(|(member, _)| member).collect();
        return first.in_groups(|group| {
            group.retain(|(member, _)| !excluded.contains(member));
            visit(group)
        });
    }
    first.in_groups(|group| {
        for other in others {
            other.prefetch(group);
            group.retain(|(member, _)| other.score(member).is_none());
        }
        visit(group)
    });
}

impl Aggregate {
    #[inline]
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    #[inline]
    fn combine(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => zero_if_nan(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            Self::Min | Self::Max => total,
        }
    }
}

#[inline]
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl<'a> From<Source<'a>> for Operand<'a> {
    fn from(source: Source<'a>) -> Self {
        Self { source, weight: 1.0 }
    }
}

impl<'a> Operand<'a> {
    fn len(&self) -> usize {
        match self.source {
            Source::Plain(set) => set.count(),
            Source::Sorted(set) => set.count(),
        }
    }

    fn members(self) -> impl Iterator<Item = (Member<'a>, f64)> {
        let (plain, sorted) = match self.source {
            Source::Plain(set) => (set, SortedSet::EMPTY),
            Source::Sorted(set) => (Set::EMPTY, set),
        };
        let sorted = sorted.members().map(|(name, score)| (Member::Text(name), score));
        plain.members().map(|member| (member, 1.0)).chain(sorted)
    }

    fn in_groups(self, mut visit: impl FnMut(&mut Scores<'a>) -> ControlFlow<()>) {
        let mut members = self.members();
        let mut group = Vec::with_capacity(GROUP);
        loop {
            group.clear();
            group.extend(members.by_ref().take(GROUP));
            if group.is_empty() || visit(&mut group).is_break() {
                return;
            }
        }
    }

    #[inline]
    fn score(self, member: &[u8]) -> Option<f64> {
        match self.source {
            Source::Plain(set) => set.contains(member).then_some(1.0),
            Source::Sorted(set) => set.score(member),
        }
    }

    fn prefetch(self, group: &Scores) {
        for fetch in [Fetch::Slots, Fetch::Item] {
            match self.source {
                Source::Plain(Value::Large(set)) => group.iter().for_each(|(member, _)| set.prefetch(member, fetch)),
                Source::Sorted(Value::Large(set)) => group.iter().for_each(|(member, _)| set.prefetch(member, fetch)),
                _ => {}
            }
        }
    }
}
