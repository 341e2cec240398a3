//! The options and replies that SRANDMEMBER, HRANDFIELD and ZRANDMEMBER share.

use fastrand::Rng;
use picket_commands::{Error, Outcome, parse};
use picket_protocol::resp::{Args, Reply};

use crate::store::keyspace::Db;
use crate::store::types::sampler::Sampler;

/// What a command asks for.
pub struct Draws {
    /// If negative, items may repeat. `None` for one item on its own.
    count: Option<i64>,
    with_values: bool,
    longest_reply: usize,
    rng: Rng,
}

impl Draws {
    const OUT_OF_RANGE: Error = Error::new("ERR value is out of range");
    /// That of an empty string.
    const SHORTEST_ITEM: usize = b"$0\r\n\r\n".len();

    /// `args` are the words after the key. `values_option` is the one option, such as WITHSCORES, if there is any.
    pub fn parse(db: &mut Db, mut args: Args, values_option: Option<&[u8]>) -> Outcome<Self> {
        if values_option.is_none() && args.len() > 1 {
            return Err(Error::SYNTAX);
        }
        let count = args.next().map(|word| parse::integer_in(word, -i64::MAX, i64::MAX)).transpose()?;
        let with_values = match (args.next().zip(values_option), args.next()) {
            (None, _) => false,
            (Some((word, option)), None) if word.eq_ignore_ascii_case(option) => true,
            _ => return Err(Error::SYNTAX),
        };
        if with_values && count.is_some_and(|count| count.abs() > i64::MAX / 2) {
            return Err(Self::OUT_OF_RANGE);
        }
        Ok(Self { count, with_values, longest_reply: db.settings.proto_max_bulk_len, rng: db.rng().fork() })
    }

    /// `write` writes an item's name, and then its value if it is told to.
    pub fn reply<U: Sampler>(
        mut self,
        sampler: Option<U>,
        reply: &mut Reply,
        write: impl Fn(&mut Reply, U::Item, bool),
    ) -> Outcome {
        let with_values = self.with_values;
        let write_item = |reply: &mut Reply, item| {
            reply.open_item(with_values);
            write(reply, item, with_values);
        };
        match (sampler, self.count) {
            (None, None) => reply.null(),
            (None, Some(_)) => reply.array(0),
            (Some(sampler), None) => write_item(reply, sampler.draw_one(&mut self.rng)),
            (Some(sampler), Some(count @ 0..)) => {
                reply.items(sampler.size().min(count as usize), with_values);
                sampler.draw_distinct(count as usize, &mut self.rng, |item| write_item(reply, item));
            }
            (Some(sampler), Some(count)) => self.repeat(sampler, count.unsigned_abs() as usize, reply, write_item)?,
        }
        Ok(())
    }

    /// No amount of data bounds this reply, so `proto-max-bulk-len` does.
    fn repeat<U: Sampler>(
        &mut self,
        sampler: U,
        count: usize,
        reply: &mut Reply,
        write: impl Fn(&mut Reply, U::Item),
    ) -> Outcome {
        let start = reply.len();
        let mut listed = Vec::new();
        reply.items(count, self.with_values);
        for left in (1..=count).rev() {
            if left.saturating_mul(Self::SHORTEST_ITEM).saturating_add(reply.len() - start) > self.longest_reply {
                return Err(Self::OUT_OF_RANGE);
            }
            let item = sampler.draw(&mut self.rng).map(|(_, item)| item).unwrap_or_else(|| {
                if listed.is_empty() {
                    listed.extend(sampler.items());
                }
                listed[self.rng.usize(..listed.len())]
            });
            write(reply, item);
        }
        Ok(())
    }
}
