//! A gateway's client. It sends one pipeline at a time, to values of its own, and never sends a command again.

use std::time::Duration;

use fastrand::Rng;
use picket_protocol::resp::{OwnedArgs, Value};

use super::ledger::{Ledger, TOKEN_LEN, Violation};
use crate::world::keys::{KEYS, names_of};

/// Under each key it has a string that claims append to, and then a hash that plain writes add fields to.
const VALUES: usize = 2 * KEYS;

pub struct Client {
    pub database: usize,
    /// It has read all its values after the last write.
    pub is_done: bool,
    names: [String; VALUES],
    ledgers: [Ledger; VALUES],
    /// Empty unless it waits.
    pipeline: Vec<Command>,
}

#[derive(Clone, Copy, Debug)]
enum Command {
    Write {
        value: usize,
        number: usize,
    },
    /// With the number of writes that were sent before it.
    Read {
        value: usize,
        issued: usize,
    },
    /// `MGET`, which the gateway splits in database 0.
    ReadStrings {
        issued: [usize; KEYS],
    },
}

/// Which acknowledged writes the nodes' own promises allow to be gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MayLose {
    Nothing,
    PlainWrites,
    Anything,
}

/// An error reply that a client got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Complaint {
    pub text: String,
    /// For the replies to its pipeline.
    pub waited: Duration,
    /// Whether a shard had lost all its good copies by then, and so perhaps its sessions.
    pub follows_loss: bool,
}

impl Client {
    /// A gateway's clients have the same names, each in its own database.
    pub fn new(gateway: usize, database: usize) -> Self {
        let name = |value| {
            let names = names_of(value % KEYS);
            format!("{}:{gateway}", if is_string(value) { &names.claims } else { &names.plain })
        };
        Self {
            database,
            is_done: false,
            names: std::array::from_fn(name),
            ledgers: std::array::from_fn(|value| Ledger::new(is_string(value))),
            pipeline: Vec::new(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.pipeline.is_empty()
    }

    /// Its gateway has died, so it will not learn what became of its pipeline.
    pub fn hang_up(&mut self) {
        self.pipeline.clear();
    }

    /// Most reads go before a write to the same value, which they would see if they ran again.
    pub fn any_pipeline(&mut self, rng: &mut Rng) -> Vec<OwnedArgs> {
        if rng.u8(..6) == 0 {
            let issued = std::array::from_fn(|value| self.ledgers[value].issued());
            self.pipeline.push(Command::ReadStrings { issued });
        }
        for _ in 0..rng.usize(1..4) {
            let value = rng.usize(..VALUES);
            let (reads_before, writes, reads_after) = match rng.u8(..8) {
                0 => (true, 0, false),
                1 => (false, 1, false),
                2 => (false, 1, true),
                3 => (true, 2, true),
                _ => (true, 1, false),
            };
            self.pipeline.extend(reads_before.then_some(self.read(value)));
            for _ in 0..writes {
                self.pipeline.push(Command::Write { value, number: self.ledgers[value].new_write() });
            }
            self.pipeline.extend(reads_after.then_some(self.read(value)));
        }
        self.requests()
    }

    pub fn last_pipeline(&mut self) -> Vec<OwnedArgs> {
        self.pipeline = (0..VALUES).map(|value| self.read(value)).collect();
        self.requests()
    }

    /// Checks the replies to its pipeline, and returns the errors among them.
    pub fn receive(&mut self, mut replies: &[u8], may_lose: MayLose) -> Result<Vec<String>, String> {
        let pipeline = std::mem::take(&mut self.pipeline);
        let mut errors = Vec::new();
        for (index, &command) in pipeline.iter().enumerate() {
            let (reply, len) = Value::parse(replies).ok().flatten().ok_or("a reply is missing")?;
            replies = &replies[len..];
            let describe = |violation| format!("{violation}\nby reply {index} to {pipeline:?}: {reply}");
            self.check(command, &reply, may_lose).map_err(describe)?;
            if let Value::Error(error) = reply {
                errors.push(error);
            }
        }
        if !replies.is_empty() {
            return Err(format!("there are too many replies to {pipeline:?}"));
        }
        let reads_all =
            pipeline.len() == VALUES && pipeline.iter().all(|command| matches!(command, Command::Read { .. }));
        self.is_done = reads_all && errors.is_empty();
        Ok(errors)
    }

    fn check(&mut self, command: Command, reply: &Value, may_lose: MayLose) -> Result<(), Violation> {
        let may_lose = |value| may_lose == MayLose::Anything || may_lose == MayLose::PlainWrites && !is_string(value);
        match (command, reply) {
            (Command::Write { value, number }, Value::Error(error)) if !error.starts_with("UNCERTAIN") => {
                self.ledgers[value].refused(number);
                Ok(())
            }
            (_, Value::Error(_)) => Ok(()),
            (Command::Write { value, number }, &Value::Integer(reply)) => {
                self.ledgers[value].wrote(number, reply as usize, may_lose(value))
            }
            (Command::Read { value, issued }, _) => self.ledgers[value].read(issued, &numbers(reply), may_lose(value)),
            (Command::ReadStrings { issued }, Value::Array(strings)) if strings.len() == KEYS => {
                (0..KEYS).try_for_each(|at| self.ledgers[at].read(issued[at], &numbers(&strings[at]), may_lose(at)))
            }
            _ => panic!("{reply} is no reply to {command:?}"),
        }
    }

    fn read(&self, value: usize) -> Command {
        Command::Read { value, issued: self.ledgers[value].issued() }
    }

    fn requests(&self) -> Vec<OwnedArgs> {
        let request = |command: &Command| match *command {
            Command::Write { value, number } if is_string(value) => {
                OwnedArgs::new(["APPEND", &self.names[value], &format!("{number:0TOKEN_LEN$}")])
            }
            Command::Write { value, number } => {
                OwnedArgs::new(["HSET", &self.names[value], &format!("{number:0TOKEN_LEN$}"), ""])
            }
            Command::Read { value, .. } => {
                OwnedArgs::new([if is_string(value) { "GET" } else { "HKEYS" }, &self.names[value]])
            }
            Command::ReadStrings { .. } => {
                let names = self.names[..KEYS].iter().map(String::as_str);
                OwnedArgs::new(["MGET"].into_iter().chain(names).collect::<Vec<_>>())
            }
        };
        self.pipeline.iter().map(request).collect()
    }
}

fn is_string(value: usize) -> bool {
    value < KEYS
}

/// Those of the writes in a string, or in a hash's fields.
fn numbers(reply: &Value) -> Vec<usize> {
    let number = |token: &[u8]| token.iter().fold(0, |sum, digit| 10 * sum + usize::from(digit - b'0'));
    match reply {
        Value::Null => Vec::new(),
        Value::Bulk(string) => string.chunks(TOKEN_LEN).map(number).collect(),
        Value::Array(fields) => fields.iter().filter_map(Value::as_bytes).map(number).collect(),
        _ => panic!("{reply} is no reply to a read"),
    }
}
