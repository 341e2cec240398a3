//! Hashes, whose fields may each have a deadline.
//!
//! A packed hash is its count, its earliest deadline plus one (or zero), and its fields in the order of their coming.
//!
//! Expired fields are removed a bounded number at a time, and only by a primary. So readers go through [`Live`], which
//! hides the rest, and writers first [`reap`](Edit::reap) those that they name.

mod field;
mod large;

use std::ops::Range;

use fastrand::Rng;
pub use large::Hash;
pub use picket_rdb::Field;
use picket_rdb::write::{self, ExpiringHashWriter};
use picket_rdb::{self as rdb, ValueType};

use super::{DataType, InvalidValue, Kind, NewValue, Output, Value};
use crate::command::Outcome;
use crate::keyspace::{Db, Edit, Millis, PARTS_AT_ONCE};
use crate::settings::Packing;
use crate::structures::packed::{self, Varint};
use crate::structures::table::{Fetch, Position};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Header {
    count: usize,
    earliest: Option<Millis>,
}

impl Header {
    /// The header of a packed hash, and its fields.
    #[inline]
    fn split(mut bytes: &[u8]) -> (Self, &[u8]) {
        if bytes.is_empty() {
            return Default::default();
        }
        let count = packed::take_number(&mut bytes) as usize;
        (Self { count, earliest: packed::take_number(&mut bytes).checked_sub(1) }, bytes)
    }

    #[inline]
    fn encode(self) -> [Varint; 2] {
        [self.count as u64, self.earliest.map_or(0, |earliest| earliest + 1)].map(Varint::new)
    }
}

impl Hash {
    /// The latest deadline that a field can have, as in Redis.
    pub const LAST_DEADLINE: Millis = (1 << 46) - 1;

    pub(super) fn load(fields: rdb::Fields, packing: &Packing) -> Result<NewValue<'static, Self>, InvalidValue> {
        const REPEATED: InvalidValue = InvalidValue("a hash repeats a field");
        let (count, earliest) = (fields.len(), fields.earliest_deadline());
        if fields.clone().any(|field| field.deadline > Some(Self::LAST_DEADLINE)) {
            return Err(InvalidValue("a field's deadline is out of range"));
        }
        if !fields.clone().all(|field| stays_packed(count, field, packing)) {
            let mut hash = Self::default();
            return if { fields }.all(|field| hash.put(field)) { Ok(NewValue::Large(hash)) } else { Err(REPEATED) };
        }
        if super::repeats(fields.clone().map(|field| field.name)) {
            return Err(REPEATED);
        }
        let mut bytes = Vec::with_capacity(256);
        Header { count, earliest }.encode().iter().for_each(|number| bytes.extend_from_slice(number));
        for field in fields {
            field::encode(field, |parts| parts.iter().for_each(|part| bytes.extend_from_slice(part)));
        }
        Ok(NewValue::Packed(bytes.into()))
    }
}

/// These see every field that is stored, expired or not.
impl<'a> Value<'a, Hash> {
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Self::Packed(bytes) => Header::split(bytes).0.count,
            Self::Large(hash) => hash.table.len(),
        }
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        match self {
            Self::Packed(bytes) => field::find(Header::split(bytes).1, name).map(|(field, _)| field),
            Self::Large(hash) => hash.table.get(name).map(field::Record::field),
        }
    }

    #[inline]
    fn fields(self) -> impl Iterator<Item = Field<'a>> {
        let (run, table) = match self {
            Self::Packed(bytes) => (Header::split(bytes).1, None),
            Self::Large(hash) => (&[][..], Some(hash.table.iter())),
        };
        field::all(run).chain(table.into_iter().flatten().map(field::Record::field))
    }

    /// The names of the fields whose deadline comes before `horizon`.
    fn due(self, horizon: Millis) -> impl Iterator<Item = &'a [u8]> {
        let (run, index) = match self {
            Self::Packed(bytes) if is_due(Hash::next_deadline(self), horizon) => (Header::split(bytes).1, None),
            Self::Packed(_) => (&[][..], None),
            Self::Large(hash) => (&[][..], Some(&hash.deadlines)),
        };
        let indexed = index.into_iter().flatten().take_while(move |(deadline, _)| *deadline < horizon);
        let packed = field::all(run).filter(move |field| is_due(field.deadline, horizon));
        packed.map(|field| field.name).chain(indexed.map(|(_, name)| &**name))
    }
}

/// A hash as a reader sees it. That of a missing key is empty.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub stored: Value<'a, Hash>,
    horizon: Millis,
}

impl<'a> Live<'a> {
    #[inline]
    pub fn read(db: &'a mut Db, key: &[u8]) -> Outcome<Self> {
        let horizon = db.horizon();
        Ok(Self { stored: db.read(key)?.unwrap_or(Value::EMPTY), horizon })
    }

    pub fn count(self) -> usize {
        self.stored.count() - self.stored.due(self.horizon).count()
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        self.stored.get(name).filter(|field| self.shows(field))
    }

    #[inline]
    pub fn fields(self) -> impl Iterator<Item = Field<'a>> {
        self.stored.fields().filter(move |field| self.shows(field))
    }

    /// Visits about `count` fields, or all of a packed hash, and returns the next cursor.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Field<'a>)) -> u64 {
        let Value::Large(hash) = self.stored else {
            self.fields().for_each(visit);
            return 0;
        };
        hash.table.scan(cursor, count, |_, record| {
            if self.shows(&record.field()) {
                visit(record.field());
            }
        })
    }

    /// A random field, if the hash is large and none of it has expired.
    pub fn random(self, rng: &mut Rng) -> Option<(Position, Field<'a>)> {
        let Value::Large(hash) = self.stored else { return None };
        let position = hash.table.random(rng).filter(|_| !is_due(Hash::next_deadline(self.stored), self.horizon))?;
        Some((position, hash.table.at(position).field()))
    }

    #[inline]
    fn shows(self, field: &Field) -> bool {
        !is_due(field.deadline, self.horizon)
    }
}

impl Edit<'_, Hash> {
    /// Removes those of the named fields that have expired. A replay sees them until the log says that they went.
    #[inline]
    pub fn reap<'n>(&mut self, names: impl Iterator<Item = &'n [u8]>) {
        let horizon = self.db().horizon();
        if is_due(Hash::next_deadline(self.value()), horizon) {
            let is_expired = |name: &&[u8]| self.value().get(name).is_some_and(|field| is_due(field.deadline, horizon));
            let expired: Vec<_> = names.filter(is_expired).collect();
            self.aside("hexpired", |hash| hash.remove_as_past(&expired));
        }
    }

    /// Says whether the field is new.
    #[inline]
    pub fn put(&mut self, field: Field) -> bool {
        if let Value::Packed(bytes) = self.value() {
            let (header, run) = Header::split(bytes);
            let old = field::find(run, field.name);
            let is_new = old.is_none();
            if stays_packed(header.count + usize::from(is_new), field, &self.settings().packing) {
                let (old, span) = old.map_or((None, run.len()..run.len()), |(old, span)| (old.deadline, span));
                self.splice_packed(span, old, Some(field));
                return is_new;
            }
            let mut hash = Hash::default();
            field::all(run).for_each(|field| _ = hash.put(field));
            self.repack(NewValue::Large(hash));
        }
        self.large_mut().put(field)
    }

    /// The field exists.
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        let Value::Packed(bytes) = self.value() else {
            return self.large_mut().set_deadline(name, deadline);
        };
        let (old, span) = field::find(Header::split(bytes).1, name).expect("the field exists");
        let (value, old) = (old.value.to_vec(), old.deadline);
        self.splice_packed(span, old, Some(Field { name, value: &value, deadline }));
    }

    #[inline]
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Value::Packed(bytes) = self.value() else { return self.try_large(|hash| hash.remove(name)) };
        let Some((old, span)) = field::find(Header::split(bytes).1, name) else { return false };
        self.splice_packed(span, old.deadline, None);
        true
    }

    /// Removes fields whose deadline has passed. That is logged as HDEL, since a replay expires nothing.
    pub fn remove_as_past(&mut self, names: &[&[u8]]) {
        if names.iter().filter(|name| self.remove(name)).count() > 0 {
            self.log_as(&[&[b"HDEL", self.key()], names].concat());
        }
    }

    /// Puts `new` in place of `span` of the fields: of nothing, or of one field, which had `old_deadline`.
    #[inline]
    fn splice_packed(&mut self, span: Range<usize>, old_deadline: Option<Millis>, new: Option<Field>) {
        let Value::Packed(bytes) = self.value() else { unreachable!("the hash is packed") };
        let (old_header, run) = Header::split(bytes);
        let start = bytes.len() - run.len();
        let mut others_earliest = old_header.earliest;
        if old_deadline.is_some() && old_deadline == old_header.earliest {
            let others = field::all(&run[..span.start]).chain(field::all(&run[span.end..]));
            others_earliest = others.filter_map(|field| field.deadline).min();
        }
        let header = Header {
            count: old_header.count + usize::from(new.is_some()) - usize::from(!span.is_empty()),
            earliest: others_earliest.into_iter().chain(new.and_then(|field| field.deadline)).min(),
        };
        let span = start + span.start..start + span.end;
        match new {
            Some(field) => field::encode(field, |parts| self.splice(span, parts)),
            None => self.splice(span, &[]),
        }
        if header != old_header {
            let [count, earliest] = header.encode();
            self.splice(0..start, &[&count, &earliest]);
        }
    }
}

impl DataType for Hash {
    const KIND: Kind = Kind::Hash;

    #[inline]
    fn is_empty(value: Value<Self>) -> bool {
        value.count() == 0
    }

    fn encoding(value: Value<Self>) -> &'static str {
        match value {
            Value::Packed(_) if Self::next_deadline(value).is_some() => "listpackex",
            Value::Packed(_) => "listpack",
            Value::Large(_) => "hashtable",
        }
    }

    fn memory(&self) -> usize {
        const A_DEADLINE: usize = 56;
        self.table.memory(field::Record::memory) + self.deadlines.len() * A_DEADLINE
    }

    fn rdb_type(value: Value<Self>) -> ValueType {
        if Self::next_deadline(value).is_some() { ValueType::HashWithDeadlines } else { ValueType::Hash }
    }

    fn save(value: Value<Self>, out: &mut Output) {
        let writer = Self::next_deadline(value).map(|first| ExpiringHashWriter::begin(out.bytes, value.count(), first));
        if writer.is_none() {
            write::length(out.bytes, value.count());
        }
        value.fields().for_each(|field| {
            match &writer {
                Some(writer) => writer.field(out.bytes, field.name, field.value, field.deadline),
                None => [field.name, field.value].iter().for_each(|bytes| write::string(out.bytes, bytes)),
            }
            out.element_done();
        });
    }

    #[inline]
    fn next_deadline(value: Value<Self>) -> Option<Millis> {
        match value {
            Value::Packed(bytes) => Header::split(bytes).0.earliest,
            Value::Large(hash) => hash.deadlines.first().map(|(deadline, _)| *deadline),
        }
    }

    #[inline]
    fn prefetch(&self, name: &[u8], fetch: Fetch) {
        self.table.prefetch(self.table.hash(name), fetch);
    }

    fn expire_parts(hash: &mut Edit<Self>) {
        let mut names = Vec::new();
        hash.value().due(hash.db().horizon()).take(PARTS_AT_ONCE).for_each(|name| packed::push(&mut names, name));
        hash.remove_as_past(&packed::strings(&names).collect::<Vec<_>>());
    }
}

#[inline]
fn is_due(deadline: Option<Millis>, horizon: Millis) -> bool {
    deadline.is_some_and(|deadline| deadline < horizon)
}

#[inline]
fn stays_packed(count: usize, field: Field, packing: &Packing) -> bool {
    count <= packing.hash_max_entries && field.name.len().max(field.value.len()) <= packing.hash_max_value
}
