//! Channels between threads: the standard ones, with a receiver that waits in simulated time.

pub use std::sync::mpsc::{RecvTimeoutError, SendError, TryRecvError};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::{Waiters, uptime};

pub struct Sender<T> {
    inner: mpsc::Sender<T>,
    waiters: Arc<Waiters>,
}

/// The node only uses one to wake a thread, so the bound does not matter.
pub type SyncSender<T> = Sender<T>;

pub struct Receiver<T> {
    inner: mpsc::Receiver<T>,
    waiters: Arc<Waiters>,
}

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::channel();
    let waiters = Arc::<Waiters>::default();
    (Sender { inner: sender, waiters: waiters.clone() }, Receiver { inner: receiver, waiters })
}

pub fn sync_channel<T>(_bound: usize) -> (SyncSender<T>, Receiver<T>) {
    channel()
}

impl<T> Sender<T> {
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.waiters.wake_all();
        self.inner.send(value)
    }

    pub fn try_send(&self, value: T) -> Result<(), SendError<T>> {
        self.send(value)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), waiters: self.waiters.clone() }
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.waiters.wake_all();
    }
}

impl<T> Receiver<T> {
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.inner.try_recv()
    }

    pub fn recv_timeout(&self, max_wait: Duration) -> Result<T, RecvTimeoutError> {
        let deadline = uptime().saturating_add(max_wait);
        loop {
            match self.try_recv() {
                Ok(value) => return Ok(value),
                Err(TryRecvError::Disconnected) => return Err(RecvTimeoutError::Disconnected),
                Err(TryRecvError::Empty) if uptime() >= deadline => return Err(RecvTimeoutError::Timeout),
                Err(TryRecvError::Empty) => self.waiters.wait(deadline),
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.recv_timeout(Duration::MAX).ok())
    }
}
