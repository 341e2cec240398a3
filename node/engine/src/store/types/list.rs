//! Lists: packed as a count of two bytes and a [`Run`], or a [`Deque`] once they are long.

use std::ops::Range;

use picket_rdb::{self as rdb, Extent, ValueType, write};

use crate::event::EventClass;
use crate::settings::Packing;
use crate::store::keyspace::Edit;
use crate::store::{DataType, InvalidValue, Kind, NewValue, Value, ValueDigest};
use crate::structures::deque::{ChunkLimit, Deque, End, Framed, Run, Runs};
use crate::structures::garbage::Garbage;
use crate::structures::undo::UndoMeter;

/// A push to the left of a packed list moves all of it.
const MAX_PACKED: usize = 2048;
const COUNT_SIZE: usize = size_of::<u16>();

pub type List = Deque;

impl List {
    pub fn collect<'a>(
        elements: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        packing: &Packing,
    ) -> NewValue<'static, Self> {
        let size = elements.clone().map(|element| Framed::new(element).size()).sum();
        if stays_packed(elements.len(), size, packing) {
            return pack(elements.len(), elements);
        }
        let mut list = Self::empty(packing);
        list.push_all(elements);
        NewValue::Large(list)
    }

    fn push_all<'a>(&mut self, elements: impl Iterator<Item = &'a [u8]>) {
        elements.for_each(|element| self.push(End::Right, &Framed::new(element)));
    }
}

impl<'a> Value<'a, List> {
    #[inline]
    pub fn count(self) -> usize {
        match self {
            Self::Packed(bytes) => unpack(bytes).len,
            Self::Large(list) => list.len(),
        }
    }

    /// From `index`, which is at most the count, to the last.
    #[inline]
    pub fn elements_from(self, index: usize) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let (first, rest) = match self {
            Self::Packed(bytes) => (unpack(bytes).starting_at(index), Runs::default()),
            Self::Large(list) => list.runs_from(index),
        };
        first.chain(rest.iter().flatten())
    }

    /// All elements, starting at `end`.
    #[inline]
    pub fn walk(self, end: End) -> impl Iterator<Item = &'a [u8]> {
        let mut elements = self.elements_from(0);
        std::iter::from_fn(move || if end == End::Left { elements.next() } else { elements.next_back() })
    }
}

impl Edit<'_, List> {
    #[inline]
    pub fn count(&self) -> usize {
        self.value().count()
    }

    #[inline]
    pub fn push(&mut self, end: End, element: &[u8]) {
        let element = Framed::new(element);
        if self.is_packed_with_room(1, &element) {
            self.splice_packed(end.range(0, self.count()), Some(&element));
        } else {
            self.large_mut().push(end, &element);
        }
    }

    /// Removes up to `count` elements. It counts as a change even if that is none.
    #[inline]
    pub fn pop(&mut self, end: End, count: usize) {
        let indexes = end.range(count, self.count());
        if let Value::Packed(_) = self.value() {
            return self.splice_packed(indexes, None);
        }
        self.large_mut().pop(end, indexes.len());
        self.pack_if_short();
    }

    /// Puts `element` in place of `indexes`: of one element, or of none.
    pub fn replace(&mut self, indexes: Range<usize>, element: &[u8]) {
        if indexes.start == self.count() {
            return self.push(End::Right, element);
        }
        let element = Framed::new(element);
        if self.is_packed_with_room(1 - indexes.len(), &element) {
            return self.splice_packed(indexes, Some(&element));
        }
        self.large_mut().splice(indexes, &element);
        self.pack_if_short();
    }

    /// Removes up to `most` copies of `element`, those nearest to `end`, and says how many.
    pub fn remove_copies(&mut self, element: &[u8], end: End, most: usize) -> usize {
        let Value::Packed(bytes) = self.value() else {
            let removed = self.try_large(|list| list.remove_copies(element, end, most));
            self.pack_if_short();
            return removed;
        };
        let run = unpack(bytes);
        let whole = 0..bytes.len();
        let Some((removed, kept)) = run.without(element, end, most) else { return 0 };
        self.splice(whole, &[&count_bytes(run.len - removed), &kept]);
        removed
    }

    /// If it has no room, it is made large.
    #[inline]
    fn is_packed_with_room(&mut self, added: usize, element: &Framed) -> bool {
        let Value::Packed(bytes) = self.value() else { return false };
        let run = unpack(bytes);
        let packing = &self.settings().packing;
        let has_room = stays_packed(run.len + added, run.bytes.len() + element.size(), packing);
        if !has_room {
            self.repack(NewValue::Large(List::new(run, chunk_limit(packing))));
        }
        has_room
    }

    #[inline]
    fn splice_packed(&mut self, indexes: Range<usize>, element: Option<&Framed>) {
        let Value::Packed(bytes) = self.value() else { unreachable!("the list is packed") };
        let run = unpack(bytes);
        let count = count_bytes(run.len - indexes.len() + usize::from(element.is_some()));
        let span = run.span(&indexes);
        let start = bytes.len() - run.bytes.len();
        let [head, body, tail] = element.map(Framed::parts).unwrap_or_default();
        if span.start == 0 {
            return self.splice(0..start + span.end, &[&count, head, body, tail]);
        }
        self.splice(start + span.start..start + span.end, &[head, body, tail]);
        self.packed_mut()[..COUNT_SIZE].copy_from_slice(&count);
    }

    /// Only at half the limits, so that a list at the limit does not change form with each command.
    #[inline]
    fn pack_if_short(&mut self) {
        if let value @ Value::Large(list) = self.value()
            && stays_packed(2 * list.len(), 2 * list.size(), &self.settings().packing)
        {
            self.repack(pack(list.len(), value.elements_from(0)));
        }
    }
}

impl DataType for List {
    const KIND: Kind = Kind::List;
    const NAME: &str = "list";
    const EVENT_CLASS: EventClass = EventClass::List;

    #[inline]
    fn is_empty(value: Value<Self>) -> bool {
        value.count() == 0
    }

    #[inline(always)]
    fn fingerprint(value: Value<Self>) -> u64 {
        value.count() as u64
    }

    fn encoding(value: Value<Self>) -> &'static str {
        if matches!(value, Value::Large(list) if !list.would_fit_one_chunk()) { "quicklist" } else { "listpack" }
    }

    fn memory(&self) -> usize {
        Deque::memory(self)
    }

    fn into_garbage(self) -> Garbage {
        Deque::into_garbage(self)
    }

    fn reallocate(&mut self, piece: usize) -> bool {
        Deque::reallocate(self, piece)
    }

    fn rdb_type(_: Value<Self>) -> ValueType {
        ValueType::List
    }

    fn save(value: Value<Self>, out: &mut Vec<u8>) {
        write::length(out, value.count());
        for element in value.elements_from(0) {
            write::string(out, element);
        }
    }

    fn begin_save(&mut self, out: &mut Vec<u8>, meter: &UndoMeter) {
        write::length(out, self.len());
        self.begin_snapshot(meter);
    }

    fn save_step(&mut self, out: &mut Vec<u8>) -> bool {
        self.read_snapshot(|run| run.for_each(|element| write::string(out, element)))
    }

    fn end_save(&mut self) -> Garbage {
        self.end_snapshot()
    }

    fn is_saved_as(saved: &rdb::Value) -> bool {
        matches!(saved, rdb::Value::List(_))
    }

    fn load<'a>(saved: rdb::Value<'a>, packing: &Packing) -> Result<NewValue<'a, Self>, InvalidValue> {
        let rdb::Value::List(elements) = saved else { return Err(InvalidValue::OTHER_TYPE) };
        Ok(Self::collect(elements, packing))
    }

    fn empty(packing: &Packing) -> Self {
        Self::new(Run::default(), chunk_limit(packing))
    }

    fn add_piece(&mut self, piece: rdb::Value, _: Extent, _: &Packing) -> Result<(), InvalidValue> {
        let rdb::Value::List(elements) = piece else { return Err(InvalidValue::OTHER_TYPE) };
        self.push_all(elements);
        Ok(())
    }

    fn digest(piece: rdb::Value, sum: &mut ValueDigest) -> u64 {
        let rdb::Value::List(elements) = piece else { unreachable!("the piece is of this type") };
        sum.add_in_order(elements)
    }
}

#[inline]
fn unpack(bytes: &[u8]) -> Run<'_> {
    let run = |(count, bytes): (&[u8; COUNT_SIZE], _)| Run { len: u16::from_le_bytes(*count).into(), bytes };
    bytes.split_first_chunk().map(run).unwrap_or_default()
}

fn pack<'a>(count: usize, elements: impl Iterator<Item = &'a [u8]>) -> NewValue<'static, List> {
    let mut bytes = count_bytes(count).to_vec();
    elements.for_each(|element| Framed::new(element).parts().iter().for_each(|part| bytes.extend_from_slice(part)));
    NewValue::Packed(bytes.into())
}

#[inline]
fn count_bytes(count: usize) -> [u8; COUNT_SIZE] {
    (count as u16).to_le_bytes()
}

#[inline]
fn stays_packed(count: usize, size: usize, packing: &Packing) -> bool {
    size <= MAX_PACKED && chunk_limit(packing).allows(count, size)
}

#[inline]
fn chunk_limit(packing: &Packing) -> ChunkLimit {
    match packing.list_max_size {
        level @ ..0 => ChunkLimit { len: usize::MAX, size: 2048 << level.unsigned_abs().min(5) },
        len => ChunkLimit { len: len.max(1) as usize, size: 8192 },
    }
}
