//! Reads an index from its highest member down, as it was at one instant, while it changes.

use super::{Cut, Direction, Record, ScoreIndex, Scored};
use crate::structures::garbage::Garbage;
use crate::structures::undo::{MemberUndo, Part, UndoMeter};

/// A step finds its place in the tree anew, so it reads several members, unless they are long.
const MEMBERS_IN_A_STEP: usize = 32;
const BYTES_IN_A_STEP: usize = 16 << 10;

pub(super) struct Undo {
    members: MemberUndo<Record>,
    /// The lowest member that the walk has come to.
    last_read: Option<Record>,
}

impl Part for Record {
    fn memory(&self) -> usize {
        self.0.memory()
    }
}

impl Undo {
    /// `score` is the one that `name` has now. Even a member that has been read is noted, since it may move down.
    #[inline(never)]
    pub fn before_change(&mut self, name: &[u8], score: Option<f64>) {
        let unread = score.filter(|&score| self.is_unread((name, score)));
        self.members.before_change(name, || unread.map(|score| Record::new(name, score)));
    }

    #[inline(never)]
    pub fn note_removed(&mut self, record: Record) {
        if self.is_unread(record.scored()) {
            self.members.note_removed(record);
        }
    }

    fn is_unread(&self, member: Scored) -> bool {
        self.last_read.as_ref().is_none_or(|last| !Cut::After(member).comes_after(last.scored()))
    }
}

impl ScoreIndex {
    pub fn begin_snapshot(&mut self, meter: &UndoMeter) {
        self.undo.begin(Undo { members: MemberUndo::new(meter), last_read: None });
    }

    /// Takes one step, which visits a few members as they were. Says whether there was a step to take.
    pub fn read_snapshot(&mut self, mut visit: impl FnMut(Scored)) -> bool {
        if let Some(record) = self.undo.state().members.take_old() {
            visit(record.scored());
            return true;
        }
        let Undo { members, last_read } = self.undo.state_ref();
        let last_read = last_read.as_ref().map(Record::scored);
        let end = last_read.map_or(self.len(), |last| self.count_before(Cut::After(last)));
        let unread = self.range(end.saturating_sub(MEMBERS_IN_A_STEP)..end, Direction::Falling);
        let mut lowest = None;
        let mut bytes = 0;
        for member @ (name, _) in unread.filter(|&member| Some(member) != last_read) {
            if !members.has_changed(name) {
                visit(member);
            }
            lowest = Some(member);
            bytes += name.len();
            if bytes >= BYTES_IN_A_STEP {
                break;
            }
        }
        let Some((name, score)) = lowest else { return false };
        self.undo.state().last_read = Some(Record::new(name, score));
        true
    }

    pub fn end_snapshot(&mut self) -> Garbage {
        self.undo.end()
    }
}
