//! Turns the body of a value, in any encoding, into a neutral [`Value`].

use std::io::BufRead;

use super::arena::{Arena, recycle};
use super::input::Input;
use super::packed::Packing::{Intset, Listpack, Ziplist, Zipmap};
use super::packed::{Item, Packed, Packing};
use super::stream::StreamDecoder;
use super::{module, open_payload};
use crate::error::ensure;
use crate::format::encoding::*;
use crate::{Fault, Field, Fields, Pairs, Value, ValueType, Version};

enum Kind {
    List,
    Set,
    SortedSet,
    Hash,
}

/// The buffers that values borrow from. Reusing one makes decoding free of allocation.
#[derive(Default)]
pub struct Decoder {
    arena: Arena,
    blob: Vec<u8>,
    scores: Vec<f64>,
    deadlines: Vec<Option<u64>>,
    stream: StreamDecoder,
}

impl Decoder {
    /// Decodes what `DUMP` gave, on Picket, Redis or Valkey.
    pub fn payload(&mut self, payload: &[u8]) -> Result<Value<'_>, Fault> {
        let (content, version) = open_payload(payload)?;
        let (&encoding, body) = content.split_first().ok_or(Fault::Truncated)?;
        self.whole(body, encoding, version)
    }

    /// Decodes a body that was made with [`write`](crate::write).
    pub fn value(&mut self, value_type: ValueType, body: &[u8]) -> Result<Value<'_>, Fault> {
        self.whole(body, value_type as u8, value_type.oldest_version())
    }

    fn whole(&mut self, body: &[u8], encoding: u8, version: Version) -> Result<Value<'_>, Fault> {
        let mut input = Input::new(body);
        let value = self.decode(&mut input, encoding, version)?;
        ensure(input.offset() == body.len() as u64, "bytes follow the value")?;
        value.ok_or(Fault::Damaged("the collection is empty"))
    }

    /// Gives `None` for an empty collection, which some releases of Redis wrote by mistake.
    #[inline]
    pub(super) fn decode(
        &mut self,
        input: &mut Input<impl BufRead>,
        encoding: u8,
        version: Version,
    ) -> Result<Option<Value<'_>>, Fault> {
        recycle(&mut self.blob);
        if encoding == STRING {
            return Ok(Some(Value::String(input.string_into(&mut self.blob)?)));
        }
        self.decode_collection(input, encoding, version)
    }

    fn decode_collection(
        &mut self,
        input: &mut Input<impl BufRead>,
        encoding: u8,
        version: Version,
    ) -> Result<Option<Value<'_>>, Fault> {
        self.arena.clear();
        recycle(&mut self.scores);
        recycle(&mut self.deadlines);
        let from_valkey = version == Version::VALKEY_9;
        let unknown = || Fault::Unsupported(format!("a value of the unknown RDB type {encoding}"));

        let kind = match encoding {
            LIST => self.strings(input, 1).and(Ok(Kind::List))?,
            LIST_ZIPLIST => self.unpack(input, Ziplist).and(Ok(Kind::List))?,
            LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS => self.list_nodes(input, encoding).and(Ok(Kind::List))?,
            SET => self.strings(input, 1).and(Ok(Kind::Set))?,
            SET_INTSET => self.unpack(input, Intset).and(Ok(Kind::Set))?,
            SET_LISTPACK => self.unpack(input, Listpack).and(Ok(Kind::Set))?,
            SORTED_SET | SORTED_SET_TEXT => self.members(input, encoding).and(Ok(Kind::SortedSet))?,
            SORTED_SET_ZIPLIST => self.unpack_members(input, Ziplist).and(Ok(Kind::SortedSet))?,
            SORTED_SET_LISTPACK => self.unpack_members(input, Listpack).and(Ok(Kind::SortedSet))?,
            HASH => self.strings(input, 2).and(Ok(Kind::Hash))?,
            HASH_ZIPMAP => self.unpack(input, Zipmap).and(Ok(Kind::Hash))?,
            HASH_ZIPLIST => self.unpack(input, Ziplist).and(Ok(Kind::Hash))?,
            HASH_LISTPACK => self.unpack(input, Listpack).and(Ok(Kind::Hash))?,
            VALKEY_HASH_WITH_DEADLINES if from_valkey => self.valkey_fields(input).and(Ok(Kind::Hash))?,
            // From here on, Valkey's codes do not mean what Redis's do.
            VALKEY_HASH_WITH_DEADLINES.. if from_valkey => return Err(unknown()),
            HASH_WITH_DEADLINES => self.expiring_fields(input).and(Ok(Kind::Hash))?,
            HASH_LISTPACK_WITH_DEADLINES => self.unpack_expiring_fields(input).and(Ok(Kind::Hash))?,
            STREAM
            | STREAM_WITH_HISTORY
            | STREAM_WITH_ACTIVE_TIMES
            | STREAM_WITH_PRODUCERS
            | STREAM_WITH_RELEASED_ENTRIES => {
                return Ok(Some(Value::Stream(self.stream.decode(input, encoding, &mut self.arena)?)));
            }
            MODULE => return Ok(Some(Value::Bloom(module::read_bloom(input, &mut self.arena)?))),
            ARRAY => return Err(Fault::Unsupported("an array".into())),
            _ => return Err(unknown()),
        };
        if self.arena.elements().len() == 0 { Ok(None) } else { self.collection(kind).map(Some) }
    }

    fn collection(&self, kind: Kind) -> Result<Value<'_>, Fault> {
        let elements = self.arena.elements();
        Ok(match kind {
            Kind::List => Value::List(elements),
            Kind::Set => Value::Set(elements),
            Kind::SortedSet => {
                ensure(!self.scores.iter().any(|score| score.is_nan()), "a score is not a number")?;
                Value::SortedSet(elements.zip(self.scores.iter().copied()))
            }
            Kind::Hash => {
                ensure(elements.len().is_multiple_of(2), "a field has no value")?;
                let in_range = self.deadlines.iter().flatten().all(|&deadline| i64::try_from(deadline).is_ok());
                ensure(in_range, "a field's deadline is out of range")?;
                Value::Hash(Fields { pairs: Pairs(elements), deadlines: self.deadlines.iter() })
            }
        })
    }

    fn strings(&mut self, input: &mut Input<impl BufRead>, per_item: u64) -> Result<(), Fault> {
        (0..input.number()?.saturating_mul(per_item)).try_for_each(|_| self.arena.read(input))
    }

    fn unpack(&mut self, input: &mut Input<impl BufRead>, packing: Packing) -> Result<(), Fault> {
        let mut items = Packed::open(packing, input.string_into(&mut self.blob)?)?;
        while let Some(item) = items.next()? {
            self.arena.push(item);
        }
        Ok(())
    }

    fn list_nodes(&mut self, input: &mut Input<impl BufRead>, encoding: u8) -> Result<(), Fault> {
        const ONE_ELEMENT: u64 = 1;
        const PACKED: u64 = 2;
        (0..input.number()?).try_for_each(|_| match encoding {
            LIST_OF_ZIPLISTS => self.unpack(input, Ziplist),
            _ => match input.number()? {
                ONE_ELEMENT => self.arena.read(input),
                PACKED => self.unpack(input, Listpack),
                _ => Err(Fault::Damaged("a list's node has an unknown form")),
            },
        })
    }

    fn members(&mut self, input: &mut Input<impl BufRead>, encoding: u8) -> Result<(), Fault> {
        for _ in 0..input.number()? {
            self.arena.read(input)?;
            let score = if encoding == SORTED_SET { f64::from_le_bytes(input.array()?) } else { text_score(input)? };
            self.scores.push(score);
        }
        Ok(())
    }

    fn unpack_members(&mut self, input: &mut Input<impl BufRead>, packing: Packing) -> Result<(), Fault> {
        let mut items = Packed::open(packing, input.string_into(&mut self.blob)?)?;
        while let Some(member) = items.next()? {
            self.arena.push(member);
            self.scores.push(match items.item()? {
                Item::Integer(score) => score as f64,
                Item::Bytes(text) => parse_score(text),
            });
        }
        Ok(())
    }

    fn expiring_fields(&mut self, input: &mut Input<impl BufRead>) -> Result<(), Fault> {
        let earliest = u64::from_le_bytes(input.array()?);
        for _ in 0..input.number()? {
            self.deadlines.push(input.number()?.checked_sub(1).map(|later| earliest.saturating_add(later)));
            self.arena.read(input)?;
            self.arena.read(input)?;
        }
        Ok(())
    }

    fn unpack_expiring_fields(&mut self, input: &mut Input<impl BufRead>) -> Result<(), Fault> {
        let _earliest = input.time()?;
        let mut items = Packed::open(Listpack, input.string_into(&mut self.blob)?)?;
        while let Some(name) = items.next()? {
            self.arena.push(name);
            self.arena.push(items.item()?);
            self.deadlines.push(Some(items.integer()? as u64).filter(|&deadline| deadline != 0));
        }
        Ok(())
    }

    fn valkey_fields(&mut self, input: &mut Input<impl BufRead>) -> Result<(), Fault> {
        for _ in 0..input.number()? {
            self.arena.read(input)?;
            self.arena.read(input)?;
            self.deadlines.push(input.time()?.map(|deadline| deadline.min(Field::LAST_DEADLINE)));
        }
        Ok(())
    }
}

fn text_score(input: &mut Input<impl BufRead>) -> Result<f64, Fault> {
    Ok(match input.byte()? {
        253 => f64::NAN,
        254 => f64::INFINITY,
        255 => f64::NEG_INFINITY,
        len => {
            let mut text = Vec::new();
            input.append_raw(len.into(), &mut text)?;
            parse_score(&text)
        }
    })
}

fn parse_score(text: &[u8]) -> f64 {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN)
}
