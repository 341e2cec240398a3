//! The undo of parts that stand in the order of their keys, and must be read in that order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use super::{Charge, Part, UndoMeter};

pub struct OrderedUndo<K, P> {
    unread: (Bound<K>, Bound<K>),
    /// `None` where there was no part.
    old: BTreeMap<K, Option<P>>,
    charge: Charge,
}

impl<K: Copy + Ord, P: Part + Clone> OrderedUndo<K, P> {
    /// The walk covers the keys in `range`.
    pub fn new(range: impl RangeBounds<K>, meter: &UndoMeter) -> Self {
        let unread = (range.start_bound().cloned(), range.end_bound().cloned());
        Self { unread, old: BTreeMap::new(), charge: Charge::new(meter) }
    }

    /// `part` is what `key` has now. One that is on its way out can be handed over, which saves copying it.
    pub fn before_change(&mut self, key: K, part: Option<Cow<P>>) {
        if self.unread.contains(&key) {
            self.old.entry(key).or_insert_with(|| {
                let part = part.map(Cow::into_owned);
                self.charge.add_part(part.as_ref().map_or(0, P::memory));
                part
            });
        }
    }

    /// Takes over many parts that have been removed, in the order of their keys.
    pub fn note_removed(&mut self, parts: impl Iterator<Item = (K, P)>) {
        let needed = parts.filter(|(key, _)| self.unread.contains(key) && !self.old.contains_key(key));
        let charged = needed.inspect(|(_, part)| self.charge.add_part(part.memory()));
        // A map is built from sorted items, or merged with another, far faster than by inserting them.
        let mut removed: BTreeMap<_, _> = charged.map(|(key, part)| (key, Some(part))).collect();
        if removed.len() >= self.old.len() {
            self.old.append(&mut removed);
        } else {
            self.old.extend(removed);
        }
    }

    /// For a structure that is deleted, and lives on only to be read. Its `memory` counts until the undo is dropped.
    pub fn pin(&mut self, memory: usize) {
        self.charge.add_part(memory);
    }

    /// The next part as it was. `first_from` finds the first part from a bound on, in the structure as it is now.
    pub fn read<'a>(&mut self, first_from: impl Fn(Bound<K>) -> Option<(K, &'a P)>) -> Option<(K, Cow<'a, P>)> {
        loop {
            let present = first_from(self.unread.0).filter(|(key, _)| self.unread.contains(key));
            let old = self.old.first_entry().filter(|old| present.is_none_or(|(key, _)| *old.key() <= key));
            let (key, part) = match old {
                Some(old) => {
                    let (key, part) = old.remove_entry();
                    self.charge.remove_part(part.as_ref().map_or(0, P::memory));
                    (key, part.map(Cow::Owned))
                }
                None => present.map(|(key, part)| (key, Some(Cow::Borrowed(part))))?,
            };
            self.unread.0 = Bound::Excluded(key);
            if let Some(part) = part {
                return Some((key, part));
            }
        }
    }

    /// [`read`](Self::read), for a structure that is a map.
    pub fn read_map<'a>(&mut self, map: &'a BTreeMap<K, P>) -> Option<(K, Cow<'a, P>)> {
        self.read(|from| map.range((from, Bound::Unbounded)).next().map(|(&key, part)| (key, part)))
    }
}
