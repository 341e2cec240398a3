//! Walks the blobs in which Redis packs small collections.

use crate::Fault;
use crate::format::listpack_trailer_len;

const END: u8 = 0xFF;

#[derive(Clone, Copy)]
pub(super) enum Item<'a> {
    Bytes(&'a [u8]),
    Integer(i64),
}

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Listpack,
    /// What came before the listpack, up to Redis 6.
    Ziplist,
    Intset,
    /// What came before the ziplist, for hashes.
    Zipmap,
}

/// The items of a blob.
pub(super) struct Packed<'a> {
    packing: Packing,
    rest: &'a [u8],
    /// How many items the header promises, where it can count that high.
    declared: Option<usize>,
    taken: usize,
    integer_width: usize,
}

impl<'a> Packed<'a> {
    pub fn open(packing: Packing, blob: &'a [u8]) -> Result<Self, Fault> {
        let mut packed = Self { packing, rest: blob, declared: None, taken: 0, integer_width: 0 };
        packed.read_header().ok_or_else(|| packed.damage())?;
        Ok(packed)
    }

    pub fn next(&mut self) -> Result<Option<Item<'a>>, Fault> {
        if self.rest.is_empty() {
            return if self.declared.is_none_or(|count| count == self.taken) { Ok(None) } else { Err(self.damage()) };
        }
        let item = match self.packing {
            Packing::Listpack => self.listpack_item(),
            Packing::Ziplist => self.ziplist_item(),
            Packing::Intset => self.signed(self.integer_width),
            Packing::Zipmap => self.zipmap_item(),
        };
        self.taken += 1;
        item.map(Some).ok_or_else(|| self.damage())
    }

    /// The next item, which must be there.
    pub fn item(&mut self) -> Result<Item<'a>, Fault> {
        self.next()?.ok_or_else(|| self.damage())
    }

    pub fn integer(&mut self) -> Result<i64, Fault> {
        match self.item()? {
            Item::Integer(value) => Ok(value),
            Item::Bytes(_) => Err(self.damage()),
        }
    }

    fn damage(&self) -> Fault {
        Fault::Damaged(match self.packing {
            Packing::Listpack => "a listpack is malformed",
            Packing::Ziplist => "a ziplist is malformed",
            Packing::Intset => "an intset is malformed",
            Packing::Zipmap => "a zipmap is malformed",
        })
    }

    fn read_header(&mut self) -> Option<()> {
        let blob_len = self.rest.len();
        match self.packing {
            Packing::Listpack | Packing::Ziplist => {
                (self.unsigned(4)? == blob_len).then_some(())?;
                if let Packing::Ziplist = self.packing {
                    self.take(4)?;
                }
                self.declared = Some(self.unsigned(2)?).filter(|&count| count < 0xFFFF);
            }
            Packing::Intset => {
                self.integer_width = self.unsigned(4).filter(|width| matches!(width, 2 | 4 | 8))?;
                self.declared = Some(self.unsigned(4)?);
                return Some(());
            }
            Packing::Zipmap => self.declared = Some(2 * self.unsigned(1)?).filter(|&count| count < 2 * 254),
        }
        (*self.rest.split_off_last()? == END).then_some(())
    }

    fn listpack_item(&mut self) -> Option<Item<'a>> {
        let before = self.rest.len();
        let first = self.unsigned(1)?;
        let item = match first {
            0..0x80 => Item::Integer(first as i64),
            0x80..0xC0 => self.bytes(first & 0x3F)?,
            0xC0..0xE0 => Item::Integer((((first & 0x1F) << 8 | self.unsigned(1)?) as i64) << 51 >> 51),
            0xE0..0xF0 => self.unsigned(1).and_then(|low| self.bytes((first & 0x0F) << 8 | low))?,
            0xF0 => self.unsigned(4).and_then(|len| self.bytes(len))?,
            0xF1..=0xF3 => self.signed(first - 0xF1 + 2)?,
            0xF4 => self.signed(8)?,
            _ => return None,
        };
        let len = before - self.rest.len();
        // Older servers gave a length of all ones a needless leading zero.
        if len > 127 && self.rest.first() == Some(&0) {
            self.take(1)?;
        }
        let trailer = self.take(listpack_trailer_len(len))?;
        (trailer.iter().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F)) == len).then_some(item)
    }

    fn ziplist_item(&mut self) -> Option<Item<'a>> {
        let _previous_len = self.short_or_long_len()?;
        let first = self.unsigned(1)?;
        match first {
            0..0x40 => self.bytes(first),
            0x40..0x80 => self.unsigned(1).and_then(|low| self.bytes((first & 0x3F) << 8 | low)),
            0x80 => self.unsigned(4).and_then(|len| self.bytes((len as u32).swap_bytes() as usize)),
            0xC0 => self.signed(2),
            0xD0 => self.signed(4),
            0xE0 => self.signed(8),
            0xF0 => self.signed(3),
            0xF1..=0xFD => Some(Item::Integer(first as i64 - 0xF1)),
            0xFE => self.signed(1),
            _ => None,
        }
    }

    fn zipmap_item(&mut self) -> Option<Item<'a>> {
        let len = self.short_or_long_len()?;
        let is_value = self.taken % 2 == 1;
        let padding = if is_value { self.unsigned(1)? } else { 0 };
        let item = self.bytes(len)?;
        self.take(padding)?;
        Some(item)
    }

    fn short_or_long_len(&mut self) -> Option<usize> {
        match self.unsigned(1)? {
            254 => self.unsigned(4),
            255 => None,
            short => Some(short),
        }
    }

    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..len)
    }

    fn bytes(&mut self, len: usize) -> Option<Item<'a>> {
        self.take(len).map(Item::Bytes)
    }

    fn unsigned(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    fn signed(&mut self, width: usize) -> Option<Item<'a>> {
        let unused_bits = 64 - 8 * width;
        Some(Item::Integer((self.unsigned(width)? as i64) << unused_bits >> unused_bits))
    }
}
