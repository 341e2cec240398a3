//! Dropping a stream's oldest entries, by XTRIM or along with XADD.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::wire::parse_id;
use crate::store::keyspace::{Db, Edit};
use crate::store::types::stream::{Stream, Threshold};

/// The options that XADD and XTRIM share.
#[derive(Default)]
pub struct Trimming {
    threshold: Option<Threshold>,
    is_rough: bool,
    limit: Option<usize>,
}

impl Trimming {
    /// Says whether `option` is one of them.
    pub fn parse(&mut self, option: &[u8], rest: &mut Args) -> Outcome<bool> {
        let amount = |word, error| usize::try_from(parse::integer(word)?).map_err(|_| Error::new(error));
        match (option, rest.get(0)) {
            (b"LIMIT", Some(word)) => self.limit = Some(amount(word, "ERR The LIMIT argument must be >= 0.")?),
            (b"MAXLEN" | b"MINID", Some(_)) if self.threshold.is_some() => {
                return Err(Error::new(
                    "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
                ));
            }
            (b"MAXLEN" | b"MINID", Some(word)) => {
                if matches!(word, b"~" | b"=") && rest.len() > 1 {
                    self.is_rough = rest.next() == Some(b"~");
                }
                self.threshold = Some(match option {
                    b"MINID" => Threshold::MinId(parse_id(rest.at(0))?),
                    _ => Threshold::MaxLen(amount(rest.at(0), "ERR The MAXLEN argument must be >= 0.")?),
                });
            }
            _ => return Ok(false),
        }
        rest.next();
        Ok(true)
    }

    pub fn check(&self, db: &Db, is_needed: bool) -> Outcome {
        Err(Error::new(match (self.threshold, self.limit) {
            (None, Some(1..)) => "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy",
            (None, _) if is_needed => "ERR syntax error, XTRIM must be called with a trimming strategy",
            // A Redis primary makes a rough trim exact for its replicas, and leaves the LIMIT standing.
            (_, Some(_)) if !self.is_rough && !db.is_replaying() => {
                "ERR syntax error, LIMIT cannot be used without the special ~ option"
            }
            _ => return Ok(()),
        }))
    }

    /// Says how many entries went.
    #[inline]
    pub fn apply(&self, edit: &mut Edit<Stream>) -> usize {
        let Some(threshold) = self.threshold else { return 0 };
        let whole_nodes = self.is_rough.then(|| match (self.limit, edit.settings().packing.stream_node_max_entries) {
            (Some(0), _) => usize::MAX,
            (Some(limit), _) => limit,
            (None, 0) => 10_000,
            (None, node_len) => node_len.saturating_mul(100).min(1_000_000),
        });
        edit.try_large(|stream| stream.entries.trim(threshold, whole_nodes))
    }

    /// What a rough trim takes depends on where nodes end, so the log gets the length that it left.
    #[inline]
    pub fn log(&self, edit: &mut Edit<Stream>, command: &[u8], rest: Args) {
        if self.is_rough {
            let mut length = itoa::Buffer::new();
            let length = length.format(edit.stream().entries.len()).as_bytes();
            edit.log_with(&[command, edit.key(), b"MAXLEN", length], rest);
        }
    }
}

pub fn xtrim(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut rest = args.from(1);
    let mut trimming = Trimming::default();
    while let Some(option) = rest.next() {
        if !trimming.parse(&keyword(option), &mut rest)? {
            return Err(Error::SYNTAX);
        }
    }
    trimming.check(db, true)?;
    reply.count(db.edit::<Stream>(args.at(0), "xtrim")?.map_or(0, |mut edit| {
        let removed = trimming.apply(&mut edit);
        if removed > 0 {
            trimming.log(&mut edit, b"XTRIM", rest);
        }
        removed
    }));
    Ok(())
}
