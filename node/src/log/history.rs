//! Who wrote which stretch of a log, which tells whether one log is a prefix of another.

use picket_protocol::topology::{Epoch, Position};
use serde::{Deserialize, Serialize};

/// A node that has missed more changes of primary than this needs a full sync.
const REMEMBERED_ERAS: usize = 64;

/// A stretch of the log that one process wrote as primary. Two logs agree on whatever part of an era both hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Era {
    /// Random, because standalone nodes have no epochs to tell their eras apart.
    pub id: u64,
    pub epoch: Epoch,
    /// The offset of the record that opens it.
    pub start: u64,
}

impl Era {
    pub fn encode(&self) -> Vec<u8> {
        [self.id, self.epoch.0].map(u64::to_le_bytes).concat()
    }

    /// Reads the body of the record at offset `start`.
    pub fn decode(body: &[u8], start: u64) -> Option<Self> {
        let ([id, epoch], []) = body.as_chunks() else { return None };
        Some(Self { id: u64::from_le_bytes(*id), epoch: Epoch(u64::from_le_bytes(*epoch)), start })
    }
}

/// The most recent eras of a log, oldest first, and the offset at which it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub eras: Vec<Era>,
    pub end: u64,
}

impl History {
    pub fn begin(&mut self, era: Era) {
        if self.eras.len() == REMEMBERED_ERAS {
            self.eras.remove(0);
        }
        self.eras.push(era);
    }

    /// The position of the log when it ended at `offset`.
    pub fn position_at(&self, offset: u64) -> Position {
        let era = self.eras.iter().rfind(|era| era.start < offset);
        Position { epoch: era.map(|era| era.epoch).unwrap_or_default(), offset }
    }

    /// The offset up to which both logs hold the same records, or `None` if they are unrelated.
    pub fn common_end(&self, other: &Self) -> Option<u64> {
        self.eras.iter().rev().find_map(|era| Some(other.end_of(era.id)?.min(self.end_of(era.id)?)))
    }

    pub fn is_prefix_of(&self, other: &Self) -> bool {
        self.common_end(other) == Some(self.end)
    }

    fn end_of(&self, id: u64) -> Option<u64> {
        let index = self.eras.iter().position(|era| era.id == id)?;
        Some(self.eras.get(index + 1).map_or(self.end, |next| next.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(eras: &[(u64, u64)], end: u64) -> History {
        History { eras: eras.iter().map(|&(id, start)| Era { id, epoch: Epoch(1), start }).collect(), end }
    }

    #[test]
    fn only_a_log_that_never_went_its_own_way_is_a_prefix() {
        let primary = history(&[(1, 0), (2, 100)], 200);
        assert!(history(&[(1, 0)], 100).is_prefix_of(&primary));
        assert!(history(&[(1, 0), (2, 100)], 200).is_prefix_of(&primary));
        assert!(!history(&[(1, 0)], 101).is_prefix_of(&primary));
        assert!(!history(&[(1, 0), (2, 100)], 201).is_prefix_of(&primary));
        assert!(!history(&[(1, 0), (3, 50)], 90).is_prefix_of(&primary));
        assert!(!History::default().is_prefix_of(&primary));
    }

    #[test]
    fn logs_part_where_the_first_of_them_left_their_last_shared_era() {
        let primary = history(&[(1, 0), (2, 100)], 200);
        assert_eq!(history(&[(1, 0)], 150).common_end(&primary), Some(100));
        assert_eq!(history(&[(1, 0), (3, 50)], 90).common_end(&primary), Some(50));
        assert_eq!(history(&[(9, 0)], 90).common_end(&primary), None);
    }
}
