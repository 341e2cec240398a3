//! The newest stretch of the log in memory, shared by everyone who reads it.

use std::collections::VecDeque;

const SEGMENT_LEN: usize = 256 << 10;

/// Bytes addressed by log offset. Every segment but the last is full.
#[derive(Default)]
pub struct Backlog {
    segments: VecDeque<Vec<u8>>,
    spare: Option<Vec<u8>>,
    start: u64,
    end: u64,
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

    pub fn push(&mut self, mut bytes: &[u8]) {
        self.end += bytes.len() as u64;
        while !bytes.is_empty() {
            match self.segments.back_mut().filter(|last| last.len() < SEGMENT_LEN) {
                Some(last) => {
                    let (fitting, rest) = bytes.split_at(bytes.len().min(SEGMENT_LEN - last.len()));
                    last.extend_from_slice(fitting);
                    bytes = rest;
                }
                None => self.segments.push_back(self.spare.take().unwrap_or_else(|| Vec::with_capacity(SEGMENT_LEN))),
            }
        }
    }

    /// The bytes from `offset` to the end of their segment; none if it lies outside the backlog.
    pub fn piece_at(&self, offset: u64) -> &[u8] {
        let index = offset.checked_sub(self.start).map(|index| index as usize);
        index.and_then(|index| self.segments.get(index / SEGMENT_LEN)?.get(index % SEGMENT_LEN..)).unwrap_or_default()
    }

    /// Frees the segments that lie wholly before `offset`.
    pub fn discard_before(&mut self, offset: u64) {
        while self.start + SEGMENT_LEN as u64 <= offset.min(self.end) {
            self.start += SEGMENT_LEN as u64;
            self.spare = self.segments.pop_front().map(|mut segment| {
                segment.clear();
                segment
            });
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
}
