//! A client's socket, within the limits on what it may make the gateway hold.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use picket_protocol::resp::{Limits, Reply};
use picket_runtime::net::Stream;
use picket_runtime::server::{Connection, Disconnect, OutputLimit, Presence};

use super::context::Gateway;
use super::handle::{Blocking, Ending, Handle, MOST_PUSHES};

/// The most requests in one batch.
const MOST_REQUESTS: usize = 512;
/// A client's requests wait while this many bytes of its replies do.
const BEHIND_AT: usize = 1 << 20;
/// Buffers of up to this size are not worth trimming or counting anew.
const NEGLIGIBLE: usize = 16 * 1024;
/// A client that holds no more than this is never closed for what the others hold.
const MODEST: usize = 1 << 20;

pub struct Front {
    pub connection: Connection,
    pub presence: Presence,
    pub handle: Arc<Handle>,
    /// Whether it is on another host.
    pub is_remote: bool,
    /// From `--maxmemory-clients`, by CLIENT NO-EVICT.
    pub is_exempt: bool,
    gateway: Arc<Gateway>,
    /// Its part of the gateway's `client_memory`.
    counted: usize,
    /// How many bytes of pushes have joined the output since the client last kept up.
    unread_pushes: usize,
}

impl Front {
    pub fn new(gateway: Arc<Gateway>, socket: Stream, first_bytes: Vec<u8>) -> Self {
        let peer = socket.socket().peer_addr().ok();
        let path = gateway.settings.unixsocket.as_deref().unwrap_or("".as_ref());
        let text =
            |address: Option<SocketAddr>| address.map_or_else(|| format!("{}:0", path.display()), |it| it.to_string());
        let own = socket.socket().local_addr().ok();
        // A TCP socket that has been reset has no peer either, but it has an address of its own.
        let is_remote = own.is_some() && !peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback());
        let handle = gateway.handles.add(text(peer), text(own));
        if gateway.is_draining() {
            handle.end(Ending::Drain);
        }
        let presence = Presence::of(socket.socket());
        let connection = Connection::new(socket, first_bytes, Reply::default(), gateway.traffic.clone());
        Self { connection, presence, handle, is_remote, is_exempt: false, gateway, counted: 0, unread_pushes: 0 }
    }

    pub fn is_behind(&self) -> bool {
        self.connection.output.unsent() >= BEHIND_AT
    }

    /// Says whether any request waits.
    pub fn parse(&mut self, authenticated: bool) -> Result<bool, Disconnect> {
        let limits = Limits { max_bulk_len: self.gateway.settings.proto_max_bulk_len, authenticated };
        if self.connection.parser.waiting() == 0 {
            self.connection.parse(MOST_REQUESTS, || limits)?;
        }
        Ok(self.connection.parser.waiting() > 0)
    }

    pub fn take_pushes(&mut self) {
        let pushes = self.handle.take_pushes();
        self.unread_pushes += pushes.len();
        self.connection.output.reply.raw(&pushes);
    }

    /// Writes what the socket takes, and enforces the limits. `queued` is what the client's transaction holds,
    /// and `gathered` what its batch does.
    pub fn send(&mut self, queued: usize, gathered: usize) -> Result<(), Disconnect> {
        self.connection.send_some()?;
        self.unread_pushes = self.unread_pushes.min(self.connection.output.unsent());
        let ending = if self.unread_pushes > MOST_PUSHES { Some(Ending::Overrun) } else { self.handle.ending() };
        match ending {
            Some(Ending::Overrun) => {
                tracing::warn!("closing the client at {}, which does not read its messages", self.handle.address);
                self.gateway.traffic.output_limit_closes.fetch_add(1, Relaxed);
                return Err(Disconnect::Abort);
            }
            Some(Ending::Killed) => return Err(Disconnect::Close),
            Some(Ending::Drain) | None => {}
        }
        let input_limit = self.gateway.settings.client_query_buffer_limit.saturating_sub(queued);
        self.connection.check_limits(|| (input_limit, OutputLimit::default()))?;
        self.count_memory(self.connection.memory() + queued + gathered)
    }

    fn count_memory(&mut self, bytes: usize) -> Result<(), Disconnect> {
        if bytes.abs_diff(self.counted) <= NEGLIGIBLE {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.counted, bytes);
        let total = self.gateway.client_memory.fetch_add(bytes.wrapping_sub(before), Relaxed) + bytes - before;
        if bytes > before.max(MODEST) && total > self.gateway.settings.maxmemory_clients && !self.is_exempt {
            tracing::warn!("closing the client at {} because of maxmemory-clients", self.handle.address);
            self.gateway.traffic.evicted.fetch_add(1, Relaxed);
            return Err(Disconnect::Abort);
        }
        Ok(())
    }

    /// Waits for the socket or the inbox. Cancelling the wait loses nothing.
    pub async fn next_event(&mut self) -> Result<(), Disconnect> {
        self.connection.input.drop_released();
        self.connection.make_room();
        tokio::select! {
            biased;
            event = self.connection.next_event(|connection| connection.memory() > NEGLIGIBLE) => { event?; }
            () = self.handle.wakeup.notified() => {}
        }
        Ok(())
    }

    /// Tends the socket while a command blocks, and returns when that should be given up.
    pub async fn until_interrupted(&mut self) {
        loop {
            self.take_pushes();
            if self.send(0, 0).is_err() || self.connection.has_hung_up() {
                return self.handle.end(Ending::Killed);
            }
            if self.handle.ending().is_some() || matches!(self.handle.blocking(), Blocking::Unblocked(_)) {
                return;
            }
            if self.next_event().await.is_err() {
                return self.handle.end(Ending::Killed);
            }
        }
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.presence.end();
        self.gateway.handles.remove(self.handle.id);
        self.gateway.client_memory.fetch_sub(self.counted, Relaxed);
    }
}
