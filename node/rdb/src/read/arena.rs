//! The reused buffer that holds the elements of the value being read.

use std::io::BufRead;

use super::input::{Input, append_decimal};
use super::packed::Item;
use crate::{Elements, Fault};

#[derive(Default)]
pub(super) struct Arena {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Arena {
    pub fn clear(&mut self) {
        recycle(&mut self.bytes);
        recycle(&mut self.ends);
    }

    #[inline]
    pub fn read(&mut self, input: &mut Input<impl BufRead>) -> Result<(), Fault> {
        input.append_string(&mut self.bytes)?;
        self.ends.push(self.bytes.len());
        Ok(())
    }

    pub fn push(&mut self, item: Item<'_>) {
        match item {
            Item::Bytes(bytes) => self.bytes.extend_from_slice(bytes),
            Item::Integer(value) => append_decimal(value, &mut self.bytes),
        }
        self.ends.push(self.bytes.len());
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// With what it takes to tell the elements apart.
    #[inline]
    pub fn memory(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }

    pub fn elements(&self) -> Elements<'_> {
        Elements { bytes: &self.bytes, start: 0, ends: &self.ends }
    }
}

/// Empties a buffer. One that a huge value stretched is given back.
#[inline]
pub(super) fn recycle<T>(buffer: &mut Vec<T>) {
    const KEPT_ITEMS: usize = 1 << 20;
    buffer.clear();
    if buffer.capacity() > KEPT_ITEMS {
        *buffer = Vec::new();
    }
}
