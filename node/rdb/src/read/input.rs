//! Reads the format's numbers and strings from a source, keeping its position and checksum.
//!
//! A declared length reserves nothing: buffers grow only as the bytes arrive.

use std::io::{BufRead, ErrorKind};

use super::{Extent, lzf};
use crate::format::prefix;
use crate::{Checksum, Fault};

pub(super) struct Input<R> {
    source: R,
    /// How much of the source's buffer has been read. It is consumed and checksummed in one go.
    used: usize,
    consumed: u64,
    checksum: Checksum,
    /// How many bytes the source has, at most.
    pub longest: u64,
}

/// How far a string has been read.
#[derive(Clone, Copy, Default)]
pub(super) struct LongString {
    /// Of the bytes that were read last.
    pub extent: Extent,
    end: u64,
}

impl LongString {
    #[inline]
    pub fn has_more(&self) -> bool {
        self.end < self.extent.whole_len
    }
}

impl<R: BufRead> Input<R> {
    pub fn new(source: R) -> Self {
        Self { source, used: 0, consumed: 0, checksum: Checksum::default(), longest: u64::MAX }
    }

    pub fn offset(&self) -> u64 {
        self.consumed + self.used as u64
    }

    /// Consumes from the source all that has been read, and returns the checksum of it.
    pub fn settle(&mut self) -> Result<u64, Fault> {
        if self.used > 0 {
            self.checksum.update(&self.source.fill_buf()?[..self.used]);
            self.source.consume(self.used);
            self.consumed += self.used as u64;
            self.used = 0;
        }
        Ok(self.checksum.value())
    }

    /// Hands the next `len` bytes to `take`, in one piece or several.
    #[inline]
    fn pieces(&mut self, len: u64, mut take: impl FnMut(&[u8])) -> Result<(), Fault> {
        if self.used > 0
            && let Some(piece) = self.source.fill_buf()?[self.used..].get(..len as usize)
        {
            take(piece);
            self.used += piece.len();
            return Ok(());
        }
        self.pieces_across_buffers(len, &mut take)
    }

    #[cold]
    fn pieces_across_buffers(&mut self, mut len: u64, take: &mut dyn FnMut(&[u8])) -> Result<(), Fault> {
        self.check_fits(len)?;
        while len > 0 {
            let unread = match self.source.fill_buf() {
                Ok([]) => return Err(Fault::Truncated),
                Ok(buffer) => &buffer[self.used..],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error.into()),
            };
            let piece = &unread[..len.min(unread.len() as u64) as usize];
            take(piece);
            self.used += piece.len();
            len -= piece.len() as u64;
            if len > 0 {
                self.settle()?;
            }
        }
        Ok(())
    }

    #[inline]
    fn check_fits(&self, len: u64) -> Result<(), Fault> {
        if len > self.longest.saturating_sub(self.offset()) { Err(Fault::Truncated) } else { Ok(()) }
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (mut array, mut filled) = ([0; N], 0);
        self.pieces(N as u64, |piece| {
            array[filled..][..piece.len()].copy_from_slice(piece);
            filled += piece.len();
        })?;
        Ok(array)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(|[byte]| byte)
    }

    /// Unix milliseconds. Negative ones, which stand for "never" or "none", are `None`.
    #[inline]
    pub fn time(&mut self) -> Result<Option<u64>, Fault> {
        Ok(i64::from_le_bytes(self.array()?).try_into().ok())
    }

    #[inline]
    pub fn number(&mut self) -> Result<u64, Fault> {
        let first = self.byte()?;
        self.number_after(first)
    }

    #[inline]
    fn number_after(&mut self, first: u8) -> Result<u64, Fault> {
        match first {
            0..0x40 => Ok(first.into()),
            0x40..0x80 => Ok(u16::from_be_bytes([first & 0x3F, self.byte()?]).into()),
            prefix::LENGTH_32 => Ok(u32::from_be_bytes(self.array()?).into()),
            prefix::LENGTH_64 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(Fault::Damaged("a length has an unknown form")),
        }
    }

    pub fn skip_numbers(&mut self, count: usize) -> Result<(), Fault> {
        (0..count).try_for_each(|_| self.number().map(drop))
    }

    #[inline]
    pub fn append_raw(&mut self, len: u64, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.pieces(len, |piece| out.extend_from_slice(piece))
    }

    #[inline]
    pub fn append_string(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.begin_string(out, u64::MAX).map(drop)
    }

    /// Appends a string, or only its first `most` bytes if it is stored as it is. Says what is left of it.
    #[inline]
    pub fn begin_string(&mut self, out: &mut Vec<u8>, most: u64) -> Result<LongString, Fault> {
        match self.byte()? {
            prefix::INT_8 => append_decimal(i8::from_le_bytes(self.array()?).into(), out),
            prefix::INT_16 => append_decimal(i16::from_le_bytes(self.array()?).into(), out),
            prefix::INT_32 => append_decimal(i32::from_le_bytes(self.array()?).into(), out),
            prefix::LZF => self.append_compressed(out)?,
            first => {
                let len = self.number_after(first)?;
                if len > most {
                    self.check_fits(len)?;
                }
                self.append_raw(len.min(most), out)?;
                return Ok(LongString { extent: Extent { offset: 0, whole_len: len }, end: len.min(most) });
            }
        }
        Ok(LongString::default())
    }

    /// Appends up to `most` more bytes of it.
    pub fn continue_string(&mut self, string: &mut LongString, out: &mut Vec<u8>, most: u64) -> Result<(), Fault> {
        let len = (string.extent.whole_len - string.end).min(most);
        string.extent.offset = string.end;
        string.end += len;
        self.append_raw(len, out)
    }

    fn append_compressed(&mut self, out: &mut Vec<u8>) -> Result<(), Fault> {
        let compressed_len = self.number()?;
        let len = self.number()?;
        let mut compressed = Vec::new();
        self.append_raw(compressed_len, &mut compressed)?;
        lzf::expand(&compressed, len as usize, out).ok_or(Fault::Damaged("a compressed string does not expand"))
    }

    /// Reads a string in place of what `buffer` holds.
    #[inline]
    pub fn string_into<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
        buffer.clear();
        self.append_string(buffer)?;
        Ok(buffer)
    }

    pub fn string(&mut self) -> Result<Vec<u8>, Fault> {
        let mut string = Vec::new();
        self.append_string(&mut string)?;
        Ok(string)
    }
}

pub(super) fn append_decimal(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}
