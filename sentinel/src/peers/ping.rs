//! Keeps in touch with whichever sentinel is at one address, by sending it this sentinel's opinions.

use std::sync::Arc;

use picket_protocol::control::Opinion;
use picket_protocol::topology::Address;
use tokio::sync::watch;

use super::link::{PeerChannel, call_within};
use super::{Answer, Call, DOWN_AFTER, PeerError, Peers};
use crate::redial::Redial;

/// Runs until it is dropped.
pub async fn ping(peers: Arc<Peers>, address: Address, mut opinions: watch::Receiver<Opinion>) {
    let presence = Presence { peers: &peers, address: &address };
    let mut redial = Redial::new("sentinel", &address);
    loop {
        redial.wait().await;
        match peers.greet(&address).await {
            Ok((channel, card)) => {
                let is_me = card.id == peers.me;
                peers.record_answer(&address, card);
                if is_me {
                    drop(channel);
                    return std::future::pending().await;
                }
                presence.converse(channel, &mut opinions).await;
                peers.record_absence(&address);
            }
            Err(PeerError::Dial(error)) => redial.complain(&error),
            Err(error) => tracing::debug!("cannot greet the sentinel at {address}: {error}"),
        }
    }
}

/// The record of who answers at an address, which must not outlast the pings.
struct Presence<'a> {
    peers: &'a Peers,
    address: &'a Address,
}

impl Presence<'_> {
    /// Returns when the link fails.
    async fn converse(&self, mut channel: PeerChannel, opinions: &mut watch::Receiver<Opinion>) {
        loop {
            let call = Call::Ping { card: self.peers.own_card(), opinion: opinions.borrow_and_update().clone() };
            let Ok(Answer::Card(card)) = call_within(&mut channel, call, DOWN_AFTER).await else { return };
            self.peers.record_answer(self.address, card);
            tokio::select! {
                Ok(()) = opinions.changed() => {}
                _closed = channel.receive() => return,
            }
        }
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.peers.record_absence(self.address);
    }
}
