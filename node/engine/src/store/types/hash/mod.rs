//! Hashes, whose fields may each have a deadline.
//!
//! Expired fields are removed a bounded number at a time, and only by a primary. So readers go through [`Live`], which
//! hides the rest, and writers first [`reap`](Edit::reap) those that they name.

mod field;
mod large;
mod saving;
mod small;

use fastrand::Rng;
pub use large::Hash;
use picket_commands::Millis;
pub use picket_rdb::Field;
use picket_rdb::{self as rdb, Extent, ValueType};
use saving::{FieldWriter, Saving};
use small::Small;

use super::repeats;
use super::sampler::Sampler;
use crate::event::EventClass;
use crate::settings::Packing;
use crate::store::digest::unordered;
use crate::store::keyspace::{Db, Edit, PARTS_AT_ONCE};
use crate::store::{DataType, InvalidValue, Kind, NewValue, StoreResult, Value, ValueDigest};
use crate::structures::garbage::Garbage;
use crate::structures::table::{Bucket, Fetch};
use crate::structures::undo::{TableUndo, UndoMeter};
use crate::structures::{btree_memory, packed};

const REPEATED_FIELD: InvalidValue = InvalidValue("a hash repeats a field");

impl Hash {
    /// The latest deadline that a field can have, as in Redis.
    pub const LAST_DEADLINE: Millis = rdb::Field::LAST_DEADLINE;

    /// `None` if the fields are too many or too long, or if a name comes twice.
    #[inline]
    fn pack<'f>(
        fields: impl ExactSizeIterator<Item = Field<'f>> + Clone,
        packing: &Packing,
    ) -> Option<NewValue<'static, Self>> {
        let fits = fields.clone().all(|field| stays_packed(fields.len(), field, packing));
        (fits && !repeats(fields.clone().map(|field| field.name))).then(|| NewValue::Packed(Small::pack(fields).into()))
    }
}

/// These see every field that is stored, expired or not.
impl<'a> Value<'a, Hash> {
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Self::Packed(bytes) => Small::new(bytes).count(),
            Self::Large(hash) => hash.table.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, name: &[u8]) -> Option<Field<'a>> {
        match self {
            Self::Packed(bytes) => Small::new(bytes).find(name).map(|(field, _)| field),
            Self::Large(hash) => hash.table.get(name).map(field::Record::field),
        }
    }

    #[inline]
    fn fields(self) -> impl Iterator<Item = Field<'a>> {
        let (small, table) = match self {
            Self::Packed(bytes) => (Small::new(bytes), None),
            Self::Large(hash) => (Small::default(), Some(hash.table.iter())),
        };
        small.fields().chain(table.into_iter().flatten().map(field::Record::field))
    }

    /// The fields whose deadline comes before `horizon`.
    fn due(self, horizon: Millis) -> impl Iterator<Item = Field<'a>> {
        let (small, timed) = match self {
            Self::Packed(bytes) if is_due(Hash::next_deadline(self), horizon) => (Small::new(bytes), None),
            Self::Packed(_) => (Small::default(), None),
            Self::Large(hash) => (Small::default(), Some(hash.due(horizon))),
        };
        small.fields().filter(move |field| is_due(field.deadline, horizon)).chain(timed.into_iter().flatten())
    }
}

/// A hash as a reader sees it. That of a missing key is empty.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub stored: Value<'a, Hash>,
    pub horizon: Millis,
}

impl<'a> Live<'a> {
    #[inline]
    pub fn read(db: &'a mut Db, key: &[u8]) -> StoreResult<Self> {
        let horizon = db.horizon();
        Ok(Self { stored: db.read(key)?.unwrap_or(Value::EMPTY), horizon })
    }

    pub fn count(self) -> usize {
        self.stored.count() - self.stored.due(self.horizon).count()
    }

    #[inline(always)]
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

    #[inline]
    fn shows(self, field: &Field) -> bool {
        !is_due(field.deadline, self.horizon)
    }
}

impl<'a> Sampler for Live<'a> {
    type Item = Field<'a>;

    fn size(self) -> usize {
        self.count()
    }

    fn items(self) -> impl Iterator<Item = Field<'a>> {
        self.fields()
    }

    /// Only if the hash is large and none of it has expired.
    fn draw(self, rng: &mut Rng) -> Option<(Bucket, Field<'a>)> {
        let Value::Large(hash) = self.stored else { return None };
        let position = hash.table.random(rng).filter(|_| !is_due(Hash::next_deadline(self.stored), self.horizon))?;
        Some((position, hash.table.at(position).field()))
    }
}

/// For a command that reads a field through [`Live`] and may then write. A replay hides nothing, so if the field has
/// expired, the log must say so first.
pub fn reap_field(db: &mut Db, key: &[u8], name: &[u8]) {
    let field = db.peek(key).and_then(|entry| entry.value::<Hash>()?.get(name));
    if field.is_some_and(|field| is_due(field.deadline, db.horizon()))
        && db.may_tidy()
        && let Ok(Some(mut hash)) = db.edit::<Hash>(key, "hexpired")
    {
        hash.reap(std::iter::once(name));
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

    /// Says how many of the fields are new.
    #[inline]
    pub fn put_all<'f>(&mut self, fields: impl ExactSizeIterator<Item = Field<'f>> + Clone) -> usize {
        if self.is_new()
            && let Some(packed) = Hash::pack(fields.clone(), &self.settings().packing)
        {
            self.set(packed);
            return fields.len();
        }
        fields.filter(|&field| self.put(field)).count()
    }

    /// Says whether the field is new.
    #[inline]
    pub fn put(&mut self, field: Field) -> bool {
        if let Value::Packed(bytes) = self.value() {
            let small = Small::new(bytes);
            let place = small.find(field.name).map(|(_, place)| place);
            let is_new = place.is_none();
            if stays_packed(small.count() + usize::from(is_new), field, &self.settings().packing) {
                match place {
                    Some(place) => self.replace_packed(place, Some(field)),
                    None => self.append_packed(field),
                }
                return is_new;
            }
            let mut hash = Hash::default();
            small.fields().for_each(|field| _ = hash.put(field));
            self.repack(NewValue::Large(hash));
        }
        self.large_mut().put(field)
    }

    /// The field exists.
    pub fn set_deadline(&mut self, name: &[u8], deadline: Option<Millis>) {
        let Value::Packed(bytes) = self.value() else { return self.large_mut().set_deadline(name, deadline) };
        let (old, place) = Small::new(bytes).find(name).expect("the field exists");
        let value = old.value.to_vec();
        self.replace_packed(place, Some(Field { name, value: &value, deadline }));
    }

    #[inline]
    pub fn remove(&mut self, name: &[u8]) -> bool {
        let Value::Packed(bytes) = self.value() else { return self.try_large(|hash| hash.remove(name)) };
        let Some((_, place)) = Small::new(bytes).find(name) else { return false };
        self.replace_packed(place, None);
        true
    }

    /// Removes fields whose deadline has passed. That is logged as HDEL, since a replay expires nothing.
    pub fn remove_as_past(&mut self, names: &[&[u8]]) {
        if names.iter().filter(|name| self.remove(name)).count() > 0 {
            self.log_as(&[&[b"HDEL", self.key()], names].concat());
        }
    }
}

impl DataType for Hash {
    const KIND: Kind = Kind::Hash;
    const NAME: &str = "hash";
    const EVENT_CLASS: EventClass = EventClass::Hash;

    #[inline]
    fn is_empty(value: Value<Self>) -> bool {
        value.count() == 0
    }

    #[inline(always)]
    fn fingerprint(value: Value<Self>) -> u64 {
        value.count() as u64 ^ Self::next_deadline(value).map_or(0, |deadline| !deadline << 16)
    }

    fn encoding(value: Value<Self>) -> &'static str {
        match value {
            Value::Packed(_) if Self::next_deadline(value).is_some() => "listpackex",
            Value::Packed(_) => "listpack",
            Value::Large(_) => "hashtable",
        }
    }

    fn memory(&self) -> usize {
        self.table.memory() + self.bytes + btree_memory::<(Millis, u64)>(self.deadlines.len())
    }

    fn into_garbage(self) -> Garbage {
        Garbage::in_parts(self.table.into_items()).followed_by(Garbage::in_parts(self.deadlines))
    }

    fn reallocate(&mut self, piece: usize) -> bool {
        self.table.reallocate(piece, field::Record::reallocate)
    }

    fn rdb_type(value: Value<Self>) -> ValueType {
        if Self::next_deadline(value).is_some() { ValueType::HashWithDeadlines } else { ValueType::Hash }
    }

    fn save(value: Value<Self>, out: &mut Vec<u8>) {
        let writer = FieldWriter::begin(out, value.count(), Self::next_deadline(value));
        value.fields().for_each(|field| writer.write(out, field));
    }

    #[inline]
    fn next_deadline(value: Value<Self>) -> Option<Millis> {
        match value {
            Value::Packed(bytes) => Small::new(bytes).earliest,
            Value::Large(hash) => hash.deadlines.first().map(|(deadline, _)| *deadline),
        }
    }

    #[inline]
    fn prefetch(&self, name: &[u8], fetch: Fetch) {
        self.table.prefetch(self.table.hash(name), fetch);
    }

    #[inline]
    fn prefetch_packed(bytes: &[u8]) {
        Small::new(bytes).prefetch_slots();
    }

    fn is_all_expired(value: Value<Self>, horizon: Millis) -> bool {
        match value {
            Value::Packed(_) => value.fields().all(|field| is_due(field.deadline, horizon)),
            Value::Large(Hash { table, deadlines, .. }) => {
                deadlines.len() == table.len() && is_due(deadlines.last().map(|(deadline, _)| *deadline), horizon)
            }
        }
    }

    fn expire_parts(hash: &mut Edit<Self>) -> usize {
        let mut names = Vec::new();
        hash.value()
            .due(hash.db().horizon())
            .take(PARTS_AT_ONCE)
            .for_each(|field| packed::push(&mut names, field.name));
        let names: Vec<_> = packed::strings(&names).collect();
        hash.remove_as_past(&names);
        names.len()
    }

    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        let writer = FieldWriter::begin(out, self.table.len(), Self::next_deadline(Value::Large(self)));
        self.saving.begin(Saving { writer, undo: TableUndo::new(meter) });
    }

    #[inline]
    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        let Saving { writer, undo } = self.saving.state();
        undo.read(&self.table, |record| writer.write(out, record.field()))
    }

    fn end_save(&mut self) -> Garbage {
        self.saving.end()
    }

    fn is_saved_as(saved: &rdb::Value) -> bool {
        matches!(saved, rdb::Value::Hash(_))
    }

    fn load<'a>(saved: rdb::Value<'a>, packing: &Packing) -> Result<NewValue<'a, Self>, InvalidValue> {
        let rdb::Value::Hash(fields) = saved else { return Err(InvalidValue::OTHER_TYPE) };
        check_deadlines(&fields)?;
        let large = || {
            let mut hash = Self::default();
            fields.clone().all(|field| hash.put(field)).then_some(NewValue::Large(hash))
        };
        Self::pack(fields.clone(), packing).or_else(large).ok_or(REPEATED_FIELD)
    }

    fn empty(_: &Packing) -> Self {
        Self::default()
    }

    fn add_piece(&mut self, piece: rdb::Value, _: Extent, _: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::Hash(mut fields) = piece else { return Err(InvalidValue::OTHER_TYPE) };
        check_deadlines(&fields)?;
        if fields.all(|field| self.put(field)) { Ok(()) } else { Err(REPEATED_FIELD) }
    }

    fn digest(piece: rdb::Value, sum: &mut ValueDigest) -> u64 {
        let rdb::Value::Hash(fields) = piece else { unreachable!("the piece is of this type") };
        sum.add_up(unordered(fields.map(|field| (field.name, field.value, field.deadline))))
    }
}

fn check_deadlines(fields: &rdb::Fields) -> Result<(), InvalidValue> {
    if fields.clone().any(|field| field.deadline > Some(Hash::LAST_DEADLINE)) {
        return Err(InvalidValue("a field's deadline is out of range"));
    }
    Ok(())
}

#[inline]
fn is_due(deadline: Option<Millis>, horizon: Millis) -> bool {
    deadline.is_some_and(|deadline| deadline < horizon)
}

#[inline]
fn stays_packed(count: usize, field: Field, packing: &Packing) -> bool {
    count <= packing.hash_max_entries && field.name.len().max(field.value.len()) <= packing.hash_max_value
}
