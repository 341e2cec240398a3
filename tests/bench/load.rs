//! A closed loop of pipelined requests on one thread: each connection sends its next pipeline once the last is answered.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use picket_protocol::resp::parse_integer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::template::Template;

pub struct Load {
    pub connections: usize,
    pub depth: usize,
    /// It ends after this many requests or this long, whichever comes first.
    pub requests: usize,
    pub time: Duration,
    /// Clients that listen to `news` and throw it away.
    pub subscribers: usize,
}

impl Load {
    /// Requests a second.
    pub async fn run(&self, address: SocketAddr, template: Template) -> io::Result<f64> {
        let mut sockets = Vec::new();
        for _ in 0..self.connections + self.subscribers {
            sockets.push(TcpStream::connect(address).await?);
        }
        let listeners: Vec<_> = sockets.drain(self.connections..).map(|socket| tokio::spawn(listen(socket))).collect();
        let (template, unsent, start) = (RefCell::new(template), Cell::new(self.requests), Instant::now());
        try_join_all(sockets.into_iter().map(|socket| self.drive(socket, &template, &unsent, start))).await?;
        listeners.iter().for_each(|listener| listener.abort());
        Ok((self.requests - unsent.get()) as f64 / start.elapsed().as_secs_f64())
    }

    async fn drive(
        &self,
        mut socket: TcpStream,
        template: &RefCell<Template>,
        unsent: &Cell<usize>,
        start: Instant,
    ) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut buffer = Vec::new();
        while unsent.get() > 0 && start.elapsed() < self.time {
            let count = self.depth.min(unsent.get());
            unsent.set(unsent.get() - count);
            buffer.clear();
            (0..count).for_each(|_| template.borrow_mut().append_to(&mut buffer));
            socket.write_all(&buffer).await?;

            let mut replies = Skipper { awaited: count * template.borrow().commands, at: 0 };
            buffer.clear();
            while !replies.skip(&buffer)? {
                buffer.reserve(16 * 1024);
                if socket.read_buf(&mut buffer).await? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
        }
        Ok(())
    }
}

async fn listen(mut socket: TcpStream) -> io::Result<u64> {
    socket.write_all(b"SUBSCRIBE news\r\n").await?;
    tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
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
