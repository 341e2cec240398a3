//! Writes a whole file whose header names the oldest version that holds what came after it.

use std::io::{self, Seek, Write};

use super::{HEADER_LEN, header};
use crate::format::opcode;
use crate::{Checksum, Version};

/// Takes the records of a file as [`Write`]. The sink must start out empty.
pub struct FileWriter<W> {
    sink: W,
    checksum: Checksum,
    len: u64,
}

impl<W: Write + Seek> FileWriter<W> {
    pub fn new(mut sink: W) -> io::Result<Self> {
        sink.write_all(&[0; HEADER_LEN])?;
        Ok(Self { sink, checksum: Checksum::default(), len: 0 })
    }

    /// Ends the file, and goes back to fill in its header.
    pub fn finish(mut self, version: Version) -> io::Result<W> {
        self.write_all(&[opcode::END])?;
        let mut head = Vec::new();
        header(&mut head, version);
        let checksum = Checksum::join(Checksum::of(&head), self.checksum.value(), self.len);
        self.sink.write_all(&checksum.to_le_bytes())?;
        self.sink.rewind()?;
        self.sink.write_all(&head)?;
        Ok(self.sink)
    }
}

impl<W: Write> Write for FileWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.sink.write(bytes)?;
        self.checksum.update(&bytes[..written]);
        self.len += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sink.flush()
    }
}
