//! Picks the changes to the moving slots out of the source's log, and queues them.

use std::io::{self, Read};
use std::sync::Arc;

use picket_engine::command::{CommandTable, Flags};
use picket_engine::journal::Journal;
use picket_engine::keyspace::InSlots;
use picket_protocol::resp::{Args, OwnedArgs, encode_command};
use picket_protocol::slot::{SlotSet, database_slot, key_slot, slot_of};

use super::DROP_SLOTS;
use crate::fanout::Tap;
use crate::log::listing::for_each_in_database;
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
                    self.filter.pick_all(record.body, &mut journal)?;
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

/// What a command does to the moving slots.
enum Picked {
    Nothing,
    Itself,
    Instead(OwnedArgs),
}

impl Filter {
    /// Adds what the commands in a record's `body` do to the moving slots to `journal`.
    fn pick_all(&self, body: &[u8], journal: &mut Vec<u8>) -> io::Result<()> {
        let mut selected = 0;
        for_each_in_database(body, |database, command| {
            let picked = self.pick(database, command)?;
            let command = match &picked {
                Picked::Nothing => return Ok(()),
                Picked::Itself => command,
                Picked::Instead(other) => other.args(),
            };
            if std::mem::replace(&mut selected, database) != database {
                encode_command(journal, ["SELECT", &database.to_string()]);
            }
            journal.extend_from_slice(command.encoded());
            Ok(())
        })
    }

    fn pick(&self, database: usize, command: Args<'_>) -> io::Result<Picked> {
        let Some(declared) = self.commands.resolve(command).map(|resolved| resolved.command) else {
            return Ok(Picked::Nothing);
        };
        let is_channel = declared.flags.contains(Flags::CHANNEL_KEYS);
        let slot = |key| if is_channel { key_slot(key) } else { slot_of(database, key) };
        let mut are_moving = declared.keys.of(command).map(|key| self.slots.contains(slot(key)));
        Ok(match (are_moving.next(), declared.name) {
            (Some(is_moving), _) if are_moving.any(|other| other != is_moving) => {
                return Err(io::Error::other("a script ran one command on moving and staying slots together"));
            }
            (Some(true), _) => Picked::Itself,
            (None, "flushall") => self.drop_of(&SlotSet::all(), InSlots::AllDatabases),
            (None, "flushdb") if database == 0 => self.drop_of(&SlotSet::all(), InSlots::Database0),
            (None, "flushdb") if self.slots.contains(database_slot(database)) => Picked::Itself,
            (None, DROP_SLOTS) => {
                let named = String::from_utf8_lossy(&command[1]).parse().map_err(io::Error::other)?;
                self.drop_of(&named, InSlots::of(command.from(2)))
            }
            _ => Picked::Nothing,
        })
    }

    fn drop_of(&self, slots: &SlotSet, scope: InSlots) -> Picked {
        let dropped = self.slots.intersection(slots).to_string();
        Picked::Instead(OwnedArgs::new([DROP_SLOTS, &dropped].into_iter().chain(scope.option()).collect::<Vec<_>>()))
    }
}
