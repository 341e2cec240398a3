//! Turns the body of a value, in any encoding, into a neutral [`Value`].

use std::io::BufRead;

use super::arena::{Arena, recycle};
use super::input::{Input, LongString};
use super::module::{self, BloomDecoder, ModuleType};
use super::packed::Packing::{Intset, Listpack, Ziplist, Zipmap};
use super::packed::{Item, Packed, Packing};
use super::stream::StreamDecoder;
use super::{Extent, open_payload};
use crate::error::ensure;
use crate::format::encoding::*;
use crate::{Blob, BlobType, Fault, Field, Fields, Pairs, Value, ValueType, Version};

#[derive(Clone, Copy)]
enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
    Bloom,
    Blob(BlobType),
}

/// The buffers that values borrow from. Reusing one makes decoding free of allocation.
pub struct Decoder {
    /// Of what was read last.
    kind: Kind,
    arena: Arena,
    blob: Vec<u8>,
    scores: Vec<f64>,
    deadlines: Vec<Option<u64>>,
    stream: StreamDecoder,
    bloom: BloomDecoder,
    /// Reading stops once about this many bytes are held.
    piece_len: usize,
    /// What is still to be read of the value: its elements, nodes or layers, and the rest of a string.
    items_left: u64,
    string: LongString,
    /// What the deadlines of a hash's fields count from.
    earliest_deadline: u64,
}

impl Default for Decoder {
    fn default() -> Self {
        Self {
            kind: Kind::String,
            arena: Arena::default(),
            blob: Vec::new(),
            scores: Vec::new(),
            deadlines: Vec::new(),
            stream: StreamDecoder::default(),
            bloom: BloomDecoder::default(),
            piece_len: usize::MAX,
            items_left: 0,
            string: LongString::default(),
            earliest_deadline: 0,
        }
    }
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
        self.read(&mut input, encoding, version)?;
        ensure(input.offset() == body.len() as u64, "bytes follow the value")?;
        self.last_read().ok_or(Fault::Damaged("the collection is empty"))
    }

    pub(super) fn cut_at(&mut self, piece_len: usize) {
        self.piece_len = piece_len.max(1);
    }

    /// Whether the next read goes on with the same value.
    #[inline]
    pub(super) fn has_more(&self) -> bool {
        self.items_left > 0 || self.string.has_more() || self.stream.has_more_groups()
    }

    pub(super) fn extent(&self) -> Extent {
        self.string.extent
    }

    /// Reads a value, or the next piece of one.
    #[inline]
    pub(super) fn read(
        &mut self,
        input: &mut Input<impl BufRead>,
        encoding: u8,
        version: Version,
    ) -> Result<(), Fault> {
        recycle(&mut self.blob);
        let outcome = if encoding == STRING {
            self.kind = Kind::String;
            self.string_piece(input)
        } else {
            self.read_collection(input, encoding, version)
        };
        outcome.inspect_err(|_| *self = Self { piece_len: self.piece_len, ..Self::default() })
    }

    /// Gives `None` for an empty collection, which some releases of Redis wrote by mistake.
    #[inline]
    pub(super) fn last_read(&self) -> Option<Value<'_>> {
        let elements = self.arena.elements();
        Some(match self.kind {
            Kind::String => Value::String(&self.blob),
            Kind::Stream => Value::Stream(self.stream.last_read(elements)),
            Kind::Bloom => Value::Bloom(self.bloom.last_read(&self.blob)),
            Kind::Blob(blob_type) => Value::Blob(Blob { blob_type, bytes: &self.blob }),
            _ if elements.len() == 0 => return None,
            Kind::List => Value::List(elements),
            Kind::Set => Value::Set(elements),
            Kind::SortedSet => Value::SortedSet(elements.zip(self.scores.iter().copied())),
            Kind::Hash => Value::Hash(Fields { pairs: Pairs(elements), deadlines: self.deadlines.iter() }),
        })
    }

    fn read_collection(
        &mut self,
        input: &mut Input<impl BufRead>,
        encoding: u8,
        version: Version,
    ) -> Result<(), Fault> {
        self.arena.clear();
        recycle(&mut self.scores);
        recycle(&mut self.deadlines);
        if !self.has_more() {
            self.string = LongString::default();
        }
        let from_valkey = version == Version::VALKEY_9;
        let unknown = || Fault::Unsupported(format!("a value of the unknown RDB type {encoding}"));

        self.kind = match encoding {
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
            | STREAM_WITH_RELEASED_ENTRIES => self.stream_nodes(input, encoding).and(Ok(Kind::Stream))?,
            MODULE => self.module_value(input)?,
            ARRAY => return Err(Fault::Unsupported("an array".into())),
            _ => return Err(unknown()),
        };
        ensure(!self.scores.iter().any(|score| score.is_nan()), "a score is not a number")?;
        let is_paired = !matches!(self.kind, Kind::Hash) || self.arena.elements().len().is_multiple_of(2);
        ensure(is_paired, "a field has no value")?;
        let in_range = self.deadlines.iter().flatten().all(|&deadline| i64::try_from(deadline).is_ok());
        ensure(in_range, "a field's deadline is out of range")
    }

    /// Reads a count, unless a value is under way, and then items until the piece is full.
    #[inline]
    fn items<R: BufRead>(
        &mut self,
        input: &mut Input<R>,
        mut read: impl FnMut(&mut Self, &mut Input<R>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if self.items_left == 0 {
            self.items_left = input.number()?;
        }
        while self.items_left > 0 && self.arena.memory() < self.piece_len {
            read(self, input)?;
            self.items_left -= 1;
        }
        Ok(())
    }

    #[inline]
    fn string_piece(&mut self, input: &mut Input<impl BufRead>) -> Result<(), Fault> {
        let most = self.piece_len as u64;
        if self.string.has_more() {
            return input.continue_string(&mut self.string, &mut self.blob, most);
        }
        self.string = input.begin_string(&mut self.blob, most)?;
        Ok(())
    }

    fn stream_nodes(&mut self, input: &mut Input<impl BufRead>, encoding: u8) -> Result<(), Fault> {
        if !self.has_more() {
            self.stream.begin(input.offset());
        }
        self.stream.begin_piece();
        if !self.stream.has_more_groups() {
            self.items(input, |decoder, input| decoder.stream.read_node(input, &mut decoder.arena))?;
        }
        if self.items_left > 0 { Ok(()) } else { self.stream.read_end(input, encoding, self.piece_len) }
    }

    fn module_value(&mut self, input: &mut Input<impl BufRead>) -> Result<Kind, Fault> {
        let kind = match self.has_more() {
            true => self.kind,
            false => match module::read_type(input)? {
                ModuleType::Bloom => Kind::Bloom,
                ModuleType::Blob(blob_type) => Kind::Blob(blob_type),
            },
        };
        if let Kind::Bloom = kind {
            self.bloom_layers(input)?;
        } else {
            self.string_piece(input)?;
            if !self.has_more() {
                module::read_end(input)?;
            }
        }
        Ok(kind)
    }

    /// In pieces, each has one layer or a part of one.
    fn bloom_layers(&mut self, input: &mut Input<impl BufRead>) -> Result<(), Fault> {
        if !self.has_more() {
            self.items_left = self.bloom.read_header(input)?;
        }
        self.bloom.begin_piece();
        loop {
            if !self.string.has_more() {
                self.bloom.read_layer_header(input)?;
                self.items_left -= 1;
            }
            self.string_piece(input)?;
            self.bloom.add_layer(self.blob.len());
            if !self.has_more() {
                return module::read_end(input);
            }
            if self.piece_len != usize::MAX {
                return Ok(());
            }
        }
    }

    fn strings(&mut self, input: &mut Input<impl BufRead>, per_item: u64) -> Result<(), Fault> {
        self.items(input, |decoder, input| (0..per_item).try_for_each(|_| decoder.arena.read(input)))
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
        self.items(input, |decoder, input| match encoding {
            LIST_OF_ZIPLISTS => decoder.unpack(input, Ziplist),
            _ => match input.number()? {
                ONE_ELEMENT => decoder.arena.read(input),
                PACKED => decoder.unpack(input, Listpack),
                _ => Err(Fault::Damaged("a list's node has an unknown form")),
            },
        })
    }

    fn members(&mut self, input: &mut Input<impl BufRead>, encoding: u8) -> Result<(), Fault> {
        self.items(input, |decoder, input| {
            decoder.arena.read(input)?;
            let score = if encoding == SORTED_SET { f64::from_le_bytes(input.array()?) } else { text_score(input)? };
            decoder.scores.push(score);
            Ok(())
        })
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
        if !self.has_more() {
            self.earliest_deadline = u64::from_le_bytes(input.array()?);
        }
        let earliest = self.earliest_deadline;
        self.items(input, |decoder, input| {
            decoder.deadlines.push(input.number()?.checked_sub(1).map(|later| earliest.saturating_add(later)));
            decoder.arena.read(input)?;
            decoder.arena.read(input)
        })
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
        self.items(input, |decoder, input| {
            decoder.arena.read(input)?;
            decoder.arena.read(input)?;
            decoder.deadlines.push(input.time()?.map(|deadline| deadline.min(Field::LAST_DEADLINE)));
            Ok(())
        })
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
