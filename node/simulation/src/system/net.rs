//! Links to other processes, over the simulated [sockets](crate::kernel::tcp). They have no TLS and prove no secret.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::marker::PhantomData;
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use picket_runtime::link::{Credential, DialError, Kind, Secret};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::clock::uptime;
use super::task::Handle;
use super::timer::timeout;
use crate::kernel::tcp::{self, Payload, SocketId};
use crate::kernel::{Place, scheduler};

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// It is closed when its last clone is dropped.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    id: SocketId,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.id.close();
    }
}

impl Stream {
    pub fn of(id: SocketId) -> Self {
        Self(Arc::new(Shared { id }))
    }

    fn id(&self) -> SocketId {
        self.0.id
    }

    pub fn socket(&self) -> &Self {
        self
    }

    pub fn move_to(self, _: &Handle) -> io::Result<Self> {
        Ok(self)
    }

    /// Every simulated node announces its name, so nothing depends on its address.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok((Ipv4Addr::UNSPECIFIED, 0).into())
    }

    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    pub async fn writable(&self) -> io::Result<()> {
        poll_fn(|context| self.id().poll_writable(context.waker())).await;
        Ok(())
    }

    pub fn try_write(&self, pieces: &[IoSlice]) -> io::Result<usize> {
        self.id().try_write(pieces)
    }

    pub fn send_keepalive(&self) {
        self.id().send_keepalive();
    }

    fn poll_send(&self, waker: &Waker, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.id().poll_writable(waker));
        Poll::Ready(self.try_write(&[IoSlice::new(bytes)]))
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.id().poll_read(context.waker(), out.remaining(), |bytes| out.put_slice(bytes)).map_ok(drop)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_send(context.waker(), bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.id().close();
        Poll::Ready(Ok(()))
    }
}

#[derive(Clone)]
pub struct BlockingStream {
    stream: Stream,
    read_timeout: Cell<Option<Duration>>,
    write_timeout: Cell<Option<Duration>>,
}

impl BlockingStream {
    pub fn socket(&self) -> &Self {
        self
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    pub fn set_read_timeout(&self, max_wait: Option<Duration>) -> io::Result<()> {
        self.read_timeout.set(max_wait);
        Ok(())
    }

    pub fn set_write_timeout(&self, max_wait: Option<Duration>) -> io::Result<()> {
        self.write_timeout.set(max_wait);
        Ok(())
    }

    pub fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        self.stream.id().close();
        Ok(())
    }
}

impl Read for BlockingStream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let id = self.stream.id();
        block(self.read_timeout.get(), |waker| {
            id.poll_read(waker, out.len(), |bytes| out[..bytes.len()].copy_from_slice(bytes))
        })
    }
}

impl Write for BlockingStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        block(self.write_timeout.get(), |waker| self.stream.poll_send(waker, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn block(max_wait: Option<Duration>, mut poll: impl FnMut(&Waker) -> Poll<io::Result<usize>>) -> io::Result<usize> {
    let deadline = max_wait.map_or(Duration::MAX, |max_wait| uptime() + max_wait);
    let waker = scheduler::waker();
    loop {
        match poll(&waker) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending if uptime() >= deadline => return Err(ErrorKind::WouldBlock.into()),
            Poll::Pending => scheduler::park(deadline),
        }
    }
}

pub async fn dial(address: (&str, u16), kind: Kind, _: Option<&Secret>) -> Result<Stream, DialError> {
    dial_with(address, kind, Credential::None).await
}

pub async fn dial_with((host, _): (&str, u16), kind: Kind, _: Credential<'_>) -> Result<Stream, DialError> {
    Ok(open(host, Payload::Open(kind)).await?)
}

/// As a client, for a gateway.
pub async fn connect(host: &str) -> io::Result<Stream> {
    open(host, Payload::Connect).await
}

async fn open(host: &str, opening: Payload) -> io::Result<Stream> {
    let stream = Stream::of(tcp::dial(Place::named(host).expect("every host is simulated"), opening));
    let opened = poll_fn(|context| stream.id().poll_opened(context.waker()));
    timeout(DIAL_TIMEOUT, opened).await??;
    Ok(stream)
}

pub fn into_blocking(stream: Stream) -> io::Result<BlockingStream> {
    Ok(BlockingStream { stream, read_timeout: Cell::default(), write_timeout: Cell::default() })
}

pub fn is_readable(stream: &Stream) -> bool {
    stream.id().is_readable()
}

pub struct Probe(Stream);

impl Probe {
    pub fn of(stream: &Stream) -> io::Result<Self> {
        Ok(Self(stream.clone()))
    }

    pub fn unread_len(&self) -> u64 {
        self.0.id().unread_len() as u64
    }
}

/// A link with a sentinel.
pub struct Channel<In, Out>(Stream, PhantomData<(In, Out)>);

impl<In: 'static, Out: 'static> Channel<In, Out> {
    pub fn new(stream: Stream) -> Self {
        Self(stream, PhantomData)
    }

    pub async fn send(&mut self, message: Out) -> io::Result<()> {
        self.0.id().send_message(Box::new(message));
        Ok(())
    }

    pub async fn receive(&mut self) -> io::Result<In> {
        let message = poll_fn(|context| self.0.id().poll_message(context.waker())).await?;
        Ok(*message.downcast().expect("a link carries one type each way"))
    }

    pub async fn call(&mut self, request: Out) -> io::Result<In> {
        self.send(request).await?;
        self.receive().await
    }
}
