//! Calls to another sentinel, each with a deadline.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use picket_protocol::topology::{Address, SentinelId};
use picket_runtime::link::{Channel, DialError, Kind};
use tokio::time::timeout;

use super::{Answer, Call, Card, Peers};

const GREETING_TIMEOUT: Duration = Duration::from_secs(1);

/// An older link may have been cut without a sign.
const SPARE_LIFE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    /// The call was not sent.
    #[error(transparent)]
    Dial(#[from] DialError),
    /// The call was not sent.
    #[error("another sentinel answers at its address")]
    Stranger,
    /// The call may have been carried out.
    #[error(transparent)]
    Lost(io::Error),
    #[error("this sentinel has forgotten a vote or an entry that rules out its own campaign")]
    Reverted,
    #[error("its answer does not fit the call")]
    Misfit,
}

pub(super) type PeerChannel = Channel<Answer, Call>;

impl Peers {
    /// Opens a link to whichever sentinel is at `address`.
    pub async fn greet(&self, address: &Address) -> Result<(PeerChannel, Card), PeerError> {
        let mut channel = PeerChannel::dial(address.endpoint(), Kind::Peer, self.secret.as_ref()).await?;
        let sent = Instant::now();
        let answer = call_within(&mut channel, Call::Greet(self.own_card()), GREETING_TIMEOUT).await;
        let Answer::Card(card) = answer.map_err(DialError::Io)? else { return Err(PeerError::Misfit) };
        if !self.is_own(&card) {
            self.record_round_trip(card.id, sent.elapsed());
        }
        self.record_high_waters(&card);
        Ok((channel, card))
    }
}

async fn call_within(channel: &mut PeerChannel, call: Call, limit: Duration) -> io::Result<Answer> {
    timeout(limit, channel.call(call)).await?
}

/// The link to each sentinel that was last given up in good order. Opening one takes three round trips, and an election
/// would open three in a row.
#[derive(Default)]
pub(super) struct Spares(Mutex<BTreeMap<SentinelId, (Instant, PeerChannel)>>);

impl Spares {
    fn take(&self, id: SentinelId) -> Option<PeerChannel> {
        let (last_used, mut channel) = self.0.lock().remove(&id)?;
        let is_open = channel.receive().now_or_never().is_none();
        (is_open && last_used.elapsed() < SPARE_LIFE).then_some(channel)
    }
}

/// A link to one sentinel, wherever it is. It is opened when needed, and again after any failure.
pub struct PeerLink {
    pub(super) peers: Arc<Peers>,
    id: SentinelId,
    last_address: Address,
    channel: Option<PeerChannel>,
    last_used: Instant,
}

impl PeerLink {
    pub fn new(peers: Arc<Peers>, id: SentinelId, last_address: Address) -> Self {
        Self { peers, id, last_address, channel: None, last_used: Instant::now() }
    }

    /// Starts with a spare link if there is one. That is for calls that can be repeated, since the first one may then be
    /// lost where it would not have been sent.
    pub fn or_spare(mut self) -> Self {
        self.channel = self.peers.spares.take(self.id);
        self
    }

    /// Safe to cancel: a channel with an answer still due is never used again.
    pub async fn call(&mut self, call: Call, limit: Duration) -> Result<Answer, PeerError> {
        let mut channel = match self.channel.take() {
            Some(channel) => channel,
            None => self.open().await?,
        };
        let answer = call_within(&mut channel, call, limit).await.map_err(PeerError::Lost)?;
        self.channel = Some(channel);
        self.last_used = Instant::now();
        Ok(answer)
    }

    async fn open(&mut self) -> Result<PeerChannel, PeerError> {
        if let Some(address) = self.peers.locate(self.id) {
            self.last_address = address;
        }
        let (channel, card) = self.peers.greet(&self.last_address).await?;
        if card.id == self.id { Ok(channel) } else { Err(PeerError::Stranger) }
    }
}

impl Drop for PeerLink {
    fn drop(&mut self) {
        if let Some(channel) = self.channel.take() {
            self.peers.spares.0.lock().insert(self.id, (self.last_used, channel));
        }
    }
}
