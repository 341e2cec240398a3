//! What the pops of lists and of sorted sets have in common.

use picket_commands::{Outcome, parse};
use picket_protocol::resp::Args;

use crate::store::DataType;
use crate::store::commands::{Command, DataHandler};
use crate::store::keyspace::{Db, Wait};

pub const fn popping(name: &'static str, arity: i32, handler: DataHandler, summary: &'static str) -> Command {
    Command::write(name, arity, handler, summary).even_when_full()
}

/// Waits for a `T` at any of `keys`, unless `attempt` says that it was served.
pub fn or_wait<T: DataType>(
    db: &mut Db,
    keys: Args,
    timeout: &[u8],
    attempt: impl FnOnce(&mut Db) -> Outcome<bool>,
) -> Outcome {
    let deadline = parse::timeout_seconds(timeout, db.now())?;
    if !attempt(db)? {
        db.block(Wait::new(keys, T::KIND, deadline));
    }
    Ok(())
}
