//! A blocking client for commands whose replies are one line, after which raw bytes may follow.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use picket_protocol::resp::encode_command;

use super::ClientError;
use crate::net::Stream;

const BUFFER_SIZE: usize = 256 << 10;
const MAX_LINE: u64 = 4096;

pub struct BlockingClient(BufReader<Socket>);

/// Reports a timeout in words that say so.
struct Socket(Stream<TcpStream>);

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => io::Error::new(ErrorKind::TimedOut, "the server has gone silent"),
            _ => error,
        })
    }
}

impl BlockingClient {
    /// Connecting, and each later wait for the server, may take up to `timeout`.
    pub fn connect(address: (&str, u16), timeout: Duration) -> io::Result<Self> {
        let attempt =
            |earlier: io::Result<_>, address| earlier.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        let socket = address.to_socket_addrs()?.fold(Err(ErrorKind::NotFound.into()), attempt)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self(BufReader::with_capacity(BUFFER_SIZE, Socket(Stream::connected(socket, address.0)?))))
    }

    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<String, ClientError> {
        self.send(words)?;
        self.reply()
    }

    pub fn send(&mut self, words: &[impl AsRef<[u8]>]) -> io::Result<()> {
        let mut request = Vec::new();
        encode_command(&mut request, words);
        self.0.get_mut().0.write_all(&request)
    }

    /// The next line with its type's mark. A server sends empty ones while it prepares a snapshot; they are skipped.
    pub fn reply(&mut self) -> Result<String, ClientError> {
        loop {
            let mut line = Vec::new();
            if self.0.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
                return Err(ClientError::Closed);
            }
            let line = String::from_utf8_lossy(line.trim_ascii());
            match line.strip_prefix('-') {
                Some(text) => return Err(ClientError::Refused(text.into())),
                None if line.is_empty() => {}
                None => return Ok(line.into()),
            }
        }
    }

    /// What the server sends next, as it is.
    pub fn input(&mut self) -> &mut impl BufRead {
        &mut self.0
    }

    /// For another thread to send with, while this one only reads.
    pub fn writer(&self) -> io::Result<Stream<TcpStream>> {
        self.0.get_ref().0.try_clone()
    }

    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref().0.socket()
    }
}
