//! A client that sends a pipeline and waits for its replies, as cheaply as it can.

use std::io;

use picket_protocol::resp::parse_integer;
use picket_runtime::net::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::subject::Subject;

pub struct Connection {
    socket: Stream,
    buffer: Vec<u8>,
}

impl Connection {
    pub async fn open(subject: &Subject) -> io::Result<Self> {
        Ok(Self { socket: subject.connect().await?, buffer: Vec::new() })
    }

    /// `write` adds commands to a buffer, and says how many.
    pub async fn exchange(&mut self, write: impl FnOnce(&mut Vec<u8>) -> usize) -> io::Result<()> {
        let Self { socket, buffer } = self;
        buffer.clear();
        let mut replies = Skipper { awaited: write(buffer), at: 0 };
        socket.write_all(buffer).await?;

        buffer.clear();
        while !replies.skip(buffer)? {
            buffer.reserve(16 * 1024);
            if socket.read_buf(buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Subscribes to `news`, and throws it away.
    pub async fn listen(mut self) -> io::Result<u64> {
        self.socket.write_all(b"SUBSCRIBE news\r\n").await?;
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await
    }
}

/// Counts RESP2 values off without building them.
struct Skipper {
    awaited: usize,
    at: usize,
}

impl Skipper {
    /// Says whether all have arrived. An error reply spoils the measurement.
    fn skip(&mut self, input: &[u8]) -> io::Result<bool> {
        while self.awaited > 0 {
            let rest = input.get(self.at..).unwrap_or_default();
            let Some(end) = rest.iter().position(|&byte| byte == b'\n') else { return Ok(false) };
            let size = || parse_integer(&rest[1..end - 1]).and_then(|size| usize::try_from(size).ok());
            match rest[0] {
                b'$' => self.at += size().map_or(0, |size| size + 2),
                b'*' => self.awaited += size().unwrap_or(0),
                b'-' => return Err(io::Error::other(rest[..end].escape_ascii().to_string())),
                _ => {}
            }
            (self.at, self.awaited) = (self.at + end + 1, self.awaited - 1);
        }
        Ok(self.at <= input.len())
    }
}
