//! Who wrote which stretch of a log, which tells whether one log is a prefix of another.

use std::fmt;

use picket_protocol::topology::{Assignment, Epoch, Position};
use serde::{Deserialize, Serialize};

use super::record::{Kind, Record};

/// A node that has missed more changes of primary than this needs a full sync.
const REMEMBERED_ERAS: usize = 64;

/// A stretch of the log that one process wrote as primary. Two logs agree on whatever part of an era both hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Era {
    /// Random, because standalone nodes have no epochs to tell their eras apart.
    pub id: u64,
    /// 0 for a primary that no sentinel appointed.
    pub epoch: Epoch,
    /// The offset of the record that opens it.
    pub start: u64,
}

impl Era {
    /// The body of a record that opens a new one.
    pub fn opening(epoch: Epoch) -> Vec<u8> {
        [fastrand::u64(..), epoch.0].map(u64::to_le_bytes).concat()
    }

    /// Reads the record at offset `start`.
    pub fn decode(record: Record<'_>, start: u64) -> Option<Self> {
        let ([id, epoch], []) = record.body.as_chunks() else { return None };
        Some(Self { id: u64::from_le_bytes(*id), epoch: Epoch(u64::from_le_bytes(*epoch)), start })
    }
}

/// A place in one log, which means the same on every copy. As text it is `ERA:OFFSET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPoint {
    era: u64,
    offset: u64,
}

impl LogPoint {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (era, offset) = str::from_utf8(text).ok()?.split_once(':')?;
        Some(Self { era: era.parse().ok()?, offset: offset.parse().ok()? })
    }
}

impl fmt::Display for LogPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.era, self.offset)
    }
}

/// The most recent eras of a log, oldest first, and the offset at which it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub eras: Vec<Era>,
    pub end: u64,
    /// The last that was logged. `None` if no sentinel ever had the data served.
    #[serde(default)]
    pub assignment: Option<Assignment>,
}

impl History {
    #[inline]
    pub fn append(&mut self, record: Record<'_>) {
        match record.kind {
            Kind::Journal | Kind::Entries => {}
            Kind::EraStart => {
                if let Some(era) = Era::decode(record, self.end) {
                    self.begin(era);
                }
            }
            Kind::Assignment => self.assignment = serde_json::from_slice(record.body).ok(),
        }
        self.end += record.encoded_len() as u64;
    }

    pub fn begin(&mut self, era: Era) {
        if self.eras.len() == REMEMBERED_ERAS {
            self.eras.remove(0);
        }
        self.eras.push(era);
    }

    /// The position of the log when it ended at `offset`.
    ///
    /// What a member has logged while it ran without its sentinels is none of the shard's history. It does not count,
    /// or it would pass in an election for writes that the others have missed.
    pub fn position_at(&self, offset: u64) -> Position {
        let mut end = offset;
        for era in self.eras.iter().rev().filter(|era| era.start < offset) {
            if era.epoch != Epoch::default() {
                return Position { epoch: era.epoch, offset: end };
            }
            end = era.start;
        }
        Position { epoch: Epoch::default(), offset }
    }

    /// Whether a member's log ends in what it logged without its sentinels.
    pub fn has_run_alone(&self) -> bool {
        // The eras from before may all have been forgotten, but the assignment never is.
        let was_member = self.assignment.is_some() || self.eras.iter().any(|era| era.epoch != Epoch::default());
        was_member && self.eras.last().is_some_and(|era| era.epoch == Epoch::default())
    }

    /// The offset up to which both logs hold the same records, or `None` if they are unrelated.
    pub fn common_end(&self, other: &Self) -> Option<u64> {
        self.eras.iter().rev().find_map(|era| Some(other.end_of(era.id)?.min(self.end_of(era.id)?)))
    }

    pub fn is_prefix_of(&self, other: &Self) -> bool {
        self.common_end(other) == Some(self.end)
    }

    /// Whether this log is of the same shard, with the same slots, as a copy that was last under `assignment`.
    ///
    /// Shared eras prove nothing otherwise. A shard may have begun as a copy of another and been emptied, and slots that
    /// have moved away may since have been lost with their new shard.
    pub fn has_slots_of(&self, assignment: Option<Assignment>) -> bool {
        match (self.assignment, assignment) {
            (Some(own), Some(other)) => own.has_same_slots_as(&other),
            // The sentinels have adopted the data as it was.
            (Some(own), None) => own.slots_revision == 0,
            (None, other) => other.is_none(),
        }
    }

    /// Whether a node may go on with this log in place of `earlier`, and keep nothing.
    pub fn continues(&self, earlier: &Self) -> bool {
        earlier.is_prefix_of(self) && self.has_slots_of(earlier.assignment)
    }

    /// `None` before the first era.
    pub fn last_point(&self) -> Option<LogPoint> {
        self.eras.last().map(|era| LogPoint { era: era.id, offset: self.end })
    }

    pub fn has_passed(&self, point: LogPoint) -> bool {
        self.end_of(point.era).is_some_and(|end| end >= point.offset)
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
        History {
            eras: eras.iter().map(|&(id, start)| Era { id, epoch: Epoch(1), start }).collect(),
            end,
            assignment: None,
        }
    }

    #[test]
    fn a_position_stands_still_while_a_member_runs_without_its_sentinels() {
        let mut log = history(&[(1, 0), (2, 100), (3, 150), (4, 300)], 400);
        log.eras[1..3].iter_mut().for_each(|era| era.epoch = Epoch(0));
        let offsets = [80, 100, 120, 300, 350].map(|offset| log.position_at(offset).offset);
        assert_eq!(offsets, [80, 100, 100, 100, 350]);
        assert_eq!(log.position_at(200).epoch, Epoch(1));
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
