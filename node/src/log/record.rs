//! The log's records, which look the same on disk, on a replica's link and in a slot move.
//!
//! A record is a 24-byte header and a body. The header has a checksum of its own, so a damaged length is never
//! mistaken for a record that was cut short.

use std::io::{self, Read};

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi as checksum};
use picket_engine::journal::SHARED_FROM;

pub const HEADER_LEN: usize = 24;

/// How much an [`Assembler`] reads at once, and about the most that it hands out as one [`Run`].
const STRIDE: usize = 256 << 10;

/// What a record's body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What one batch changed, as RESP commands.
    Journal = 1,
    /// A node began to lead; see [`Era`](super::Era).
    EraStart = 2,
    /// Keys that arrived from another shard, as RDB entries.
    Entries = 3,
    /// A primary's [`Assignment`](picket_protocol::topology::Assignment), as JSON.
    Assignment = 4,
}

impl Kind {
    fn from_byte(byte: u8) -> Option<Self> {
        [Self::Journal, Self::EraStart, Self::Entries, Self::Assignment].into_iter().find(|&kind| kind as u8 == byte)
    }
}

/// One step of the log. It takes effect entirely or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub kind: Kind,
    /// The primary's clock when it happened, in Unix milliseconds. Replay runs at this time.
    pub time_ms: u64,
    pub body: &'a [u8],
}

impl Record<'_> {
    pub fn encoded_len(&self) -> usize {
        HEADER_LEN + self.body.len()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.encoded_len());
        out.extend_from_slice(&self.header());
        out.extend_from_slice(self.body);
    }

    pub(super) fn header(&self) -> [u8; HEADER_LEN] {
        header(self.kind, self.time_ms, self.body.len(), checksum(self.body))
    }
}

/// The header of a record whose body lies in pieces.
pub(super) fn header_of_pieces(kind: Kind, time_ms: u64, body: &[Bytes]) -> [u8; HEADER_LEN] {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    body.iter().for_each(|piece| digest.update(piece));
    header(kind, time_ms, body.iter().map(Bytes::len).sum(), digest.finalize() as u32)
}

fn header(kind: Kind, time_ms: u64, body_len: usize, body_checksum: u32) -> [u8; HEADER_LEN] {
    let mut header = [0; HEADER_LEN];
    header[4..8].copy_from_slice(&body_checksum.to_le_bytes());
    header[8..16].copy_from_slice(&((body_len as u64) << 8 | kind as u64).to_le_bytes());
    header[16..].copy_from_slice(&time_ms.to_le_bytes());
    let own_checksum = checksum(&header[4..]);
    header[..4].copy_from_slice(&own_checksum.to_le_bytes());
    header
}

/// Bytes that are not a record.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a log record fails its checksum")]
pub struct Corrupt;

impl From<Corrupt> for io::Error {
    fn from(corrupt: Corrupt) -> Self {
        Self::new(io::ErrorKind::InvalidData, corrupt)
    }
}

struct Header<'a>(&'a [u8; HEADER_LEN]);

impl Header<'_> {
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("fields lie within the header")
    }

    fn kind(&self) -> Option<Kind> {
        Kind::from_byte(self.0[8])
    }

    fn body_len(&self) -> usize {
        (u64::from_le_bytes(self.field(8)) >> 8) as usize
    }

    fn is_intact(&self) -> bool {
        self.kind().is_some() && checksum(&self.0[4..]) == u32::from_le_bytes(self.field(0))
    }
}

/// The length of the record that opens `bytes`, if its header is there and intact.
pub fn declared_len(bytes: &[u8]) -> Option<usize> {
    let header = Header(bytes.first_chunk()?);
    header.is_intact().then(|| HEADER_LEN + header.body_len())
}

/// The length of the record that opens `bytes`, or `None` while some of it is missing.
fn verify(bytes: &[u8]) -> Result<Option<usize>, Corrupt> {
    let Some((header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
    let header = Header(header);
    if !header.is_intact() {
        return Err(Corrupt);
    }
    match rest.get(..header.body_len()) {
        Some(body) if checksum(body) == u32::from_le_bytes(header.field(4)) => Ok(Some(HEADER_LEN + body.len())),
        Some(_) => Err(Corrupt),
        None => Ok(None),
    }
}

/// Whole, verified records that lie back to back. Iterating consumes them from the front.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    bytes: &'a [u8],
    /// The buffer that they lie in, if they are one large record.
    pub(super) buffer: Option<&'a Bytes>,
}

impl<'a> Run<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

impl<'a> Iterator for Run<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let (header, rest) = self.bytes.split_first_chunk()?;
        let header = Header(header);
        let (body, rest) = rest.split_at(header.body_len());
        self.bytes = rest;
        Some(Record { kind: header.kind()?, time_ms: u64::from_le_bytes(header.field(16)), body })
    }
}

/// Follows a stream of records to tell where the last whole one ends, without keeping or checking them.
pub struct Boundary {
    offset: u64,
    header: [u8; HEADER_LEN],
    /// How much of the next record has passed.
    seen: usize,
}

impl Boundary {
    pub fn at(offset: u64) -> Self {
        Self { offset, header: [0; HEADER_LEN], seen: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn advance(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if let Some(missing) = self.header.get_mut(self.seen..) {
                let known = missing.len().min(bytes.len());
                missing[..known].copy_from_slice(&bytes[..known]);
            }
            // While the header is incomplete this is wrong, but still more than there is.
            let length = HEADER_LEN + Header(&self.header).body_len();
            let step = bytes.len().min(length - self.seen);
            (self.seen, bytes) = (self.seen + step, &bytes[step..]);
            if self.seen == length {
                (self.offset, self.seen) = (self.offset + length as u64, 0);
            }
        }
    }
}

/// Puts records back together from bytes that arrive in arbitrary pieces.
#[derive(Default)]
pub struct Assembler {
    buffer: Vec<u8>,
    taken: usize,
    /// The former buffer, while the large record in it is handed out.
    large: Option<Bytes>,
}

impl Assembler {
    pub fn push(&mut self, bytes: &[u8]) {
        self.make_room(bytes.len());
        self.buffer.extend_from_slice(bytes);
    }

    /// Reads some more, and returns whether there was any.
    pub fn fill_from(&mut self, source: impl Read) -> io::Result<bool> {
        self.make_room(STRIDE);
        Ok(source.take(STRIDE as u64).read_to_end(&mut self.buffer)? > 0)
    }

    /// The next whole records, or `None` until more bytes come. The records before a corrupt one are handed out first.
    pub fn next_run(&mut self) -> Result<Option<Run<'_>>, Corrupt> {
        self.large = None;
        let start = self.taken;
        while self.taken - start < STRIDE {
            match verify(&self.buffer[self.taken..]) {
                Ok(Some(length)) if length >= SHARED_FROM && self.taken == start => {
                    return Ok(Some(self.detach(length)));
                }
                Ok(Some(length)) if length >= SHARED_FROM => break,
                Ok(Some(length)) => self.taken += length,
                Err(corrupt) if self.taken == start => return Err(corrupt),
                Ok(None) | Err(_) => break,
            }
        }
        Ok((self.taken > start).then(|| Run { bytes: &self.buffer[start..self.taken], buffer: None }))
    }

    /// Whether every byte has been handed out.
    pub fn is_empty(&self) -> bool {
        self.taken == self.buffer.len()
    }

    /// Hands out the next record with the whole buffer, which the log can then share. It is freed with its last use.
    fn detach(&mut self, length: usize) -> Run<'_> {
        let start = std::mem::take(&mut self.taken);
        let rest = self.buffer.split_off(start + length);
        let buffer = self.large.insert(std::mem::replace(&mut self.buffer, rest).into());
        Run { bytes: &buffer[start..], buffer: Some(buffer) }
    }

    fn make_room(&mut self, more: usize) {
        if self.taken > 0 {
            self.buffer.drain(..self.taken);
            self.taken = 0;
            self.buffer.shrink_to(self.buffer.len().max(4 * STRIDE));
        }
        let len = self.buffer.len();
        if len + more > self.buffer.capacity() {
            // It doubles, but not far past the end of a large record.
            let missing = declared_len(&self.buffer).and_then(|whole| whole.checked_sub(len));
            self.buffer.reserve_exact(more + missing.map_or(len, |missing| missing.min(len)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encode(bodies: &[Vec<u8>]) -> Vec<u8> {
        let mut bytes = Vec::new();
        bodies.iter().for_each(|body| Record { kind: Kind::Journal, time_ms: 7, body }.encode(&mut bytes));
        bytes
    }

    /// The bodies that come out of `bytes` when fed in pieces, and whether corruption ended them.
    fn assemble(bytes: &[u8], piece: usize) -> (Vec<Vec<u8>>, bool) {
        let (mut assembler, mut bodies) = (Assembler::default(), Vec::new());
        for piece in bytes.chunks(piece) {
            assembler.push(piece);
            loop {
                match assembler.next_run() {
                    Ok(Some(run)) => bodies.extend(run.map(|record| record.body.to_vec())),
                    Ok(None) => break,
                    Err(Corrupt) => return (bodies, true),
                }
            }
        }
        (bodies, false)
    }

    #[test]
    fn large_records_keep_their_place_among_small_ones() {
        let bodies = [vec![1; 9], vec![2; SHARED_FROM], vec![3; 2 * SHARED_FROM], vec![4; 9], vec![5; SHARED_FROM]];
        for piece in [100_000, usize::MAX] {
            assert!(assemble(&encode(&bodies), piece) == (bodies.to_vec(), false));
        }
    }

    #[test]
    fn a_body_in_pieces_has_the_same_header() {
        let whole = Record { kind: Kind::Journal, time_ms: 7, body: b"abcde" };
        assert_eq!(header_of_pieces(Kind::Journal, 7, &["ab".into(), "cde".into()]), whole.header());
    }

    fn bodies() -> impl Strategy<Value = Vec<Vec<u8>>> {
        prop::collection::vec(prop::collection::vec(any::<u8>(), 0..60), 1..8)
    }

    proptest! {
        #[test]
        fn records_survive_any_fragmentation(bodies in bodies(), piece in 1..100usize) {
            prop_assert_eq!(assemble(&encode(&bodies), piece), (bodies, false));
        }

        #[test]
        fn the_boundary_is_the_end_of_the_last_whole_record(bodies in bodies(), piece in 1..100usize) {
            let (bytes, mut boundary, mut passed) = (encode(&bodies), Boundary::at(0), 0);
            for piece in bytes.chunks(piece) {
                boundary.advance(piece);
                passed += piece.len();
                prop_assert_eq!(boundary.offset(), encode(&assemble(&bytes[..passed], passed).0).len() as u64);
            }
        }

        #[test]
        fn a_flipped_bit_is_noticed_after_the_records_before_it(bodies in bodies(), bit: prop::sample::Index) {
            let mut bytes = encode(&bodies);
            let bit = bit.index(bytes.len() * 8);
            bytes[bit / 8] ^= 1 << (bit % 8);
            let before = assemble(&bytes[..bit / 8], usize::MAX).0;
            prop_assert_eq!(assemble(&bytes, usize::MAX), (before, true));
        }
    }
}
