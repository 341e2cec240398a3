//! The newest stretch of the log in memory, shared by everyone who reads it.

use std::collections::VecDeque;

use bytes::Bytes;

const SEGMENT_LEN: usize = 256 << 10;

/// Bytes addressed by log offset. Every segment but the last is full.
#[derive(Default)]
pub struct Backlog {
    segments: VecDeque<Segment>,
    spare: Option<Vec<u8>>,
    start: u64,
    end: u64,
}

enum Segment {
    Own(Vec<u8>),
    /// A part of a large record. It keeps all of that in memory, from the offset `keeps_from` on.
    Shared {
        bytes: Bytes,
        keeps_from: u64,
    },
}

impl Segment {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Shared { bytes, .. } => bytes,
        }
    }
}

impl Backlog {
    pub fn starting_at(offset: u64) -> Self {
        Self { start: offset, end: offset, ..Self::default() }
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    pub fn memory(&self) -> usize {
        match self.segments.front() {
            Some(Segment::Shared { keeps_from, .. }) => (self.end - keeps_from) as usize,
            _ => (self.end - self.start) as usize,
        }
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        self.end += bytes.len() as u64;
        while !bytes.is_empty() {
            match self.segments.back_mut() {
                Some(Segment::Own(last)) if last.len() < SEGMENT_LEN => {
                    let (fitting, rest) = bytes.split_at(bytes.len().min(SEGMENT_LEN - last.len()));
                    last.extend_from_slice(fitting);
                    bytes = rest;
                }
                _ => {
                    let empty = self.spare.take().unwrap_or_else(|| Vec::with_capacity(SEGMENT_LEN));
                    self.segments.push_back(Segment::Own(empty));
                }
            }
        }
    }

    /// Adds as much of `bytes` as ends with a segment, with hardly any copying, and returns how much that is.
    pub fn push_shared(&mut self, bytes: &Bytes) -> usize {
        let keeps_from = self.end;
        let held = (self.end - self.start) as usize;
        let mut taken = bytes.len().min(held.next_multiple_of(SEGMENT_LEN) - held);
        self.push(&bytes[..taken]);
        while bytes.len() - taken >= SEGMENT_LEN {
            self.segments.push_back(Segment::Shared { bytes: bytes.slice(taken..taken + SEGMENT_LEN), keeps_from });
            self.end += SEGMENT_LEN as u64;
            taken += SEGMENT_LEN;
        }
        taken
    }

    /// The bytes from `offset` to the end of their segment; none if it lies outside the backlog.
    pub fn piece_at(&self, offset: u64) -> &[u8] {
        let index = offset.checked_sub(self.start).map(|index| index as usize);
        index
            .and_then(|index| self.segments.get(index / SEGMENT_LEN)?.bytes().get(index % SEGMENT_LEN..))
            .unwrap_or_default()
    }

    /// Frees the segments that lie wholly before `offset`.
    pub fn discard_before(&mut self, offset: u64) {
        while self.start + SEGMENT_LEN as u64 <= offset.min(self.end) {
            self.start += SEGMENT_LEN as u64;
            if let Some(Segment::Own(mut segment)) = self.segments.pop_front() {
                segment.clear();
                self.spare = Some(segment);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_keep_their_offsets_across_segments_and_discards() {
        let bytes: Vec<u8> = (0..SEGMENT_LEN * 7 / 2).map(|index| (index % 251) as u8).collect();
        let mut backlog = Backlog::starting_at(1000);
        let kept = SEGMENT_LEN + 5;
        for piece in bytes.chunks(100_000) {
            backlog.push(piece);
            backlog.discard_before(1000 + kept as u64);
        }
        assert_eq!(backlog.start(), 1000 + SEGMENT_LEN as u64);
        assert_eq!(backlog.piece_at(1000), b"");

        let mut read = Vec::new();
        while let piece @ [_, ..] = backlog.piece_at(1000 + (kept + read.len()) as u64) {
            read.extend_from_slice(piece);
        }
        assert!(read == bytes[kept..]);
    }

    #[test]
    fn a_shared_record_is_held_until_its_last_segment_goes() {
        let record: Bytes = (0..SEGMENT_LEN * 7 / 2).map(|index| (index % 251) as u8).collect();
        let mut backlog = Backlog::starting_at(0);
        backlog.push(b"before");
        let taken = backlog.push_shared(&record);
        backlog.push(&record[taken..]);
        let read: Vec<_> = (0..4).map(|segment| backlog.piece_at((segment * SEGMENT_LEN) as u64)).collect();
        assert!(read.concat() == [b"before", &record[..]].concat());

        backlog.discard_before(2 * SEGMENT_LEN as u64);
        assert_eq!((backlog.memory(), record.is_unique()), (record.len(), false));
        backlog.discard_before(3 * SEGMENT_LEN as u64);
        assert_eq!((backlog.memory(), record.is_unique()), (SEGMENT_LEN / 2 + 6, true));
    }
}
