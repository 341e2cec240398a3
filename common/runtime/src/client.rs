//! A minimal RESP client, for the programs' own use.

mod blocking;
mod error_code;

use std::io;

use picket_protocol::resp::{MalformedReply, Value, encode_command};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use self::blocking::BlockingClient;
pub use self::error_code::ErrorCode;
use crate::net::Stream;

const READ_SIZE: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error(transparent)]
    Malformed(#[from] MalformedReply),
    /// An error reply, with its code.
    #[error("{}", .0.replace(char::is_control, " "))]
    Refused(String),
}

pub struct Client {
    socket: Stream,
    output: Vec<u8>,
    input: Vec<u8>,
    /// How much of `input` has been given out as replies.
    taken: usize,
}

impl Client {
    pub async fn connect(address: (&str, u16)) -> io::Result<Self> {
        let socket = Stream::connect(address).await?;
        Ok(Self { socket, output: Vec::new(), input: Vec::new(), taken: 0 })
    }

    pub fn socket(&self) -> &Stream {
        &self.socket
    }

    /// For a caller that goes on by itself: the socket, and what has been read from it past the last reply.
    pub fn into_parts(mut self) -> (Stream, Vec<u8>) {
        (self.socket, self.input.split_off(self.taken))
    }

    /// One request and its reply. An error reply becomes [`ClientError::Refused`].
    pub async fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Value, ClientError> {
        self.queue(words);
        match self.reply().await? {
            Value::Error(text) => Err(ClientError::Refused(text)),
            value => Ok(value),
        }
    }

    /// Adds a request to a pipeline, which the next [`reply`](Self::reply) sends.
    pub fn queue(&mut self, words: &[impl AsRef<[u8]>]) {
        encode_command(&mut self.output, words);
    }

    /// The next reply, which may be a [`Value::Error`].
    pub async fn reply(&mut self) -> Result<Value, ClientError> {
        self.socket.write_all(&self.output).await?;
        self.output.clear();
        loop {
            if let Some((value, length)) = Value::parse(&self.input[self.taken..])? {
                self.taken += length;
                return Ok(value);
            }
            self.input.drain(..std::mem::take(&mut self.taken));
            self.input.reserve(READ_SIZE);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(ClientError::Closed);
            }
        }
    }
}
