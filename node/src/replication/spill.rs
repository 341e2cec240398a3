//! A queue of bytes that overflows into a nameless file.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fs, fs::File};

use crate::log::folder;

const IN_MEMORY: usize = 8 << 20;

pub struct Spill {
    path: PathBuf,
    /// The oldest bytes. It is added to only while there is no file.
    memory: VecDeque<u8>,
    file: Option<File>,
    read: u64,
    written: u64,
}

impl Spill {
    /// A file appears in `folder` only for an instant, and only if it is needed.
    pub fn new(folder: &Path) -> Self {
        let path = folder.join(format!("spill-{:x}", fastrand::u64(..)));
        Self { path, memory: VecDeque::new(), file: None, read: 0, written: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.read == self.written
    }

    /// Keeps all of `bytes`, or none.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_empty() {
            (self.file, self.read, self.written) = (None, 0, 0);
        }
        if self.file.is_none() && self.memory.len() + bytes.len() > IN_MEMORY {
            self.file = Some(folder::create(&self.path)?);
            fs::remove_file(&self.path)?;
        }
        match &self.file {
            Some(file) => file.write_all_at(bytes, self.written).map(|()| self.written += bytes.len() as u64)?,
            None => self.memory.extend(bytes),
        }
        Ok(())
    }
}

impl Read for Spill {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match &self.file {
            Some(file) if self.memory.is_empty() => {
                // A write that failed may have left bytes beyond the end.
                let wanted = out.len().min((self.written - self.read) as usize);
                file.read_at(&mut out[..wanted], self.read).inspect(|&count| self.read += count as u64)
            }
            _ => self.memory.read(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_leave_in_the_order_they_came_and_no_file_stays() {
        let folder = tempfile::tempdir().unwrap();
        let mut spill = Spill::new(folder.path());
        let pieces: Vec<_> = (0..5).map(|byte| vec![byte; IN_MEMORY / 2]).collect();
        let mut read = Vec::new();
        for piece in &pieces {
            spill.push(piece).unwrap();
            spill.by_ref().take(1000).read_to_end(&mut read).unwrap();
        }
        spill.read_to_end(&mut read).unwrap();
        assert!(spill.written > 0 && read == pieces.concat());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
