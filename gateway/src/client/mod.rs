//! One client, from its first request to its last reply.
//!
//! Most requests go into a batch and are `forward`ed as they are. The others are `dispatch`ed one at a time: those about
//! the `connection`, `transaction`s, `subscriptions`, `tracking`, `scan`s, and what concerns `all_shards`.

mod all_shards;
mod connection;
mod context;
mod dispatch;
mod forward;
mod front;
mod handle;
mod info;
mod kinds;
mod others;
mod overlap;
mod scan;
mod scripts;
mod streams;
mod subscriptions;
mod tracking;
mod transaction;

use std::convert::Infallible;
use std::sync::Arc;

use picket_commands::connection::ReplyMode;
use picket_protocol::resp::{OwnedArgs, Reply};
use picket_runtime::server::{Accepted, Disconnect, SEND_AT};
use tokio::sync::watch;

pub use self::context::Gateway;
use self::front::Front;
use self::handle::Ending;
use self::subscriptions::Subscriptions;
use self::tracking::Tracker;
use self::transaction::{Transaction, Watch};
use crate::routing::{Batch, Map};
use crate::shards::{Retry, Upstream};

struct Client {
    gateway: Arc<Gateway>,
    front: Front,
    upstream: Upstream,
    /// False until a node has accepted its login, or its having none.
    is_logged_in: bool,
    batch: Batch,
    retry: Retry,
    reply_mode: ReplyMode,
    transaction: Option<Transaction>,
    watch: Option<Watch>,
    subscriptions: Option<Box<Subscriptions>>,
    tracker: Option<Tracker>,
    maps: watch::Receiver<Arc<Map>>,
    /// It is closed after the replies so far.
    is_closing: bool,
}

pub async fn serve(gateway: Arc<Gateway>, Accepted { socket, first_bytes, permit: _permit }: Accepted) {
    let front = Front::new(gateway.clone(), socket, first_bytes);
    let mut client = Client {
        upstream: Upstream::new(gateway.directory.clone(), gateway.logins.anonymous(), front.presence.clone()),
        front,
        is_logged_in: false,
        batch: Batch::default(),
        retry: Retry::default(),
        reply_mode: ReplyMode::On,
        transaction: None,
        watch: None,
        subscriptions: None,
        tracker: None,
        maps: gateway.directory.map.subscribe(),
        is_closing: false,
        gateway,
    };
    let Err(disconnect) = client.converse().await;
    let Client { mut front, .. } = { client };
    if disconnect == Disconnect::Close {
        _ = front.connection.close(|| false).await;
    }
}

impl Client {
    async fn converse(&mut self) -> Result<Infallible, Disconnect> {
        // The limits on its first request depend on this.
        if let Err(error) = Box::pin(self.log_in_anonymously()).await {
            return Err(self.front.connection.fail(error.text("").as_bytes()));
        }
        loop {
            while !self.front.is_behind() && self.step().await? {
                if self.front.connection.output.unsent() + self.batch.reply_bytes() >= SEND_AT {
                    self.send()?;
                }
            }
            let was_behind = self.front.is_behind();
            self.send()?;
            if was_behind && !self.front.is_behind() {
                continue;
            }
            let is_drained = self.front.handle.ending() == Some(Ending::Drain) && self.is_between_commands();
            if !was_behind && (self.front.connection.has_hung_up() || is_drained) {
                return Err(Disconnect::Close);
            }
            let follows_map = self.subscriptions.is_some() || self.tracker.is_some();
            tokio::select! {
                biased;
                event = self.front.next_event() => event?,
                _ = self.maps.changed(), if follows_map => {}
            }
            if follows_map {
                Box::pin(self.follow_map()).await;
            }
        }
    }

    /// Runs one round of the batch, or one other request. False if there is nothing to run.
    async fn step(&mut self) -> Result<bool, Disconnect> {
        let start = self.reply().len();
        if self.batch.is_empty() {
            if !self.front.parse(self.is_logged_in)? {
                return Ok(false);
            }
            self.fill_batch();
        }
        if self.batch.is_empty() {
            let request = OwnedArgs::from(self.front.connection.requests().at(0));
            self.front.connection.consume(1);
            // Boxed, so that each idle client is no larger for all that it might ask.
            Box::pin(self.dispatch(request.args())).await;
        }
        if !self.batch.is_empty() {
            self.run_round().await;
        }
        if self.batch.is_empty() || self.reply_mode == ReplyMode::Off {
            self.reply_mode.apply(&mut self.front.connection.output.reply, start);
        }
        if self.is_closing || self.upstream.is_shut_out { Err(Disconnect::Close) } else { Ok(true) }
    }

    fn send(&mut self) -> Result<(), Disconnect> {
        // An invalidation must not overtake the reply that it is about.
        if self.batch.is_empty() {
            self.front.take_pushes();
        }
        self.front.send(self.transaction.as_ref().map_or(0, Transaction::bytes), self.batch.reply_bytes())
    }

    async fn follow_map(&mut self) {
        let map = self.maps.borrow_and_update().clone();
        self.track_new_shards(&map);
        if let Some(subscriptions) = &mut self.subscriptions {
            subscriptions.follow(&map).await;
        }
    }

    fn is_between_commands(&self) -> bool {
        self.transaction.is_none() && self.watch.is_none() && self.front.connection.input.bytes().is_empty()
    }

    /// In RESP2 a subscriber could not tell replies from messages, so it may send few commands.
    fn only_listens(&self) -> bool {
        !self.front.connection.output.reply.is_resp3() && self.subscriptions.as_ref().is_some_and(|it| !it.is_empty())
    }

    fn reply(&mut self) -> &mut Reply {
        &mut self.front.connection.output.reply
    }
}
