//! Walking the keys, and the pages that the scans of all types share.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, Keys, Merge, Outcome, Reach};
use picket_protocol::glob;
use picket_protocol::resp::{Args, Reply};

use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Entry};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        Command::read("scan", -2, scan, "Returns some keys, and a cursor to go on from.")
            .keys(Keys::None)
            .reach(Reach::Database(Merge::Concatenate)),
        Command::read("keys", 2, keys, "Returns every key that matches.")
            .keys(Keys::None)
            .with(Flags::DANGEROUS)
            .reach(Reach::Database(Merge::Concatenate)),
        Command::read("randomkey", 1, randomkey, "Returns a random key.")
            .keys(Keys::None)
            .reach(Reach::Database(Merge::Random)),
        Command::read("dbsize", 1, dbsize, "Returns the number of keys.")
            .keys(Keys::None)
            .fast()
            .reach(Reach::Database(Merge::Sum)),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scanned {
    Keys,
    Fields,
    Members,
}

/// One page of a scan: what was asked for, and what has been found.
pub struct Page<'a> {
    /// About how many items to look at.
    pub count: usize,
    pub without_values: bool,
    pattern: Option<&'a [u8]>,
    type_name: Option<&'a [u8]>,
    found: Reply,
    found_count: usize,
}

impl<'a> Page<'a> {
    /// `args` are the words after the cursor.
    fn parse(mut args: Args<'a>, scanned: Scanned, reply: &Reply) -> Outcome<Self> {
        let mut page = Self {
            count: 10,
            without_values: false,
            pattern: None,
            type_name: None,
            found: reply.new_part(),
            found_count: 0,
        };
        while let Some(option) = args.next() {
            match &*keyword(option) {
                b"COUNT" => match parse::integer(parse::value(&mut args)?)? {
                    ..=0 => return Err(Error::SYNTAX),
                    count => page.count = count as usize,
                },
                b"MATCH" => page.pattern = Some(parse::value(&mut args)?),
                b"TYPE" if scanned == Scanned::Keys => page.type_name = Some(parse::value(&mut args)?),
                b"NOVALUES" if scanned == Scanned::Fields => page.without_values = true,
                b"NOVALUES" => return Err(Error::new("ERR NOVALUES option can only be used in HSCAN")),
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(page)
    }

    /// The same for the words of a command on one key. As in Redis, the options count only if the key exists.
    pub fn of_key(args: Args<'a>, exists: bool, scanned: Scanned, reply: &Reply) -> Outcome<Self> {
        Self::parse(args.from(if exists { 2 } else { args.len() }), scanned, reply)
    }

    /// Adds `name` if it matches, and says whether it did.
    pub fn offer(&mut self, name: &[u8]) -> bool {
        let matches = self.pattern.is_none_or(|pattern| glob::matches(pattern, name));
        if matches {
            self.add(name);
        }
        matches
    }

    pub fn add(&mut self, string: &[u8]) {
        self.found.bulk(string);
        self.found_count += 1;
    }

    pub fn reply(self, next_cursor: u64, reply: &mut Reply) {
        reply.array(2);
        reply.bulk_integer(next_cursor);
        reply.array(self.found_count);
        reply.append(&self.found);
    }
}

fn scan(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let cursor = parse::cursor(&args[0])?;
    let mut page = Page::parse(args.from(1), Scanned::Keys, reply)?;
    let next = db.scan(cursor, page.count, |entry| {
        if page.type_name.is_none_or(|name| name.eq_ignore_ascii_case(entry.kind().name().as_bytes())) {
            page.offer(entry.key());
        }
    });
    page.reply(next, reply);
    Ok(())
}

fn keys(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let open = reply.open();
    let count =
        db.entries().map(Entry::key).filter(|key| glob::matches(&args[0], key)).map(|key| reply.bulk(key)).count();
    reply.close(open, Reply::array, count);
    Ok(())
}

fn randomkey(db: &mut Db, _: Args, reply: &mut Reply) -> Outcome {
    // A primary deletes each expired key that it draws, but a replica could draw them for ever.
    let mut drawn = 0;
    while let Some(key) = db.random_key() {
        drawn += 1;
        if db.existing(&key).is_some() || drawn > 100 && !db.is_past(0) {
            reply.bulk(key);
            return Ok(());
        }
    }
    reply.null();
    Ok(())
}

fn dbsize(db: &mut Db, _: Args, reply: &mut Reply) -> Outcome {
    reply.count(db.count().keys);
    Ok(())
}
