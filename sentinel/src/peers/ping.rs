//! Keeps in touch with whichever sentinel is at one address, by sending it this sentinel's opinions.

use std::sync::Arc;
use std::time::Instant;

use picket_protocol::control::Opinion;
use picket_protocol::topology::Address;
use picket_runtime::link::Redial;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::link::PeerChannel;
use super::{Answer, Call, DOWN_AFTER, PeerError, Peers, REDIAL_PAUSES};

/// Runs until it is dropped.
pub async fn ping(peers: Arc<Peers>, address: Address, mut opinions: watch::Receiver<Opinion>) {
    let presence = Presence { peers: &peers, address: &address };
    let mut redial = Redial::new(REDIAL_PAUSES);
    loop {
        redial.wait().await;
        match peers.greet(&address).await {
            Ok((channel, card)) => {
                let is_me = peers.is_own(&card);
                peers.record_answer(&address, card);
                if is_me {
                    drop(channel);
                    return std::future::pending().await;
                }
                presence.converse(channel, &mut opinions).await;
                peers.record_absence(&address);
            }
            Err(PeerError::Dial(error)) if error.is_refusal() => {
                redial.warn_once(format!("the sentinel at {address} refuses a link: {error}"));
            }
            // One that cannot be reached is reported as down.
            Err(PeerError::Dial(_)) => {}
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
    /// Returns when the link fails. A ping does not wait for the answer to the last, so that opinions arrive as soon and
    /// as often over a long distance as over a short one.
    async fn converse(&self, channel: PeerChannel, opinions: &mut watch::Receiver<Opinion>) {
        let PeerChannel { mut receiver, mut sender } = channel;
        let (sent, mut unanswered) = mpsc::unbounded_channel();
        let speak = async {
            loop {
                let card = self.peers.own_card();
                let opinion = opinions.borrow_and_update().clone();
                let call = Call::Ping { card, opinion, expects_member: self.peers.has_member_at(self.address) };
                sent.send(Instant::now()).ok();
                if sender.send(call).await.is_err() || opinions.changed().await.is_err() {
                    return;
                }
            }
        };
        let listen = async {
            while let Ok(Ok(Answer::Card(card))) = timeout(DOWN_AFTER, receiver.receive()).await
                && let Ok(sent_at) = unanswered.try_recv()
            {
                self.peers.record_round_trip(card.id, sent_at.elapsed());
                self.peers.record_answer(self.address, card);
            }
        };
        tokio::select! {
            () = speak => {}
            () = listen => {}
        }
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.peers.record_absence(self.address);
    }
}
