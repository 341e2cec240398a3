//! Calls to another sentinel, each with a deadline.

use std::{io, sync::Arc, time::Duration};

use picket_protocol::link::{Channel, DialError, Kind};
use picket_protocol::topology::{Address, SentinelId};
use tokio::time::timeout;

use super::{Answer, Call, Card, Peers};

const GREETING_TIMEOUT: Duration = Duration::from_secs(1);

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
    #[error("its answer does not fit the call")]
    Misfit,
}

pub(super) type PeerChannel = Channel<Answer, Call>;

impl Peers {
    /// Opens a link to whichever sentinel is at `address`.
    pub async fn greet(&self, address: &Address) -> Result<(PeerChannel, Card), PeerError> {
        let mut channel = PeerChannel::dial(address.endpoint(), Kind::Peer, self.secret.as_ref()).await?;
        match call_within(&mut channel, Call::Greet, GREETING_TIMEOUT).await.map_err(DialError::Io)? {
            Answer::Card(card) => Ok((channel, card)),
            _ => Err(PeerError::Misfit),
        }
    }
}

pub(super) async fn call_within(channel: &mut PeerChannel, call: Call, limit: Duration) -> io::Result<Answer> {
    timeout(limit, channel.call(call)).await?
}

/// A link to one sentinel, wherever it is. It is opened when needed, and again after any failure.
pub struct PeerLink {
    peers: Arc<Peers>,
    id: SentinelId,
    last_address: Address,
    channel: Option<PeerChannel>,
}

impl PeerLink {
    pub fn new(peers: Arc<Peers>, id: SentinelId, last_address: Address) -> Self {
        Self { peers, id, last_address, channel: None }
    }

    /// Safe to cancel: a channel with an answer still due is never used again.
    pub async fn call(&mut self, call: Call, limit: Duration) -> Result<Answer, PeerError> {
        let mut channel = match self.channel.take() {
            Some(channel) => channel,
            None => self.open().await?,
        };
        let answer = call_within(&mut channel, call, limit).await.map_err(PeerError::Lost)?;
        self.channel = Some(channel);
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
