//! Tells whether a client has hung up, to those who act for it while nobody reads its socket.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

#[cfg(target_os = "linux")]
const HANG_UP: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const HANG_UP: PollFlags = PollFlags::HUP;

/// It must be [ended](Self::end) before its socket is closed.
#[derive(Clone)]
pub struct Presence(Arc<Mutex<Option<RawFd>>>);

impl Presence {
    pub fn of(socket: impl AsFd) -> Self {
        Self(Arc::new(Mutex::new(Some(socket.as_fd().as_raw_fd()))))
    }

    pub fn end(&self) {
        *self.0.lock() = None;
    }

    /// It asks the kernel, which knows even while requests lie unread before the end of the stream.
    #[allow(unsafe_code)]
    pub fn has_hung_up(&self) -> bool {
        self.0.lock().is_none_or(|descriptor| {
            // SAFETY: the socket is open until `end`, which waits for the lock.
            let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
            poll(&mut [PollFd::new(&socket, HANG_UP)], Some(&Timespec::default())) == Ok(1)
        })
    }
}
