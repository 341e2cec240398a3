//! Reads [frames](picket_protocol::frame) from a socket, in place.

use std::io;

use picket_protocol::frame::RawFrame;
use tokio::io::{AsyncRead, AsyncReadExt};

const FIRST_BUFFER: usize = 4096;

pub struct RawFrameReader<R> {
    source: R,
    longest_payload: usize,
    buffer: Vec<u8>,
    /// The bytes before this have been handed out.
    taken: usize,
}

impl<R: AsyncRead + Unpin> RawFrameReader<R> {
    pub fn new(source: R, longest_payload: usize) -> Self {
        Self { source, longest_payload, buffer: Vec::with_capacity(FIRST_BUFFER), taken: 0 }
    }

    pub fn source(&self) -> &R {
        &self.source
    }

    /// The next frame among the bytes that were already read.
    pub fn buffered(&mut self) -> io::Result<Option<RawFrame<'_>>> {
        let frame = RawFrame::parse(&self.buffer[self.taken..], self.longest_payload)?;
        self.taken += frame.map_or(0, RawFrame::encoded_len);
        Ok(frame)
    }

    /// Reads more bytes; a closed link is `UnexpectedEof`. Cancelling the wait loses nothing.
    pub async fn fill(&mut self) -> io::Result<()> {
        let was_full = self.buffer.len() == self.buffer.capacity();
        self.buffer.drain(..self.taken);
        self.taken = 0;
        if was_full {
            let grown = (2 * self.buffer.capacity()).min(2 * self.longest_payload);
            self.buffer.reserve_exact(grown.saturating_sub(self.buffer.len()));
        }
        match self.source.read_buf(&mut self.buffer).await? {
            0 => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the link was closed")),
            _ => Ok(()),
        }
    }

    /// Waits for the next frame. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> io::Result<RawFrame<'_>> {
        while RawFrame::parse(&self.buffer[self.taken..], self.longest_payload)?.is_none() {
            self.fill().await?;
        }
        Ok(self.buffered()?.expect("a whole frame is buffered"))
    }
}
