//! Repeats a journal: at a restart, on a replica, and on the target of a slot move.

use arrayvec::ArrayVec;
use picket_protocol::resp::{Limits, Parser, ProtocolError, Reply, Value};

use crate::clients::ClientKey;
use crate::engine::Engine;
use crate::journal::{Journal, JournalError};
use crate::keyspace::Millis;
use crate::structures::table::GROUP;

pub(crate) struct Replayer {
    client: ClientKey,
    buffers: (Parser, Reply),
}

impl Replayer {
    pub fn new(client: ClientKey) -> Self {
        Self { client, buffers: Default::default() }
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
    #[error("a logged command failed: {0}")]
    Failed(Value),
}

impl Engine {
    /// Fetches ahead the first keys of the next few journals. Those of clients that do not pipeline hold no others.
    pub fn foresee<'a>(&mut self, journals: impl Iterator<Item = &'a [u8]>) {
        let (mut parser, mut places) = (Parser::default(), ArrayVec::<_, GROUP>::new());
        self.db.changes.db = 0;
        for journal in journals.take(GROUP) {
            if parser.parse(journal, Limits::NONE, 1).is_err() || parser.waiting() == 0 {
                break;
            }
            let request = parser.requests(journal).at(0);
            let found = self.commands.resolve(request).filter(|found| found.command.accepts(request.len()));
            places.extend(found.and_then(|found| found.command.keys.first(request)).map(|key| self.db.place(key)));
            parser.consume(1);
            parser.release();
        }
        self.db.prefetch(&mut places, |place| Some(place));
    }

    /// Runs `journal` as at `time`, and journals nothing of it.
    pub fn replay(&mut self, time: Millis, journal: &[u8]) -> Result<(), ReplayError> {
        let journal = Journal::parse(journal)?.commands;
        let (now, was_on) = (self.db.now(), std::mem::take(&mut self.db.changes.journal.is_on));
        let (mut parser, mut reply) = std::mem::take(&mut self.replayer.buffers);
        self.db.set_time(time);
        let result = self.replay_commands(&mut parser, journal, &mut reply);
        self.db.set_time(now);
        self.db.changes.journal.is_on = was_on;
        if result.is_ok() {
            self.replayer.buffers = (parser, reply);
        }
        result
    }

    fn replay_commands(
        &mut self,
        parser: &mut Parser,
        mut journal: &[u8],
        reply: &mut Reply,
    ) -> Result<(), ReplayError> {
        let client = self.replayer.client;
        self.clients[client].db = 0;
        while !journal.is_empty() {
            parser.parse(journal, Limits::NONE, 256)?;
            if parser.waiting() == 0 {
                return Err(ReplayError::Truncated);
            }
            let errors = self.stats.error_replies;
            reply.bytes.clear();
            match self.execute(client, parser.requests(journal), reply).consumed {
                0 => return Err(ReplayError::Stuck),
                consumed => parser.consume(consumed),
            }
            if self.stats.error_replies != errors
                && let Some(error) = first_error(&reply.bytes)
            {
                return Err(ReplayError::Failed(error));
            }
            journal = &journal[parser.release()..];
        }
        Ok(())
    }
}

fn first_error(mut replies: &[u8]) -> Option<Value> {
    loop {
        match Value::parse(replies).ok()?? {
            (error @ Value::Error(_), _) => return Some(error),
            (_, length) => replies = &replies[length..],
        }
    }
}
