//! The one framing of all links: a tag byte, a little-endian 32-bit length, and a payload of that length.
//!
//! What the tags and payloads mean is up to each kind of link.

use std::io;

pub const HEADER_LEN: usize = 5;

/// The tag of a serialised message, on every kind of link.
pub const MESSAGE: u8 = b'm';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub tag: u8,
    pub payload_len: usize,
}

impl Header {
    pub fn encode(self) -> [u8; HEADER_LEN] {
        let [a, b, c, d] = u32::try_from(self.payload_len).expect("senders bound their payloads").to_le_bytes();
        [self.tag, a, b, c, d]
    }

    /// Fails if the payload is longer than the receiver allows, so that no memory is spent on waiting for it.
    pub fn decode([tag, length @ ..]: [u8; HEADER_LEN], longest_payload: usize) -> io::Result<Self> {
        let payload_len = u32::from_le_bytes(length) as usize;
        if payload_len > longest_payload { Err(unexpected()) } else { Ok(Self { tag, payload_len }) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawFrame<'a> {
    pub tag: u8,
    pub payload: &'a [u8],
}

impl<'a> RawFrame<'a> {
    /// The frame at the start of `bytes`, once it is whole.
    pub fn parse(bytes: &'a [u8], longest_payload: usize) -> io::Result<Option<Self>> {
        let Some((&header, rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let Header { tag, payload_len } = Header::decode(header, longest_payload)?;
        Ok(rest.get(..payload_len).map(|payload| Self { tag, payload }))
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&Header { tag: self.tag, payload_len: self.payload.len() }.encode());
        out.extend_from_slice(self.payload);
    }

    pub fn encoded_len(self) -> usize {
        HEADER_LEN + self.payload.len()
    }
}

/// The error for a frame that is malformed or out of place.
pub fn unexpected() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the peer broke the link's protocol")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_found_only_once_it_is_whole() {
        let frame = RawFrame { tag: b'x', payload: b"abc" };
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        assert_eq!(bytes, b"x\x03\0\0\0abc");
        for end in 0..bytes.len() {
            assert_eq!(RawFrame::parse(&bytes[..end], 3).unwrap(), None);
        }
        assert_eq!(RawFrame::parse(&bytes, 3).unwrap(), Some(frame));
        assert!(RawFrame::parse(&bytes[..HEADER_LEN], 2).is_err());
    }
}
