//! A place in the order of an index, which is by score and then by name, and how to find it among sorted keys.

use super::Scored;
use crate::structures::block::prefetch;

/// A cut by name alone makes sense only where the names are in order.
#[derive(Clone, Copy, Debug)]
pub enum Cut<'a> {
    BeforeScore(f64),
    AfterScore(f64),
    BeforeName(&'a [u8]),
    AfterName(&'a [u8]),
    After(Scored<'a>),
}

pub(super) struct Key<N> {
    pub score: f64,
    pub name: N,
}

pub(super) trait Name {
    fn bytes(&self) -> &[u8];
    fn prefetch(&self) {}
}

impl Cut<'_> {
    pub const START: Self = Self::BeforeScore(f64::NEG_INFINITY);
    pub const END: Self = Self::AfterScore(f64::INFINITY);

    #[inline]
    pub fn comes_after(self, (name, score): Scored) -> bool {
        match self {
            Self::BeforeScore(bound) => score < bound,
            Self::AfterScore(bound) => score <= bound,
            Self::BeforeName(bound) => name < bound,
            Self::AfterName(bound) => name <= bound,
            Self::After((last_name, last_score)) => score < last_score || score == last_score && name <= last_name,
        }
    }

    /// How many of the keys it [comes after](Self::comes_after). It reads as few names as it can.
    #[inline]
    pub(super) fn count_before<N: Name>(self, keys: &[Key<N>]) -> usize {
        prefetch_keys(keys);
        match self {
            Self::BeforeScore(bound) => keys.partition_point(|key| key.score < bound),
            Self::AfterScore(bound) => keys.partition_point(|key| key.score <= bound),
            Self::BeforeName(bound) => count_names(keys, |name| name < bound),
            Self::AfterName(bound) => count_names(keys, |name| name <= bound),
            Self::After((last_name, last_score)) => {
                let lower = keys.partition_point(|key| key.score < last_score);
                if keys.get(lower).is_none_or(|key| key.score != last_score) {
                    return lower;
                }
                let tied = keys[lower..].partition_point(|key| key.score == last_score);
                lower + count_names(&keys[lower..][..tied], |name| name <= last_name)
            }
        }
    }
}

#[inline]
pub(super) fn prefetch_keys<N>(keys: &[Key<N>]) {
    const CACHE_LINE: usize = 64;
    keys.iter().step_by(CACHE_LINE / size_of::<Key<N>>()).for_each(|key| prefetch(key));
}

/// A binary search would wait for memory at each step. This waits twice: for every eighth name, then for eight.
#[inline]
fn count_names<N: Name>(keys: &[Key<N>], is_before: impl Fn(&[u8]) -> bool) -> usize {
    let (groups, _) = keys.as_chunks::<8>();
    groups.iter().for_each(|[.., last]| last.name.prefetch());
    let passed = 8 * groups.partition_point(|[.., last]| is_before(last.name.bytes()));
    let group = &keys[passed..keys.len().min(passed + 7)];
    group.iter().for_each(|key| key.name.prefetch());
    passed + group.partition_point(|key| is_before(key.name.bytes()))
}
