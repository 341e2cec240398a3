//! Walking the keys, and the options that the scans of all types share.

use picket_protocol::glob;
use picket_protocol::resp::{Args, Reply};

use crate::command::parse::{self, keyword};
use crate::command::{Command, Error, Family, Flags, Group, Keys, Outcome};
use crate::keyspace::{Db, Entry};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        Command::read("scan", -2, scan, "Returns some keys, and a cursor to go on from.").keys(Keys::None),
        Command::read("keys", 2, keys, "Returns every key that matches.").keys(Keys::None).with(Flags::DANGEROUS),
        Command::read("randomkey", 1, randomkey, "Returns a random key.").keys(Keys::None),
        Command::read("dbsize", 1, dbsize, "Returns the number of keys.").keys(Keys::None).fast(),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scanned {
    Keys,
    Fields,
    Members,
}

pub struct ScanOptions<'a> {
    pub count: usize,
    pub without_values: bool,
    pattern: Option<&'a [u8]>,
    type_name: Option<&'a [u8]>,
}

pub fn cursor(word: &[u8]) -> Outcome<u64> {
    str::from_utf8(word).ok().and_then(|text| text.parse().ok()).ok_or(Error::new("ERR invalid cursor"))
}

impl<'a> ScanOptions<'a> {
    /// `args` are the words after the cursor.
    pub fn parse(mut args: Args<'a>, scanned: Scanned) -> Outcome<Self> {
        let mut options = Self { count: 10, without_values: false, pattern: None, type_name: None };
        while let Some(option) = args.next() {
            match &*keyword(option) {
                b"COUNT" => match parse::integer(parse::value(&mut args)?)? {
                    ..=0 => return Err(Error::SYNTAX),
                    count => options.count = count as usize,
                },
                b"MATCH" => options.pattern = Some(parse::value(&mut args)?),
                b"TYPE" if scanned == Scanned::Keys => options.type_name = Some(parse::value(&mut args)?),
                b"NOVALUES" if scanned == Scanned::Fields => options.without_values = true,
                b"NOVALUES" => return Err(Error::new("ERR NOVALUES option can only be used in HSCAN")),
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| glob::matches(pattern, name))
    }
}

/// `write_items` writes strings, and returns the next cursor and how many it wrote.
pub fn reply_with_page(reply: &mut Reply, write_items: impl FnOnce(&mut Reply) -> (u64, usize)) {
    let mut items = Reply::new(reply.protocol);
    let (cursor, count) = write_items(&mut items);
    reply.array(2);
    reply.bulk_integer(cursor);
    reply.array(count);
    reply.raw(&items.bytes);
}

fn scan(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let (cursor, options) = (cursor(&args[0])?, ScanOptions::parse(args.from(1), Scanned::Keys)?);
    let has_type =
        |entry: &Entry| options.type_name.is_none_or(|name| name.eq_ignore_ascii_case(entry.kind().name().as_bytes()));
    reply_with_page(reply, |items| {
        let mut count = 0;
        let next = db.scan(cursor, options.count, |entry| {
            if options.matches(entry.key()) && has_type(entry) {
                items.bulk(entry.key());
                count += 1;
            }
        });
        (next, count)
    });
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
