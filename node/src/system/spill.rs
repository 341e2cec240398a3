//! A queue of bytes that overflows into a nameless file.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::fs::{self, File};
use super::writeback::Writeback;
use super::{platform, space};

const IN_MEMORY: usize = 8 << 20;
/// What has been read is given back to the disk in steps of this size.
const RELEASE_STEP: u64 = 4 << 20;

pub struct Spill {
    folder: PathBuf,
    spare: u64,
    /// The oldest bytes. It is added to only while there is no file.
    memory: VecDeque<u8>,
    file: Option<File>,
    read: u64,
    written: u64,
    writeback: Writeback,
}

impl Spill {
    /// The file is made in `folder` if it is needed, and leaves `spare` bytes of the disk free.
    pub fn new(folder: &Path, spare: u64) -> Self {
        let writeback = Writeback::default();
        Self { folder: folder.into(), spare, memory: VecDeque::new(), file: None, read: 0, written: 0, writeback }
    }

    pub fn is_empty(&self) -> bool {
        self.memory.is_empty() && self.read == self.written
    }

    /// Keeps all of `bytes`, or none.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_empty() {
            (self.file, self.read, self.written) = (None, 0, 0);
            self.writeback = Writeback::default();
        }
        if self.file.is_none() && self.memory.len() + bytes.len() > IN_MEMORY {
            self.file = Some(fs::nameless_file_in(&self.folder)?);
        }
        match &self.file {
            Some(_) if bytes.is_empty() => {}
            Some(file) => {
                space::check(bytes.len() as u64 + self.spare, fs::free_space(file))?;
                file.write_all_at(bytes, self.written)?;
                self.written += bytes.len() as u64;
                self.writeback.start(file, self.written);
            }
            None => self.memory.extend(bytes),
        }
        Ok(())
    }

    /// For a writer that can wait, and may be faster than the disk. After an error, what it holds may be lost.
    pub fn wait_for_disk(&mut self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| self.writeback.keep_pace(file, self.written))
    }
}

impl Read for Spill {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match &self.file {
            Some(file) if self.memory.is_empty() => {
                // A write that failed may have left bytes beyond the end.
                let wanted = out.len().min((self.written - self.read) as usize);
                let count = file.read_at(&mut out[..wanted], self.read)?;
                let released = self.read - self.read % RELEASE_STEP;
                self.read += count as u64;
                if self.read >= released + RELEASE_STEP {
                    platform::punch_hole(file, released, self.read - self.read % RELEASE_STEP - released);
                }
                Ok(count)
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
        let mut spill = Spill::new(folder.path(), 0);
        let pieces: Vec<_> = (0..5).map(|byte| vec![byte; IN_MEMORY / 2]).collect();
        let mut read = Vec::new();
        for piece in &pieces {
            spill.push(piece).unwrap();
            spill.by_ref().take(1000).read_to_end(&mut read).unwrap();
        }
        spill.read_to_end(&mut read).unwrap();
        assert!(spill.written > 0 && read == pieces.concat());
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn it_leaves_the_space_that_it_must_spare_and_keeps_what_it_has() {
        let folder = tempfile::tempdir().unwrap();
        let mut spill = Spill::new(folder.path(), u64::MAX / 2);
        spill.push(&vec![1; IN_MEMORY]).unwrap();
        assert_eq!(spill.push(&[2]).unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert_eq!(io::copy(&mut spill, &mut io::sink()).unwrap(), IN_MEMORY as u64);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn what_was_read_takes_no_space() {
        use std::os::unix::fs::MetadataExt;

        let folder = tempfile::tempdir().unwrap();
        let mut spill = Spill::new(folder.path(), 0);
        spill.push(&vec![1; 4 * RELEASE_STEP as usize]).unwrap();
        io::copy(&mut spill.by_ref().take(3 * RELEASE_STEP + 1), &mut io::sink()).unwrap();
        assert!(spill.file.as_ref().unwrap().metadata().unwrap().blocks() * 512 < 2 * RELEASE_STEP);
        let mut rest = Vec::new();
        spill.read_to_end(&mut rest).unwrap();
        assert!(rest == vec![1; RELEASE_STEP as usize - 1]);
    }
}
