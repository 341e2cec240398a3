//! A long sequence of strings that grows and shrinks at both ends: a ring of chunks, each a [`Run`].
//!
//! A chunk at an end is made with its room on the outer side, so a push copies nothing but its own element.

mod run;

use std::borrow::Cow;
use std::collections::{VecDeque, vec_deque};
use std::ops::{Bound, Range, RangeBounds};

pub use run::{End, Framed, Run, append};

use super::OWN_PAGES;
use super::garbage::Garbage;
use super::undo::{InSnapshot, OrderedUndo, Part, UndoMeter};

const SMALLEST_CHUNK: usize = 512;

/// What a chunk of more than one element may hold.
#[derive(Clone, Copy)]
pub struct ChunkLimit {
    pub len: usize,
    pub size: usize,
}

impl ChunkLimit {
    #[inline]
    pub fn allows(self, len: usize, size: usize) -> bool {
        len <= self.len && size <= self.size
    }
}

#[derive(Clone)]
pub struct Deque {
    /// None is empty.
    chunks: VecDeque<Chunk>,
    len: usize,
    /// The bytes of all runs.
    size: usize,
    limit: ChunkLimit,
    undo: InSnapshot<OrderedUndo<u32, Chunk>>,
}

#[derive(Clone)]
struct Chunk {
    bytes: Box<[u8]>,
    used: Range<usize>,
    len: usize,
    /// What a snapshot knows it by, since its index shifts. They rise from left to right, and two halves share theirs.
    number: u32,
}

impl Part for Chunk {
    fn memory(&self) -> usize {
        self.bytes.len()
    }
}

impl Chunk {
    /// The numbers of chunks that were added at an end, which no running snapshot has.
    const LEFTMOST: u32 = 0;
    const RIGHTMOST: u32 = u32::MAX;

    fn full(len: usize, bytes: Vec<u8>, number: u32) -> Self {
        Self { used: 0..bytes.len(), bytes: bytes.into(), len, number }
    }

    #[inline]
    fn run(&self) -> Run<'_> {
        Run { len: self.len, bytes: &self.bytes[self.used.clone()] }
    }

    #[inline]
    fn room_at(&self, end: End) -> usize {
        match end {
            End::Left => self.used.start,
            End::Right => self.bytes.len() - self.used.end,
        }
    }

    #[inline]
    fn push(&mut self, end: End, element: &Framed) {
        let start = match end {
            End::Left => self.used.start - element.size(),
            End::Right => self.used.end,
        };
        let room = start..start + element.size();
        self.used = self.used.start.min(room.start)..self.used.end.max(room.end);
        self.len += 1;
        element.write_to(&mut self.bytes[room]);
    }

    /// Gives back its room if that is more than an eighth of it.
    fn tighten(&mut self) {
        if self.used.len() < self.bytes.len() / 8 * 7 {
            *self = Self::full(self.len, self.run().bytes.to_vec(), self.number);
        }
    }
}

impl Deque {
    pub fn new(run: Run, limit: ChunkLimit) -> Self {
        let mut deque =
            Self { chunks: VecDeque::new(), len: run.len, size: run.bytes.len(), limit, undo: InSnapshot::NONE };
        if run.len > 0 {
            deque.chunks.push_back(Chunk::full(run.len, run.bytes.to_vec(), Chunk::LEFTMOST));
            deque.split_if_over(0);
        }
        deque
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// How many bytes it would take as one run.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn would_fit_one_chunk(&self) -> bool {
        self.limit.allows(self.len, self.size)
    }

    /// An estimate in bytes. Only the chunks at the ends have much room.
    pub fn memory(&self) -> usize {
        let ends = self.chunks.front().into_iter().chain(self.chunks.back().filter(|_| self.chunks.len() > 1));
        let room: usize = ends.map(|chunk| chunk.bytes.len() - chunk.used.len()).sum();
        size_of::<Self>() + self.chunks.capacity() * size_of::<Chunk>() + self.size + room
    }

    pub fn into_garbage(self) -> Garbage {
        Garbage::in_parts(self.chunks)
    }

    /// Moves a few chunks to new allocations, and says whether more follow.
    pub fn reallocate(&mut self, piece: usize) -> bool {
        const CHUNKS: usize = 16;
        if piece == 0 && self.chunks.len() * size_of::<Chunk>() < OWN_PAGES {
            self.chunks = self.chunks.drain(..).collect();
        }
        let chunks = self.chunks.iter_mut().skip(piece * CHUNKS).take(CHUNKS);
        chunks.filter(|chunk| chunk.bytes.len() < OWN_PAGES).for_each(|chunk| *chunk = chunk.clone());
        (piece + 1) * CHUNKS < self.chunks.len()
    }

    /// The run that starts at `index`, and those after it.
    #[inline]
    pub fn runs_from(&self, index: usize) -> (Run<'_>, Runs<'_>) {
        if index >= self.len {
            return Default::default();
        }
        let (chunk, within) = self.locate(index);
        (self.chunks[chunk].run().starting_at(within), Runs(self.chunks.range(chunk + 1..)))
    }

    #[inline]
    pub fn push(&mut self, end: End, element: &Framed) {
        if !self.is_empty() {
            self.before_change(self.index_at(end));
        }
        let most = self.limit.len;
        match self.chunk_at(end) {
            Some(chunk) if chunk.room_at(end) >= element.size() && chunk.len < most => chunk.push(end, element),
            _ => self.add_chunk(end, element.size()).push(end, element),
        }
        self.len += 1;
        self.size += element.size();
    }

    /// Removes `count` elements, which it has.
    #[inline]
    pub fn pop(&mut self, end: End, mut count: usize) {
        self.len -= count;
        while count > 0 {
            let index = self.index_at(end);
            let chunk = &self.chunks[index];
            let taken = count.min(chunk.len);
            let size = chunk.run().span(&end.range(taken, chunk.len)).len();
            if taken == chunk.len {
                self.drop_chunk(index);
            } else {
                self.before_change(index);
                let chunk = &mut self.chunks[index];
                match end {
                    End::Left => chunk.used.start += size,
                    End::Right => chunk.used.end -= size,
                }
                chunk.len -= taken;
            }
            self.size -= size;
            count -= taken;
        }
    }

    /// Puts `element` in place of `indexes`: of one element, or of none. There is an element at its start.
    pub fn splice(&mut self, indexes: Range<usize>, element: &Framed) {
        let (index, within) = self.locate(indexes.start);
        self.before_change(index);
        let chunk = &mut self.chunks[index];
        let run = chunk.run();
        let added = 1 - indexes.len();
        let span = run.span(&(within..within + indexes.len()));
        self.len += added;
        self.size = self.size + element.size() - span.len();
        if span.len() == element.size() {
            return element.write_to(&mut chunk.bytes[chunk.used.start..][span]);
        }
        let [head, body, tail] = element.parts();
        let bytes = [&run.bytes[..span.start], head, body, tail, &run.bytes[span.end..]].concat();
        *chunk = Chunk::full(chunk.len + added, bytes, chunk.number);
        self.split_if_over(index);
    }

    /// Removes up to `most` copies of `element`, those nearest to `end`, and says how many.
    pub fn remove_copies(&mut self, element: &[u8], end: End, most: usize) -> usize {
        let mut removed = 0;
        let mut emptied = Vec::new();
        let mut indexes = 0..self.chunks.len();
        while removed < most
            && let Some(index) = if end == End::Left { indexes.next() } else { indexes.next_back() }
        {
            if let Some((copies, kept)) = self.chunks[index].run().without(element, end, most - removed) {
                let chunk = &mut self.chunks[index];
                let old = std::mem::replace(chunk, Chunk::full(chunk.len - copies, kept, chunk.number));
                removed += copies;
                emptied.extend((chunk.len == 0).then_some(index));
                self.note_removed(old);
            }
        }
        match emptied[..] {
            [] => {}
            [only] => self.drop_chunk(only),
            _ => self.chunks.retain(|chunk| chunk.len > 0),
        }
        self.len -= removed;
        self.size -= removed * Framed::new(element).size();
        removed
    }

    pub fn begin_snapshot(&mut self, meter: &UndoMeter) {
        let mut last = Chunk::LEFTMOST;
        for chunk in &mut self.chunks {
            last += 1;
            chunk.number = last;
        }
        self.undo.begin(OrderedUndo::new(Chunk::LEFTMOST + 1..=last, meter));
    }

    /// Visits the next run as it was when the snapshot began, and says whether there was one.
    pub fn read_snapshot(&mut self, visit: impl FnOnce(Run)) -> bool {
        let next = self.undo.state().read(|from| {
            let index = self.chunks.partition_point(|chunk| !(from, Bound::Unbounded).contains(&chunk.number));
            self.chunks.get(index).map(|chunk| (chunk.number, chunk))
        });
        let Some((_, chunk)) = next else { return false };
        visit(chunk.run());
        true
    }

    pub fn end_snapshot(&mut self) -> Garbage {
        self.undo.end()
    }

    #[inline]
    fn before_change(&mut self, index: usize) {
        if let Some(undo) = self.undo.running() {
            let chunk = &self.chunks[index];
            undo.before_change(chunk.number, Some(Cow::Borrowed(chunk)));
        }
    }

    #[inline]
    fn note_removed(&mut self, chunk: Chunk) {
        if let Some(undo) = self.undo.running() {
            undo.before_change(chunk.number, Some(Cow::Owned(chunk)));
        }
    }

    /// It is not empty.
    #[inline]
    fn index_at(&self, end: End) -> usize {
        if end == End::Left { 0 } else { self.chunks.len() - 1 }
    }

    /// The chunk of the element at `index`, and its index there.
    #[inline]
    fn locate(&self, index: usize) -> (usize, usize) {
        let (mut chunk, mut start) = if index < self.len / 2 { (0, 0) } else { (self.chunks.len(), self.len) };
        while start > index {
            chunk -= 1;
            start -= self.chunks[chunk].len;
        }
        while start + self.chunks[chunk].len <= index {
            start += self.chunks[chunk].len;
            chunk += 1;
        }
        (chunk, index - start)
    }

    #[inline]
    fn chunk_at(&mut self, end: End) -> Option<&mut Chunk> {
        match end {
            End::Left => self.chunks.front_mut(),
            End::Right => self.chunks.back_mut(),
        }
    }

    /// Its room grows with the deque, so that a short one wastes little.
    #[cold]
    fn add_chunk(&mut self, end: End, needed: usize) -> &mut Chunk {
        self.chunk_at(end).into_iter().for_each(Chunk::tighten);
        let room = (self.size / 8).max(SMALLEST_CHUNK).next_power_of_two().min(self.limit.size);
        let room = if needed > room / 4 { needed * (room / needed).max(1) } else { room };
        let (index, start, number) = match end {
            End::Left => (0, room, Chunk::LEFTMOST),
            End::Right => (self.chunks.len(), 0, Chunk::RIGHTMOST),
        };
        self.chunks.insert(index, Chunk { bytes: vec![0; room].into(), used: start..start, len: 0, number });
        &mut self.chunks[index]
    }

    fn drop_chunk(&mut self, index: usize) {
        let chunk = self.chunks.remove(index).expect("there is such a chunk");
        self.note_removed(chunk);
        if self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to(2 * self.chunks.len());
        }
    }

    fn split_if_over(&mut self, index: usize) {
        let run = self.chunks[index].run();
        if run.len > 1 && !self.limit.allows(run.len, run.bytes.len()) {
            let (left, right) = run.bytes.split_at(run.offset(run.len / 2));
            let number = self.chunks[index].number;
            let right = Chunk::full(run.len.div_ceil(2), right.to_vec(), number);
            self.chunks[index] = Chunk::full(run.len / 2, left.to_vec(), number);
            self.chunks.insert(index + 1, right);
            self.split_if_over(index + 1);
            self.split_if_over(index);
        }
    }
}

#[derive(Default)]
pub struct Runs<'a>(vec_deque::Iter<'a, Chunk>);

impl<'a> Runs<'a> {
    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Run<'a>> {
        self.0.map(Chunk::run)
    }
}
