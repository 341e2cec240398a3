//! Writes the log's lines on a thread of its own, so that a hung disk or a full pipe stops no heartbeat.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;
use std::{iter, thread};

/// A line is waited for this long, so that a crash loses none while all is well. It is less than a lease.
const TIMEOUT: Duration = Duration::from_millis(40);

/// Lines past these are dropped, and counted.
const BACKLOG: usize = 4096;

/// The text, and a sender that is dropped once it is written.
type Line = (Vec<u8>, Sender<()>);

pub struct BackgroundWriter {
    lines: SyncSender<Line>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    /// No line is waited for until the backlog is gone.
    is_behind: AtomicBool,
    dropped: AtomicU64,
}

impl BackgroundWriter {
    pub fn new(out: impl Write + Send + 'static) -> Self {
        let (lines, queue) = mpsc::sync_channel(BACKLOG);
        let backlog = Arc::<Backlog>::default();
        let shared = Arc::clone(&backlog);
        let thread = thread::Builder::new().name("log-output".into());
        thread.spawn(move || transcribe(&queue, out, &shared)).expect("a starting process can start a thread");
        Self { lines, backlog }
    }
}

/// Each call takes one whole line.
impl Write for &BackgroundWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Backlog { is_behind, dropped } = &*self.backlog;
        let (written, on_written) = mpsc::channel();
        if self.lines.try_send((line.to_vec(), written)).is_err() {
            dropped.fetch_add(1, SeqCst);
        } else if !is_behind.load(SeqCst) && on_written.recv_timeout(TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            is_behind.store(true, SeqCst);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn transcribe(queue: &Receiver<Line>, mut out: impl Write, backlog: &Backlog) {
    for first in queue {
        for (text, _written) in iter::once(first).chain(queue.try_iter()) {
            // There is nowhere to report a failure.
            _ = out.write_all(&text);
        }
        if let dropped @ 1.. = backlog.dropped.swap(0, SeqCst) {
            tracing::warn!("{dropped} lines of this log were dropped while it could not be written");
        }
        backlog.is_behind.store(false, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_pipe_that_nobody_reads_blocks_no_caller_and_later_gives_whole_lines_in_order() {
        let (mut reader, writer) = io::pipe().unwrap();
        let writer = BackgroundWriter::new(writer);
        (0..4 * BACKLOG).for_each(|number| (&writer).write_all(format!("{number:099}\n").as_bytes()).unwrap());
        drop(writer);

        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        let numbers: Vec<usize> = text.lines().map(|line| line.parse().unwrap()).collect();
        assert!(numbers.is_sorted() && (BACKLOG..4 * BACKLOG).contains(&numbers.len()));
    }
}
