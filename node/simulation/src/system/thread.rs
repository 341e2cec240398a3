//! Threads.

use std::io;
use std::time::Duration;

use super::sync::mpsc;
use crate::kernel::scheduler;
pub use crate::kernel::scheduler::sleep;

pub struct Builder;

impl Builder {
    pub fn new() -> Self {
        Self
    }

    pub fn name(self, _: String) -> Self {
        self
    }

    pub fn spawn<T: 'static>(self, body: impl FnOnce() -> T + 'static) -> io::Result<JoinHandle<T>> {
        let (sender, receiver) = mpsc::channel();
        scheduler::spawn(move || _ = sender.send(body()));
        Ok(JoinHandle(receiver))
    }
}

pub struct JoinHandle<T>(mpsc::Receiver<T>);

impl JoinHandle<()> {
    /// A panic fails the whole run anyway, and a thread that was killed has not failed.
    pub fn join(self) -> std::thread::Result<()> {
        _ = self.0.recv_timeout(Duration::MAX);
        Ok(())
    }
}
