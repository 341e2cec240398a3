//! Streams, which have no packed form and outlive their last entry.

mod entries;
mod group;
mod groups;
mod saving;

pub use entries::{Entries, Entry, MAX_ENTRY_SIZE, Threshold};
pub use group::{Consumer, Delivery, Group};
use groups::Groups;
pub use picket_rdb::StreamId;
use picket_rdb::{self as rdb, Extent, StreamSummary, ValueType};
use saving::Saving;

use crate::event::EventClass;
use crate::settings::Packing;
use crate::store::digest::{digest, unordered};
use crate::store::keyspace::Edit;
use crate::store::keyspace::checksum::mix;
use crate::store::{DataType, InvalidValue, Kind, NewValue, Value, ValueDigest};
use crate::structures::garbage::Garbage;
use crate::structures::undo::{InSnapshot, UndoMeter};

#[derive(Clone)]
pub struct Stream {
    pub entries: Entries,
    /// The highest id that was ever given.
    pub last_id: StreamId,
    /// The highest that XDEL has removed, or zero.
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
    pub groups: Groups,
    saving: InSnapshot<Saving>,
}

impl Stream {
    const fn new() -> Self {
        Self {
            entries: Entries::new(),
            last_id: StreamId::MIN,
            max_deleted_id: StreamId::MIN,
            entries_added: 0,
            groups: Groups::new(),
            saving: InSnapshot::NONE,
        }
    }

    /// Its entries come after all that there are.
    fn add_saved(&mut self, saved: rdb::Stream, packing: &Packing) {
        saved.entries.for_each(|(id, fields)| self.entries.push(id, fields, packing));
        self.last_id = saved.summary.last_id;
        self.max_deleted_id = saved.summary.max_deleted_id;
        self.entries_added = saved.summary.entries_added.max(self.entries.len() as u64);
        for group in saved.groups {
            if !self.groups.contains_key(&group.name[..]) {
                self.groups.insert(&group.name, Group::default());
            }
            self.groups.change(&group.name, |own| own.load(group));
        }
    }

    /// `id` is past `last_id`, and there is at least one field.
    #[inline]
    pub fn add<'f>(
        &mut self,
        id: StreamId,
        fields: impl ExactSizeIterator<Item = (&'f [u8], &'f [u8])> + Clone,
        packing: &Packing,
    ) {
        self.entries.push(id, fields, packing);
        self.last_id = id;
        self.entries_added = one_more(self.entries_added);
    }

    pub fn remove(&mut self, id: StreamId) -> bool {
        let was_there = self.entries.remove(id);
        if was_there {
            self.max_deleted_id = self.max_deleted_id.max(id);
        }
        was_there
    }

    pub fn summary(&self) -> StreamSummary {
        let Self { last_id, max_deleted_id, entries_added, .. } = *self;
        let first_id = self.entries.first().map_or(StreamId::MIN, |entry| entry.id);
        StreamSummary { length: self.entries.len() as u64, first_id, last_id, max_deleted_id, entries_added }
    }
}

impl Group {
    /// Moves on to the next entry of a stream.
    pub fn advance(&mut self, id: StreamId, stream: &StreamSummary) {
        let counted = self.entries_read.filter(|_| self.last_delivered >= stream.first_id && !self.meets_gap(stream));
        self.entries_read = counted.map(one_more).or_else(|| stream.position(id));
        self.last_delivered = id;
    }

    /// How many entries it has yet to read, unless deletions have made that unknown.
    pub fn lag(&self, stream: &StreamSummary) -> Option<i64> {
        if stream.length == 0 || self.last_delivered.max(stream.max_deleted_id) < stream.first_id {
            return Some(stream.length as i64);
        }
        let read =
            self.entries_read.filter(|_| !self.meets_gap(stream)).or_else(|| stream.position(self.last_delivered));
        read.map(|read| stream.entries_added as i64 - read as i64)
    }

    fn meets_gap(&self, stream: &StreamSummary) -> bool {
        stream.max_deleted_id != StreamId::MIN && self.last_delivered <= stream.max_deleted_id
    }
}

/// Counts of entries are signed in replies and in files.
#[inline]
fn one_more(count: u64) -> u64 {
    (count + 1).min(i64::MAX as u64)
}

impl<'a> Value<'a, Stream> {
    #[inline]
    pub fn stream(self) -> &'a Stream {
        static NEW: Stream = Stream::new();
        if let Self::Large(stream) = self { stream } else { &NEW }
    }
}

impl Edit<'_, Stream> {
    #[inline]
    pub fn stream(&self) -> &Stream {
        self.value().stream()
    }

    /// The stream, which is taken to change.
    #[inline]
    pub fn stream_mut(&mut self) -> &mut Stream {
        if let Value::Packed(_) = self.value() {
            self.set(NewValue::Large(Stream::new()));
        }
        self.large_mut()
    }
}

impl DataType for Stream {
    const KIND: Kind = Kind::Stream;
    const NAME: &str = "stream";
    const EVENT_CLASS: EventClass = EventClass::Stream;

    #[inline]
    fn is_empty(_: Value<Self>) -> bool {
        false
    }

    #[inline(always)]
    fn fingerprint(value: Value<Self>) -> u64 {
        let Stream { entries, last_id, groups, .. } = value.stream();
        mix(last_id.ms, last_id.seq) ^ entries.len() as u64 ^ (groups.len() as u64) << 40
    }

    fn encoding(_: Value<Self>) -> &'static str {
        "stream"
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.entries.memory() + self.groups.memory()
    }

    fn into_garbage(self) -> Garbage {
        self.entries.into_garbage().followed_by(self.groups.into_garbage())
    }

    fn reallocate(&mut self, _piece: usize) -> bool {
        self.entries.reallocate_tail();
        false
    }

    fn rdb_type(value: Value<Self>) -> ValueType {
        value.stream().value_type()
    }

    fn save(value: Value<Self>, out: &mut Vec<u8>) {
        value.stream().save_at_once(out);
    }

    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        self.begin_snapshot(out, meter);
    }

    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        self.read_snapshot(out)
    }

    fn end_save(&mut self) -> Garbage {
        self.end_snapshot()
    }

    fn is_saved_as(saved: &rdb::Value) -> bool {
        matches!(saved, rdb::Value::Stream(_))
    }

    fn load<'a>(saved: rdb::Value<'a>, packing: &Packing) -> Result<NewValue<'a, Self>, InvalidValue> {
        let rdb::Value::Stream(saved) = saved else { return Err(InvalidValue::OTHER_TYPE) };
        let mut stream = Self::new();
        stream.add_saved(saved, packing);
        Ok(NewValue::Large(stream))
    }

    fn empty(_: &Packing) -> Self {
        Self::new()
    }

    fn add_piece(&mut self, piece: rdb::Value, _: Extent, packing: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::Stream(saved) = piece else { return Err(InvalidValue::OTHER_TYPE) };
        let StreamSummary { length, first_id, last_id, .. } = saved.summary;
        if self.entries.last().is_some_and(|last| last.id > last_id || length > 0 && last.id >= first_id) {
            return Err(InvalidValue::OUT_OF_PLACE);
        }
        self.add_saved(saved, packing);
        Ok(())
    }

    fn digest(piece: rdb::Value, sum: &mut ValueDigest) -> u64 {
        let rdb::Value::Stream(stream) = piece else { unreachable!("the piece is of this type") };
        let groups = stream.groups.iter().map(|group| {
            let pending = group.pending.iter().map(|entry| (entry.id, entry.deliveries, entry.delivered_at));
            let consumers = group.consumers.iter().map(|consumer| (&consumer.name, &consumer.pending));
            (&group.name, group.last_delivered, group.entries_read, unordered(pending), unordered(consumers))
        });
        let groups = sum.add_to_other_sum(unordered(groups));
        let entries = sum.add_up(unordered(stream.entries.map(|(id, fields)| (id, unordered(fields.enumerate())))));
        digest((entries, groups, stream.summary.last_id, stream.summary.entries_added))
    }
}
