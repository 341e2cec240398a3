//! Setting and reading the deadlines of keys.

use picket_commands::parse::TimeUnit::{self, Millis, Seconds, UnixMillis, UnixSeconds};
use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Outcome, printable};
use picket_protocol::resp::{Args, Reply};

use crate::store::commands::{Command, DataHandler, Family};
use crate::store::keyspace::{self, Db};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        expiring("expire", -3, |d, a, r| expire(d, a, r, Seconds), "Gives a key so many seconds to live."),
        expiring("pexpire", -3, |d, a, r| expire(d, a, r, Millis), "Gives a key so many milliseconds to live."),
        expiring("expireat", -3, |d, a, r| expire(d, a, r, UnixSeconds), "Sets a key's deadline in Unix seconds."),
        expiring("pexpireat", -3, |d, a, r| expire(d, a, r, UnixMillis), "Sets it in Unix milliseconds."),
        expiring("persist", 2, persist, "Removes a key's deadline."),
        Command::read("ttl", 2, |d, a, r| ttl(d, a, r, Seconds), "Returns the seconds that a key has left.").fast(),
        Command::read("pttl", 2, |d, a, r| ttl(d, a, r, Millis), "Returns the milliseconds that it has left.").fast(),
        Command::read("expiretime", 2, |d, a, r| ttl(d, a, r, UnixSeconds), "Returns its deadline in seconds.").fast(),
        Command::read("pexpiretime", 2, |d, a, r| ttl(d, a, r, UnixMillis), "Returns it in milliseconds.").fast(),
    ],
};

pub const fn expiring(name: &'static str, arity: i32, handler: DataHandler, summary: &'static str) -> Command {
    Command::write(name, arity, handler, summary).grows_even_when_full().fast()
}

/// When a new deadline may replace the old one.
#[derive(Clone, Copy, Default)]
pub struct Condition {
    has_none: bool,
    has_one: bool,
    is_later: bool,
    is_earlier: bool,
}

impl Condition {
    /// Says whether `word` is one of NX, XX, GT and LT.
    pub fn add(&mut self, word: &[u8]) -> bool {
        *match &*keyword(word) {
            b"NX" => &mut self.has_none,
            b"XX" => &mut self.has_one,
            b"GT" => &mut self.is_later,
            b"LT" => &mut self.is_earlier,
            _ => return false,
        } = true;
        true
    }

    /// How many of the four were given.
    pub fn count(self) -> usize {
        [self.has_none, self.has_one, self.is_later, self.is_earlier].into_iter().map(usize::from).sum()
    }

    /// No deadline counts as the latest of all.
    pub fn allows(self, old: Option<keyspace::Millis>, new: keyspace::Millis) -> bool {
        match old {
            None => !self.has_one && !self.is_later,
            Some(old) => !self.has_none && (!self.is_later || new > old) && (!self.is_earlier || new < old),
        }
    }
}

fn expire(db: &mut Db, args: Args, reply: &mut Reply, unit: TimeUnit) -> Outcome {
    let mut condition = Condition::default();
    if let Some(unknown) = args.from(2).find(|word| !condition.add(word)) {
        return Err(format!("ERR Unsupported option {}", printable(unknown)).into());
    }
    if condition.has_none && condition.count() > 1 {
        return Err(Error::new("ERR NX and XX, GT or LT options at the same time are not compatible"));
    }
    if condition.is_later && condition.is_earlier {
        return Err(Error::new("ERR GT and LT options at the same time are not compatible"));
    }
    let key = args.at(0);
    let deadline = unit.deadline(parse::integer(&args[1])?, db.now())?;
    let is_allowed = db.existing(key).is_some_and(|entry| condition.allows(entry.deadline(), deadline));
    reply.flag(is_allowed && db.set_deadline(key, Some(deadline)));
    Ok(())
}

fn persist(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let has_deadline = db.existing(&args[0]).is_some_and(|entry| entry.deadline().is_some());
    reply.flag(has_deadline && db.set_deadline(&args[0], None));
    Ok(())
}

fn ttl(db: &mut Db, args: Args, reply: &mut Reply, unit: TimeUnit) -> Outcome {
    let now = db.now();
    let deadline = db.inspect(&args[0]).map(|entry| entry.deadline());
    reply.integer(deadline.map_or(-2, |deadline| deadline.map_or(-1, |deadline| unit.amount(deadline, now))));
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn conditions_compare_with_the_old_deadline() {
        check(
            "EXPIRE k 10 => 0
            TTL k => -2
            SET k v
            EXPIRE k 10 GT => 0
            EXPIRE k 10 LT => 1
            EXPIRE k 20 NX => 0
            EXPIRE k 20 XX GT => 1
            EXPIRE k 20 NX GT => -ERR NX and XX, GT or LT options at the same time are not compatible
            +400ms
            PTTL k => 19600
            TTL k => 20
            PERSIST k => 1
            TTL k => -1
            EXPIRE k -1 => 1
            EXISTS k => 0",
        );
    }
}
