//! Picks the changes to the moving slots out of the source's log, and queues them.

use std::io::{self, Read};
use std::sync::Arc;

use picket_engine::command::CommandTable;
use picket_engine::journal::Journal;
use picket_protocol::resp::{Args, encode_command};
use picket_protocol::slot::{SlotSet, key_slot};

use super::DROP_SLOTS;
use crate::fanout::Tap;
use crate::log::listing::for_each_command;
use crate::log::record::{Assembler, Kind, Record};
use crate::system::spill::Spill;

pub struct Tail {
    pub tap: Tap,
    filter: Filter,
    assembler: Assembler,
    /// Encoded records, ready to send.
    queue: Spill,
    queued: u64,
}

impl Tail {
    pub fn new(tap: Tap, filter: Filter, queue: Spill) -> Self {
        Self { tap, filter, assembler: Assembler::default(), queue, queued: 0 }
    }

    /// The bytes that wait to be sent.
    pub fn queued(&self) -> u64 {
        self.queued
    }

    /// Reads the log up to `end`, or until about `budget` bytes were queued.
    pub fn gather(&mut self, end: u64, budget: u64) -> io::Result<()> {
        // An empty read shows that this reader has not stalled, though the log may have stood still for long.
        _ = self.tap.read(&mut [])?;
        let before = self.queued;
        let mut picked = Vec::new();
        let mut journal = Vec::new();
        while self.queued - before < budget && self.tap.offset() < end && self.assembler.fill_from(&mut self.tap)? {
            while let Some(run) = self.assembler.next_run()? {
                picked.clear();
                for record in run.filter(|record| record.kind == Kind::Journal) {
                    journal.clear();
                    for_each_command(record.body, |command| self.filter.pick(command, &mut journal))?;
                    if !journal.is_empty() {
                        let whole = Journal::parse(record.body).map_err(io::Error::other)?;
                        Record { body: &whole.with_commands(&journal).encode(), ..record }.encode(&mut picked);
                    }
                }
                self.queue.push(&picked)?;
                self.queued += picked.len() as u64;
            }
        }
        Ok(())
    }
}

impl Read for Tail {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.queue.read(out).inspect(|&count| self.queued -= count as u64)
    }
}

pub struct Filter {
    pub slots: SlotSet,
    pub commands: Arc<CommandTable>,
}

impl Filter {
    /// Adds what `command` does to the moving slots to `journal`.
    fn pick(&self, command: Args<'_>, journal: &mut Vec<u8>) -> io::Result<()> {
        let Some(declared) = self.commands.resolve(command).map(|resolved| resolved.command) else { return Ok(()) };
        let mut are_moving = declared.keys.of(command).map(|key| self.slots.contains(key_slot(key)));
        match are_moving.next() {
            Some(is_moving) if are_moving.any(|other| other != is_moving) => {
                return Err(io::Error::other("a script ran one command on moving and staying slots together"));
            }
            Some(true) => journal.extend_from_slice(command.encoded()),
            None if ["flushall", "flushdb", DROP_SLOTS].contains(&declared.name) => {
                let named = command.get(1).and_then(|slots| str::from_utf8(slots).ok()?.parse().ok());
                let dropped = self.slots.intersection(&named.unwrap_or_else(SlotSet::all));
                encode_command(journal, [DROP_SLOTS, &dropped.to_string()]);
            }
            Some(false) | None => {}
        }
        Ok(())
    }
}
