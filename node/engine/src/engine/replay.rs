//! Repeats a journal: at a restart, on a replica, and on the target of a slot move.
//!
//! While it does, nothing but the journal's commands may change the data, since the record would not hold that change.
//! So nothing expires or is evicted, and blocked clients wait until the replay is over.

use picket_commands::{Millis, printable};
use picket_protocol::resp::{Args, Limits, Parser, ProtocolError, Reply};

use super::dispatch::OnError;
use crate::clients::ClientKey;
use crate::engine::Engine;
use crate::journal::{Journal, JournalError};
use crate::store::keyspace::{JournalWriter, Recording};

pub(super) struct Replayer {
    client: ClientKey,
    buffers: (Parser, Reply),
    /// Takes the place of the batch's own during a replay. It is kept for its memory.
    writer: JournalWriter,
}

impl Replayer {
    pub fn new(client: ClientKey) -> Self {
        Self { client, buffers: Default::default(), writer: JournalWriter::default() }
    }
}

/// A journal that this engine did not write, or data that is not what it was written on.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("a record is not RESP: {0}")]
    Malformed(#[from] ProtocolError),
    #[error("a record ends in the middle of a command")]
    Truncated,
    #[error("a logged command, such as QUIT, keeps those after it from running")]
    Stuck,
    /// At least one. The other commands have run.
    #[error("{} of its commands failed, the first being {}", .0.len(), .0[0])]
    Failed(Vec<FailedCommand>),
    #[error("its commands came to another result than where they first ran, so the data here differs")]
    Differs,
}

#[derive(Debug, thiserror::Error)]
#[error("number {}, {}, with {reply:?}", index + 1, name.escape_debug())]
pub struct FailedCommand {
    /// Among the record's commands, from zero.
    pub index: usize,
    pub name: String,
    pub reply: String,
}

impl Engine {
    /// Runs the journal in a record's `body` as at `time`, and checks its outcome. The caller logs the record as it is.
    ///
    /// It carries on past a command that fails, so that as much as possible is there after an error too.
    pub fn replay(&mut self, time: Millis, body: &[u8]) -> Result<(), ReplayError> {
        let journal = Journal::parse(body)?;
        let replayed = self.run_journal(time, journal, Recording::Checksum).and_then(|()| {
            let is_met = journal.check.is_none_or(|check| check == self.replayer.writer.checksum.check());
            if is_met { Ok(()) } else { Err(ReplayError::Differs) }
        });
        self.stats.unreplayable_records += u64::from(replayed.is_err());
        replayed
    }

    /// Runs commands from elsewhere as this primary's own, as at `time`.
    ///
    /// If they change anything, `log` gets the body of the record to log at that time. It holds what they did here,
    /// with its check, and so replays even if this returns an error.
    pub fn adopt(&mut self, time: Millis, body: &[u8], log: impl FnOnce(&[u8])) -> Result<(), ReplayError> {
        let adopted = self.run_journal(time, Journal::parse(body)?, Recording::Commands);
        if !self.replayer.writer.is_empty() {
            log(self.replayer.writer.finish());
        }
        adopted
    }

    /// Leaves what it has recorded in the replayer's writer.
    fn run_journal(&mut self, time: Millis, journal: Journal, recording: Recording) -> Result<(), ReplayError> {
        assert!(
            self.keyspace.changes.journal.is_empty(),
            "a batch's own changes are logged last, so they must come last"
        );
        let now = self.keyspace.now();
        let (mut parser, mut reply) = std::mem::take(&mut self.replayer.buffers);
        reply.budget = reply.budget.or_else(|| self.keyspace.budget.clone());
        self.replayer.writer.begin(recording);
        std::mem::swap(&mut self.keyspace.changes.journal, &mut self.replayer.writer);
        self.keyspace.changes.replayed_version = Some(journal.version);
        self.keyspace.set_time(time);

        let result = self.run_commands(&mut parser, journal.commands, &mut reply);

        self.keyspace.set_time(now);
        self.keyspace.changes.replayed_version = None;
        std::mem::swap(&mut self.keyspace.changes.journal, &mut self.replayer.writer);
        if result.is_ok() {
            self.replayer.buffers = (parser, reply);
        }
        // Where serving blocked clients may change something, that is left to the end of the batch.
        if !self.may_write_unasked() {
            self.propagate_changes();
        }
        result
    }

    fn run_commands(&mut self, parser: &mut Parser, mut commands: &[u8], reply: &mut Reply) -> Result<(), ReplayError> {
        let client = self.replayer.client;
        self.clients[client].db = 0;
        let mut failures = Vec::new();
        let mut done = 0;
        let mut lacks_database = false;
        while !commands.is_empty() {
            parser.parse(commands, Limits::NONE, 256)?;
            if parser.waiting() == 0 {
                return Err(ReplayError::Truncated);
            }
            let requests = parser.requests(commands);
            reply.clear();
            // What follows a SELECT that failed must not go to another database.
            lacks_database &= !is_select(requests.at(0));
            let (consumed, error) = if lacks_database {
                (1, None)
            } else {
                let (progress, error) = self.execute_until(OnError::Stop, client, requests, reply);
                (progress.consumed, error)
            };
            if consumed == 0 {
                return Err(ReplayError::Stuck);
            }
            done += consumed;
            if let Some(error) = error {
                let request = requests.at(consumed - 1);
                lacks_database = is_select(request);
                let command = self.commands.resolve(request).map_or("", |found| self.commands.full_name(found.id));
                // The whole text may quote the user's data.
                let reply = error.cause().text_for(command, request).into_owned();
                failures.push(FailedCommand { index: done - 1, name: printable(&request[0]).into_owned(), reply });
            }
            parser.consume(consumed);
            commands = &commands[parser.release()..];
        }
        if failures.is_empty() { Ok(()) } else { Err(ReplayError::Failed(failures)) }
    }
}

fn is_select(request: Args) -> bool {
    request[0].eq_ignore_ascii_case(b"SELECT")
}
