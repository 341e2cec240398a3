//! The clients' sockets, so that they can be shut down when the workers that own them are stuck.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::Shutdown;

#[derive(Default)]
pub struct Sockets(Arc<Mutex<HashSet<RawFd>>>);

/// It must be dropped before its socket is closed.
pub struct Registration {
    sockets: Arc<Mutex<HashSet<RawFd>>>,
    descriptor: RawFd,
}

impl Sockets {
    pub fn register(&self, socket: impl AsFd) -> Registration {
        let descriptor = socket.as_fd().as_raw_fd();
        self.0.lock().insert(descriptor);
        Registration { sockets: self.0.clone(), descriptor }
    }

    #[allow(unsafe_code)]
    pub fn shut_down_all(&self) {
        for &descriptor in self.0.lock().iter() {
            // SAFETY: a socket is open while it is registered, and the lock keeps it registered.
            let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
            // It fails only if the client has gone already.
            _ = rustix::net::shutdown(socket, Shutdown::Both);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.sockets.lock().remove(&self.descriptor);
    }
}
