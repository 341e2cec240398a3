//! The entries of a stream, in nodes of about a hundred. Each node is a list of names, then a [`Run`] of entries:
//!
//! ```text
//! milliseconds after the node's base | sequence number | 0 | a value for each of the node's names
//! milliseconds after the node's base | sequence number | n | n names, each followed by its value
//! ```

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use picket_rdb::StreamId;

use crate::settings::Packing;
use crate::structures::btree_memory;
use crate::structures::deque::{self, Run};
use crate::structures::garbage::Garbage;
use crate::structures::packed::{self, same};
use crate::structures::undo::{InSnapshot, OrderedUndo, Part, UndoMeter};

/// The most bytes of an entry's fields, and of a node, as in Redis.
pub const MAX_ENTRY_SIZE: usize = 1 << 30;
/// Entries in a node of a saved stream. Readers distrust one whose names are shared by many more.
pub(super) const SAVED_NODE_LEN: usize = 100;

#[derive(Clone)]
pub struct Entries {
    /// Each under its `last`. None is empty.
    full: BTreeMap<StreamId, Node>,
    /// The node that is being filled.
    tail: Node,
    len: usize,
    /// The bytes of the full nodes.
    full_size: usize,
    /// How many saved nodes the full ones make.
    full_saved_nodes: usize,
    undo: InSnapshot<OrderedUndo<StreamId, Node>>,
}

#[derive(Clone)]
pub struct Node {
    bytes: Vec<u8>,
    /// Where the names end.
    run_start: usize,
    name_count: usize,
    len: usize,
    /// How many entries it has ever had.
    added: usize,
    /// The ids of the first and the last of those.
    base: StreamId,
    last: StreamId,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: StreamId,
    node: &'a Node,
    /// What follows the id.
    rest: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn fields(mut self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {
        let own_count = packed::take_number(&mut self.rest) as usize;
        let mut names = &self.node.bytes[..];
        (0..if own_count == 0 { self.node.name_count } else { own_count }).map(move |_| {
            let name = packed::take(if own_count == 0 { &mut names } else { &mut self.rest });
            (name, packed::take(&mut self.rest))
        })
    }
}

/// Which of the oldest entries are to go.
#[derive(Clone, Copy)]
pub enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

impl Part for Node {
    fn memory(&self) -> usize {
        self.bytes.capacity()
    }
}

impl Node {
    const EMPTY: Self = Self {
        bytes: Vec::new(),
        run_start: 0,
        name_count: 0,
        len: 0,
        added: 0,
        base: StreamId::MIN,
        last: StreamId::MIN,
    };

    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_>> + Clone {
        self.run().map(|bytes| self.decode(bytes))
    }

    fn saved_nodes(&self) -> usize {
        self.len.div_ceil(SAVED_NODE_LEN)
    }

    #[inline]
    fn run(&self) -> Run<'_> {
        Run { len: self.len, bytes: &self.bytes[self.run_start..] }
    }

    #[inline]
    fn decode<'a>(&'a self, mut rest: &'a [u8]) -> Entry<'a> {
        let id = StreamId { ms: self.base.ms + packed::take_number(&mut rest), seq: packed::take_number(&mut rest) };
        Entry { id, node: self, rest }
    }

    /// The entries before `id`, and the others. It searches from both ends, where most readers are.
    fn split(&self, id: StreamId) -> (Run<'_>, Run<'_>) {
        let whole = self.run();
        let mut after = whole.clone();
        let mut before = whole.clone();
        loop {
            let mut next_after = after.clone();
            let mut next_before = before.clone();
            if next_after.next().is_none_or(|bytes| self.decode(bytes).id >= id) {
                return whole.split_at(whole.len - after.len, whole.bytes.len() - after.bytes.len());
            }
            if next_before.next_back().is_none_or(|bytes| self.decode(bytes).id < id) {
                return whole.split_at(before.len, before.bytes.len());
            }
            after = next_after;
            before = next_before;
        }
    }

    #[inline]
    fn push<'f>(&mut self, id: StreamId, fields: impl ExactSizeIterator<Item = (&'f [u8], &'f [u8])> + Clone) {
        if self.added == 0 {
            fields.clone().for_each(|(name, _)| packed::push(&mut self.bytes, name));
            (self.run_start, self.name_count, self.base) = (self.bytes.len(), fields.len(), id);
        }
        let mut names = &self.bytes[..];
        let shares_names =
            fields.len() == self.name_count && fields.clone().all(|(name, _)| same(packed::take(&mut names), name));
        let numbers = [id.ms - self.base.ms, id.seq, if shares_names { 0 } else { fields.len() as u64 }];
        deque::append(&mut self.bytes, |bytes| {
            numbers.into_iter().for_each(|number| packed::push_number(bytes, number));
            for (name, value) in fields {
                if !shares_names {
                    packed::push(bytes, name);
                }
                packed::push(bytes, value);
            }
        });
        self.len += 1;
        self.added += 1;
        self.last = id;
    }
}

impl Entries {
    pub(super) const fn new() -> Self {
        Self {
            full: BTreeMap::new(),
            tail: Node::EMPTY,
            len: 0,
            full_size: 0,
            full_saved_nodes: 0,
            undo: InSnapshot::NONE,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A full node has about a page to itself. The last may be all that a short stream has.
    pub fn reallocate_tail(&mut self) {
        crate::structures::reallocate(&mut self.tail.bytes);
    }

    pub fn memory(&self) -> usize {
        self.full_size + btree_memory::<(StreamId, Node)>(self.full.len()) + self.tail.bytes.capacity()
    }

    pub(super) fn into_garbage(self) -> Garbage {
        Garbage::in_parts(self.full)
    }

    pub fn node_count(&self) -> usize {
        self.full.len() + usize::from(self.tail.len > 0)
    }

    pub(super) fn saved_node_count(&self) -> usize {
        self.full_saved_nodes + self.tail.saved_nodes()
    }

    /// The tail goes to the undo at once, since its last id is no lasting key.
    pub(super) fn begin_snapshot(&mut self, meter: &UndoMeter) {
        let last = self.nodes().next_back().map_or(StreamId::MIN, |node| node.last);
        let mut undo = OrderedUndo::new(..=last, meter);
        if self.tail.len > 0 {
            undo.before_change(last, Some(Cow::Borrowed(&self.tail)));
        }
        self.undo.begin(undo);
    }

    /// The next node as it was when the snapshot began.
    pub(super) fn read_snapshot(&mut self) -> Option<Cow<'_, Node>> {
        self.undo.state().read_map(&self.full).map(|(_, node)| node)
    }

    pub(super) fn end_snapshot(&mut self) -> Garbage {
        self.undo.end()
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = &Node> {
        self.full.values().chain(Some(&self.tail).filter(|tail| tail.len > 0))
    }

    pub fn first(&self) -> Option<Entry<'_>> {
        self.nodes().next()?.entries().next()
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.nodes().next_back().and_then(|node| Some(node.decode(node.run().next_back()?)))
    }

    pub fn get(&self, id: StreamId) -> Option<Entry<'_>> {
        let node = self.node_for(id);
        node.split(id).1.next().map(|bytes| node.decode(bytes)).filter(|entry| entry.id == id)
    }

    pub fn rising(&self, ids: RangeInclusive<StreamId>) -> impl Iterator<Item = Entry<'_>> {
        let (start, end) = ids.into_inner();
        let mut nodes = self.full.range(start..).map(|(_, node)| node).chain([&self.tail]);
        let first = nodes.next().map(|node| (node, node.split(start).1));
        let runs = first.into_iter().chain(nodes.map(|node| (node, node.run())));
        runs.flat_map(|(node, run)| run.map(|bytes| node.decode(bytes))).take_while(move |entry| entry.id <= end)
    }

    pub fn falling(&self, ids: RangeInclusive<StreamId>) -> impl Iterator<Item = Entry<'_>> {
        let (start, end) = ids.into_inner();
        let last = self.node_for(end);
        let first_run = end.next().map_or(last.run(), |beyond| last.split(beyond).0);
        let runs =
            [(last, first_run)].into_iter().chain(self.full.range(..end).rev().map(|(_, node)| (node, node.run())));
        let entries = runs.flat_map(|(node, run)| run.rev().map(|bytes| node.decode(bytes)));
        entries.take_while(move |entry| entry.id >= start)
    }

    /// `id` is past every entry's, and there is at least one field.
    #[inline]
    pub fn push<'f>(
        &mut self,
        id: StreamId,
        fields: impl ExactSizeIterator<Item = (&'f [u8], &'f [u8])> + Clone,
        packing: &Packing,
    ) {
        let size = self.tail.bytes.len() + fields.clone().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        let reaches = |amount, limit| limit != 0 && amount >= limit;
        let is_full = reaches(self.tail.added, packing.stream_node_max_entries)
            || reaches(size, packing.stream_node_max_bytes)
            || size >= MAX_ENTRY_SIZE;
        if is_full && self.tail.len > 0 {
            self.close_tail();
        }
        if self.tail.len == 0 {
            self.make_way_for(id);
        }
        self.tail.push(id, fields);
        self.len += 1;
    }

    pub fn remove(&mut self, id: StreamId) -> bool {
        let node = self.node_for(id);
        let (before, mut after) = node.split(id);
        let size = after.bytes.len();
        let is_there = after.next().is_some_and(|bytes| node.decode(bytes).id == id);
        if is_there {
            self.cut(id, before.bytes.len(), size - after.bytes.len(), 1);
        }
        is_there
    }

    /// Says how many entries went. With `whole_nodes` it stops at the first node that cannot go as a whole, or that
    /// would bring the number past the one given.
    pub fn trim(&mut self, threshold: Threshold, whole_nodes: Option<usize>) -> usize {
        let old_len = self.len;
        loop {
            let Some(node) = self.nodes().next() else { return old_len };
            let run = node.run();
            let removed = old_len - self.len;
            let count = match threshold {
                Threshold::MaxLen(most) => self.len.saturating_sub(most).min(run.len),
                Threshold::MinId(least) => node.split(least).0.len,
            };
            if count == 0 || whole_nodes.is_some_and(|most| count < run.len || removed + count > most) {
                return removed;
            }
            self.cut(node.last, 0, run.offset(count), count);
        }
    }

    /// The only node that could hold `id`.
    #[inline]
    fn node_for(&self, id: StreamId) -> &Node {
        self.full.range(id..).next().map_or(&self.tail, |(_, node)| node)
    }

    /// Takes `count` entries, `size` bytes from `start` of its run, out of the node for `id`.
    fn cut(&mut self, id: StreamId, start: usize, size: usize, count: usize) {
        let full = self.full.range_mut(id..).next().map(|(_, node)| node);
        let is_full = full.is_some();
        let node = full.unwrap_or(&mut self.tail);
        let last = node.last;
        let old_size = node.bytes.capacity();
        let old_saved_nodes = node.saved_nodes();
        let undo = self.undo.running().filter(|_| is_full);
        if count == node.len {
            let gone = std::mem::replace(node, Node::EMPTY);
            if let Some(undo) = undo {
                undo.before_change(last, Some(Cow::Owned(gone)));
            }
        } else {
            if let Some(undo) = undo {
                undo.before_change(last, Some(Cow::Borrowed(node)));
            }
            node.bytes.drain(node.run_start + start..node.run_start + start + size);
            node.len -= count;
            if node.bytes.len() < old_size / 4 {
                node.bytes.shrink_to_fit();
            }
        }
        self.len -= count;
        if is_full {
            self.full_size -= old_size - node.bytes.capacity();
            self.full_saved_nodes -= old_saved_nodes - node.saved_nodes();
            if node.len == 0 {
                self.full.remove(&last);
            }
        }
    }

    /// XSETID can free the ids of deleted entries, for which the last full node may still answer.
    #[cold]
    fn make_way_for(&mut self, id: StreamId) {
        if let Some(entry) = self.full.last_entry().filter(|entry| *entry.key() >= id) {
            let mut node = entry.remove();
            if let Some(undo) = self.undo.running() {
                undo.before_change(node.last, Some(Cow::Borrowed(&node)));
            }
            node.last = node.entries().last().expect("no node is empty").id;
            self.insert_full(node);
        }
    }

    #[cold]
    fn close_tail(&mut self) {
        const USUAL_SIZE: usize = 4096;
        let bytes = Vec::with_capacity(self.tail.bytes.len().next_power_of_two().min(USUAL_SIZE));
        let mut node = std::mem::replace(&mut self.tail, Node { bytes, ..Node::EMPTY });
        node.bytes.shrink_to_fit();
        self.full_size += node.bytes.capacity();
        self.full_saved_nodes += node.saved_nodes();
        self.insert_full(node);
    }

    fn insert_full(&mut self, node: Node) {
        if let Some(undo) = self.undo.running() {
            undo.before_change(node.last, None);
        }
        self.full.insert(node.last, node);
    }
}
