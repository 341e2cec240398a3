//! Joins the messages of two shards into one stream, while a subscriber changes from one to the other.
//!
//! Each hears every message, but that of another shard a moment late. So no instant is right for the change: a message
//! would be missed or come twice. For a while both are heard, and what they have in common is counted once.

use std::collections::VecDeque;

use ahash::AHashMap;

#[derive(Default)]
pub struct Overlap {
    /// How many times each message has come from the old shard, and not yet from the new.
    old_only: AHashMap<Vec<u8>, usize>,
    /// The other way round, in order.
    new_only: VecDeque<Vec<u8>>,
}

impl Overlap {
    /// The subscriber gets these at once.
    pub fn note_old(&mut self, push: &[u8]) {
        match self.new_only.iter().position(|early| early == push) {
            Some(index) => _ = self.new_only.remove(index),
            None => *self.old_only.entry(push.to_vec()).or_default() += 1,
        }
    }

    pub fn note_new(&mut self, push: &[u8]) {
        match self.old_only.get_mut(push) {
            Some(count @ 1..) => *count -= 1,
            _ => self.new_only.push_back(push.to_vec()),
        }
    }

    /// What the subscriber has yet to get, once it no longer hears the old shard.
    pub fn finish(self) -> impl Iterator<Item = Vec<u8>> {
        self.new_only.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_old_shard_has_not_sent_is_left() {
        let mut overlap = Overlap::default();
        overlap.note_old(b"before");
        overlap.note_new(b"early");
        overlap.note_old(b"late");
        [&b"late"[..], b"early", b"last"].into_iter().for_each(|push| overlap.note_new(push));
        overlap.note_old(b"early");
        assert_eq!(overlap.finish().collect::<Vec<_>>(), [&b"early"[..], b"last"]);
    }
}
