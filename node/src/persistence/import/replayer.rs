//! Runs the commands that Redis wrote for its replicas or its append-only file.
//!
//! They go through the engine like a client's, so Picket's own log gets their effects.

use std::io::{self, Read};

use picket_engine::clients::ClientKey;
use picket_engine::{Engine, Next};
use picket_protocol::resp::{Args, Limits, Parser, Reply, Value, encode_command};

use crate::shard::LocalShard;

const READ_SIZE: usize = 64 << 10;
const COMMANDS_PER_HOLD: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("what should be a command is not one: {0}")]
    Malformed(#[from] picket_protocol::resp::ProtocolError),
    #[error("Picket cannot run its command {command}: {reason}")]
    Refused { command: String, reason: String },
}

/// Dropping it discards a transaction that has not ended.
pub struct Replayer<'a> {
    shard: &'a LocalShard,
    client: ClientKey,
    parser: Parser,
    input: Vec<u8>,
    reply: Reply,
}

impl<'a> Replayer<'a> {
    pub fn new(shard: &'a LocalShard) -> Self {
        let client = shard.with_engine(Engine::connect_upstream);
        Self { shard, client, parser: Parser::default(), input: Vec::new(), reply: Reply::default() }
    }

    pub fn select(&mut self, db: i64) -> Result<(), ReplayError> {
        encode_command(&mut self.input, ["SELECT", &db.to_string()]);
        self.run().map(drop)
    }

    /// Forgets the start of a command that will never be finished, and returns its length.
    pub fn discard_unfinished(&mut self) -> usize {
        self.parser = Parser::default();
        std::mem::take(&mut self.input).len()
    }

    /// The bytes that have been read and not yet run.
    pub fn unapplied_len(&self) -> usize {
        self.input.len()
    }

    /// Reads once, and says whether there was anything.
    pub fn read(&mut self, mut source: impl Read) -> io::Result<bool> {
        let mut buffer = [0; READ_SIZE];
        let count = source.read(&mut buffer)?;
        self.input.extend_from_slice(&buffer[..count]);
        Ok(count > 0)
    }

    /// Runs every whole command that has been read, and returns how many bytes those were.
    pub fn run(&mut self) -> Result<u64, ReplayError> {
        loop {
            self.parser.parse(&self.input, Limits::NONE, COMMANDS_PER_HOLD)?;
            if self.parser.waiting() == 0 {
                break;
            }
            let consumed = self.run_waiting()?;
            self.parser.consume(consumed);
        }
        let done = self.parser.release();
        self.input.drain(..done);
        self.shard.log.flush();
        Ok(done as u64)
    }

    fn run_waiting(&mut self) -> Result<usize, ReplayError> {
        let requests = self.parser.requests(&self.input);
        let runnable = requests.iter().take_while(|request| !is_remark(*request)).count();
        if runnable == 0 {
            return Ok(1);
        }
        self.shard.with_room(|engine, _| {
            // One at a time, so that the data stays a prefix of the stream if a command fails, even within an `EXEC`.
            for index in 0..runnable {
                self.reply.clear();
                let progress = engine.execute(self.client, requests.within(index..index + 1), &mut self.reply);
                if let Ok(Some((reply, _))) = Value::parse(self.reply.since(0))
                    && let Some(error) = first_error(&reply)
                {
                    // The reply to an unknown command quotes the user's data.
                    let unknown = engine
                        .commands
                        .resolve(requests.at(index))
                        .is_none()
                        .then(|| engine.commands.unknown(requests.at(index)));
                    let reason = unknown.as_ref().map_or(error.into(), |unknown| unknown.cause().text(""));
                    return Err(refused(requests.at(index), &reason));
                }
                if !matches!(progress.next, Next::Continue) {
                    return Err(refused(requests.at(index), "it is not a plain write"));
                }
                if progress.consumed == 0 {
                    return Ok(index);
                }
            }
            Ok(runnable)
        })
    }
}

impl Drop for Replayer<'_> {
    fn drop(&mut self) {
        self.shard.with_engine(|engine| engine.disconnect(self.client));
    }
}

/// A timestamp in a file, or a primary's request for an acknowledgement, which it gets anyway.
fn is_remark(request: Args) -> bool {
    request[0].starts_with(b"#") || request[0].eq_ignore_ascii_case(b"replconf")
}

/// The errors of a transaction's commands are inside its reply.
fn first_error(reply: &Value) -> Option<&str> {
    match reply {
        Value::Error(text) => Some(text),
        _ => reply.as_array()?.iter().find_map(first_error),
    }
}

fn refused(request: Args, reason: &str) -> ReplayError {
    let name = &request[0][..request[0].len().min(64)];
    ReplayError::Refused { command: name.escape_ascii().to_string(), reason: reason.replace(char::is_control, " ") }
}
