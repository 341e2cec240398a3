//! How far a log was written, in memory that outlasts the process and not the machine's power.

use std::io;
use std::path::Path;

use crate::kernel::{machine, scheduler};

pub enum Testimony {
    Absent,
    Written(u64),
    Incomplete,
}

pub struct Witness {
    lineage: u64,
}

impl Witness {
    pub fn ask(lineage: u64) -> Testimony {
        match machine::with_own(|machine| machine.witnesses.get(&lineage).copied()) {
            None => Testimony::Absent,
            Some(Some(offset)) => Testimony::Written(offset),
            Some(None) => Testimony::Incomplete,
        }
    }

    pub fn summon(lineage: u64, _folder: &Path) -> io::Result<Self> {
        machine::with_own(|machine| _ = machine.witnesses.entry(lineage).or_default());
        Ok(Self { lineage })
    }

    pub fn note_written(&self, offset: u64) {
        self.note(Some(offset));
    }

    pub fn note_incomplete(&self) {
        self.note(None);
    }

    fn note(&self, offset: Option<u64>) {
        if !scheduler::current().is_dead {
            machine::with_own(|machine| machine.witnesses.insert(self.lineage, offset));
        }
    }
}
