//! A socket, or half of one, with its TLS session if the process uses TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::{ClientConnection, ServerConnection};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, WriteHalf};
use tokio::runtime::Handle;

use super::certificates;
use super::session::Session;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HANDSHAKE_RECORD: u8 = 22;

#[derive(Debug)]
pub struct Stream<S = TcpStream> {
    socket: S,
    session: Option<Arc<Mutex<Session>>>,
}

impl<S> Stream<S> {
    pub fn plain(socket: S) -> Self {
        Self { socket, session: None }
    }

    /// For its options, its addresses and its readiness; never for bytes.
    pub fn socket(&self) -> &S {
        &self.socket
    }

    /// The same connection over another form of its socket, as for blocking use.
    pub fn convert<T>(self, convert: impl FnOnce(S) -> io::Result<T>) -> io::Result<Stream<T>> {
        Ok(Stream { socket: convert(self.socket)?, session: self.session })
    }

    fn dialling(socket: S, host: &str) -> io::Result<Self> {
        let session = certificates::current().client.map(|config| {
            let name = host.to_owned().try_into().map_err(io::Error::other)?;
            ClientConnection::new(config, name).map(Session::new).map_err(io::Error::other)
        });
        Ok(Self { socket, session: session.transpose()?.map(|session| Arc::new(Mutex::new(session))) })
    }
}

impl Stream {
    /// Under TLS, the other end's certificate must name `host`.
    pub async fn connect((host, port): (&str, u16)) -> io::Result<Self> {
        let socket = TcpStream::connect((host, port)).await?;
        // Dialling a dead local port over and over can land on that very port, and would keep its owner from returning.
        if socket.local_addr()? == socket.peer_addr()? {
            socket.set_zero_linger()?;
            return Err(ErrorKind::ConnectionRefused.into());
        }
        socket.set_nodelay(true)?;
        Self::dialling(socket, host)?.shake_hands().await
    }

    /// Takes a connection that a listener accepted. A failed handshake is logged.
    pub async fn accept(mut socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let Some(config) = certificates::current().server else { return Ok(Self::plain(socket)) };
        let peer = socket.peer_addr()?;
        let handshake = async {
            let mut first = [HANDSHAKE_RECORD];
            if socket.peek(&mut first).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            if first != [HANDSHAKE_RECORD] {
                socket.write_all(b"-ERR this port speaks only TLS\r\n").await?;
                socket.shutdown().await?;
                return tokio::io::copy(&mut socket, &mut tokio::io::sink())
                    .await
                    .and(Err(ErrorKind::Unsupported.into()));
            }
            let session = Session::new(ServerConnection::new(config).map_err(io::Error::other)?);
            Self { socket, session: Some(Arc::new(Mutex::new(session))) }.shake_hands().await
        };
        tokio::time::timeout(HANDSHAKE_TIME, handshake).await?.inspect_err(|error: &io::Error| {
            if error.kind() == ErrorKind::InvalidData {
                tracing::warn!("the TLS handshake with {peer} failed: {error}");
            }
        })
    }

    async fn shake_hands(mut self) -> io::Result<Self> {
        if let Some(session) = &self.session {
            let socket = &mut self.socket;
            std::future::poll_fn(|context| polled(lock(session).shake_hands(&mut Polled(socket, context)))).await?;
        }
        Ok(self)
    }

    /// Has another runtime watch the socket.
    pub fn move_to(self, runtime: &Handle) -> io::Result<Self> {
        let _context = runtime.enter();
        self.convert(|socket| TcpStream::from_std(socket.into_std()?))
    }

    /// Writes what the kernel takes now. After `WouldBlock`, the next call must start with the same bytes.
    pub fn try_write(&self, pieces: &[IoSlice]) -> io::Result<usize> {
        match (&self.session, pieces) {
            (None, [only]) => Unwaiting(&self.socket).write(only),
            (None, _) => Unwaiting(&self.socket).write_vectored(pieces),
            (Some(session), _) => lock(session).write(&mut Unwaiting(&self.socket), pieces),
        }
    }

    pub fn split(&mut self) -> (Stream<ReadHalf<'_>>, WriteHalf<'_>) {
        let (reader, writer) = self.socket.split();
        (Stream { socket: reader, session: self.session.clone() }, writer)
    }

    pub fn into_split(self) -> (Stream<OwnedReadHalf>, Stream<OwnedWriteHalf>) {
        let (reader, writer) = self.socket.into_split();
        (Stream { socket: reader, session: self.session.clone() }, Stream { socket: writer, session: self.session })
    }
}

impl Stream<std::net::TcpStream> {
    /// Takes a blocking socket that has just connected to `host`.
    pub fn connected(socket: std::net::TcpStream, host: &str) -> io::Result<Self> {
        let mut stream = Self::dialling(socket, host)?;
        if let Some(session) = &stream.session {
            lock(session).shake_hands(&mut stream.socket)?;
        }
        Ok(stream)
    }

    /// A second handle on the same connection.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, session: self.session.clone() })
    }
}

impl<S: Read> Read for Stream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.session {
            None => self.socket.read(buffer),
            Some(session) => lock(session).read(&mut self.socket, buffer),
        }
    }
}

impl<S: Write> Write for Stream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &self.session {
            None => self.socket.write(bytes),
            Some(session) => lock(session).write(&mut self.socket, &[IoSlice::new(bytes)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Stream<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        /// A record holds no more, and the room must be zeroed first.
        const MOST: usize = 16 * 1024;
        let Self { socket, session } = self.get_mut();
        let Some(session) = session else { return Pin::new(socket).poll_read(context, buffer) };
        let room = buffer.initialize_unfilled_to(buffer.remaining().min(MOST));
        let count = ready!(polled(lock(session).read(&mut Polled(socket, context), room)))?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Stream<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { socket, session } = self.get_mut();
        let Some(session) = session else { return Pin::new(socket).poll_write(context, bytes) };
        polled(lock(session).write(&mut Polled(socket, context), &[IoSlice::new(bytes)]))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { socket, session } = self.get_mut();
        if let Some(session) = session {
            // A peer that has stopped reading is not waited for.
            _ = lock(session).say_goodbye(&mut Polled(socket, context));
        }
        Pin::new(socket).poll_shutdown(context)
    }
}

fn lock(session: &Mutex<Session>) -> MutexGuard<'_, Session> {
    session.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An asynchronous socket as a blocking one that would block. The task is woken when it no longer would.
struct Polled<'a, 'b, S>(&'a mut S, &'a mut Context<'b>);

impl<S: AsyncRead + Unpin> Read for Polled<'_, '_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        unpolled(Pin::new(&mut *self.0).poll_read(self.1, &mut buffer)).map(|()| buffer.filled().len())
    }
}

impl<S: AsyncWrite + Unpin> Write for Polled<'_, '_, S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        unpolled(Pin::new(&mut *self.0).poll_write_vectored(self.1, pieces))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The same with no task to wake.
struct Unwaiting<'a>(&'a TcpStream);

impl Unwaiting<'_> {
    /// tokio holds a full socket to be full until a third of it is free, which makes a slow reader look stuck.
    #[cold]
    fn insist(&self, error: io::Error, pieces: &[IoSlice]) -> io::Result<usize> {
        if error.kind() == ErrorKind::WouldBlock { Ok(rustix::io::writev(self.0, pieces)?) } else { Err(error) }
    }
}

impl Write for Unwaiting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes).or_else(|error| self.insist(error, &[IoSlice::new(bytes)]))
    }

    fn write_vectored(&mut self, pieces: &[IoSlice]) -> io::Result<usize> {
        self.0.try_write_vectored(pieces).or_else(|error| self.insist(error, pieces))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn polled<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}

fn unpolled<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        Poll::Ready(outcome) => outcome,
    }
}
