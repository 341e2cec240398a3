//! Reads a `DUMP` payload in pieces, so that it can be freed while its value is built.

use std::io::BufRead;

use super::input::Input;
use super::{Decoder, Extent, readable};
use crate::error::ensure;
use crate::{Checksum, Fault, Value, Version};

/// A version and a checksum.
const SEAL_LEN: usize = 10;

/// What is known of a payload whose version and checksum are right.
#[derive(Clone, Copy)]
pub struct Seal {
    pub(super) version: Version,
    /// Of what comes before the version.
    pub(super) content_len: usize,
}

impl Seal {
    /// The payload is the `parts`, laid end to end.
    pub fn check<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, Fault> {
        let mut checksum = Checksum::default();
        let mut seal = [0; SEAL_LEN];
        let mut len = 0;
        for part in parts {
            checksum.update(part);
            len += part.len();
            let end = &part[part.len().saturating_sub(SEAL_LEN)..];
            seal.copy_within(end.len().., 0);
            seal[SEAL_LEN - end.len()..].copy_from_slice(end);
        }
        let content_len = len.checked_sub(SEAL_LEN).ok_or(Fault::Checksum)?;
        let version = readable(u16::from_le_bytes([seal[0], seal[1]]))?;
        // This CRC comes to zero over any bytes that are followed by their own.
        if checksum.value() == 0 { Ok(Self { version, content_len }) } else { Err(Fault::Checksum) }
    }
}

pub struct PayloadReader<R> {
    input: Input<R>,
    seal: Seal,
    encoding: u8,
    decoder: Decoder,
    is_at_end: bool,
}

impl<R: BufRead> PayloadReader<R> {
    /// `seal` is that of `payload`. The pieces are as [`Reader::in_pieces`](super::Reader::in_pieces) cuts them.
    pub fn new(payload: R, seal: Seal, piece_len: usize) -> Result<Self, Fault> {
        let mut input = Input::new(payload);
        input.longest = seal.content_len as u64;
        let encoding = input.byte()?;
        let mut decoder = Decoder::default();
        decoder.cut_at(piece_len);
        Ok(Self { input, seal, encoding, decoder, is_at_end: false })
    }

    /// `None` at the end, which for an empty collection is at once.
    pub fn next_piece(&mut self) -> Result<Option<(Value<'_>, Extent)>, Fault> {
        while !self.is_at_end {
            self.decoder.read(&mut self.input, self.encoding, self.seal.version)?;
            self.is_at_end = !self.decoder.has_more();
            ensure(!self.is_at_end || self.input.offset() == self.input.longest, "bytes follow the value")?;
            if self.decoder.last_read().is_some() {
                return Ok(self.decoder.last_read().map(|value| (value, self.decoder.extent())));
            }
        }
        Ok(None)
    }
}
