//! Sends a growing file to the disk in small steps, so that the log's fsync never finds much ahead of it.
//!
//! Left alone, the kernel gathers hundreds of megabytes and then writes them in one burst, even of a temporary file.

use std::io;

use super::fs::File;
use super::platform;

const STEP: u64 = 2 << 20;

/// How far one file has come.
#[derive(Default)]
pub struct Writeback {
    started: u64,
    finished: u64,
}

impl Writeback {
    /// Has the disk start on the whole steps among the `written` bytes.
    pub fn start(&mut self, file: &File, written: u64) {
        let end = written - written % STEP;
        if end > self.started {
            platform::start_writeback(file, self.started, end - self.started);
            self.started = end;
        }
    }

    /// The same, and waits for all steps but the last. That holds the writer to the pace of a disk that is slower.
    ///
    /// After an error the file must be given up, since its next fsync will not report that error again.
    pub fn keep_pace(&mut self, file: &File, written: u64) -> io::Result<()> {
        self.start(file, written);
        let end = self.started.saturating_sub(STEP);
        if end > self.finished {
            platform::finish_writeback(file, self.finished, end - self.finished)?;
            self.finished = end;
        }
        Ok(())
    }
}
