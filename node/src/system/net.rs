//! Links to other processes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

pub use picket_runtime::link::{Channel, dial, dial_with};
pub use picket_runtime::net::Stream;
use rustix::net::RecvFlags;

pub type BlockingStream = Stream<std::net::TcpStream>;

/// For a link that gets a thread of its own.
pub fn into_blocking(stream: Stream) -> io::Result<BlockingStream> {
    let stream = stream.convert(tokio::net::TcpStream::into_std)?;
    stream.socket().set_nonblocking(false)?;
    Ok(stream)
}

/// Whether the kernel holds bytes for a read, or the end of the link.
pub fn is_readable(stream: &Stream) -> bool {
    rustix::net::recv(stream.socket(), &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT).is_ok()
}

/// Shows other threads how much waits in a socket. It keeps the socket open.
pub struct Probe(OwnedFd);

impl Probe {
    pub fn of(stream: &Stream) -> io::Result<Self> {
        stream.socket().as_fd().try_clone_to_owned().map(Self)
    }

    pub fn unread_len(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.0).unwrap_or(0)
    }
}
