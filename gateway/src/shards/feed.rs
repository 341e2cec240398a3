//! A task that keeps one client subscribed at one shard's primary, and passes its messages on.
//!
//! The node [numbers](picket_engine::clients::pubsub::recent) those, so that a new connection gets what the last one missed.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use picket_engine::clients::pubsub::Topic;
use picket_engine::clients::pubsub::recent::HEARD;
use picket_protocol::resp::{Scanner, encode_command};
use picket_protocol::topology::{Address, ShardId};
use picket_runtime::client::{ClientError, ErrorCode};
use picket_runtime::link::Redial;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::dial::{self, Credentials};
use super::directory::{Directory, Resubscription};
use crate::routing::merge;

const MARKER: [&str; 2] = ["PICKET.SESSION", "MARK"];
const READ_SIZE: usize = 4096;
/// Before subscriptions that the node has refused for now are asked for again.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

pub type Subscription = (Topic, Bytes);

pub trait Listener: Send + Sync {
    /// `push` is in RESP3.
    fn hear(&self, shard: ShardId, topic: Topic, channel: &[u8], push: &[u8]);

    /// The client's user may no longer have its subscriptions, or it has missed messages and must not think otherwise.
    fn shut_out(&self);
}

/// Its task ends when it is dropped.
pub struct Feed {
    changes: mpsc::UnboundedSender<Change>,
    task: AbortHandle,
}

struct Change {
    added: Vec<Subscription>,
    removed: Vec<Subscription>,
    done: oneshot::Sender<()>,
}

impl Feed {
    pub fn new(
        directory: Arc<Directory>,
        shard: ShardId,
        credentials: Option<Credentials>,
        listener: Arc<dyn Listener>,
    ) -> Self {
        let (changes, receiver) = mpsc::unbounded_channel();
        let task = Task {
            directory,
            shard,
            credentials,
            listener,
            changes: receiver,
            subscriptions: BTreeSet::new(),
            fresh: BTreeSet::new(),
            heard: None,
            unconfirmed: VecDeque::new(),
            resubscription: None,
        };
        Self { changes, task: tokio::spawn(task.run()).abort_handle() }
    }

    /// The future ends once the node has these changes and all before them, and its earlier messages are passed on.
    pub fn change(&self, added: Vec<Subscription>, removed: Vec<Subscription>) -> impl Future<Output = ()> + use<> {
        let (done, confirmation) = oneshot::channel();
        _ = self.changes.send(Change { added, removed, done });
        async { _ = confirmation.await }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Task {
    directory: Arc<Directory>,
    shard: ShardId,
    credentials: Option<Credentials>,
    listener: Arc<dyn Listener>,
    changes: mpsc::UnboundedReceiver<Change>,
    subscriptions: BTreeSet<Subscription>,
    /// Those of them that no node has confirmed yet, and that so have missed nothing.
    fresh: BTreeSet<Subscription>,
    /// All messages up to this number have been passed on.
    heard: Option<i64>,
    /// Who waits for each marker that is on its way, oldest first. A marker is a request whose reply is no push.
    unconfirmed: VecDeque<Vec<oneshot::Sender<()>>>,
    resubscription: Option<Resubscription>,
}

impl Task {
    async fn run(mut self) {
        let directory = self.directory.clone();
        let shard = self.shard;
        let mut redial = Redial::new(dial::PAUSES);
        loop {
            while let Ok(change) = self.changes.try_recv() {
                self.take(change);
            }
            if self.subscriptions.is_empty() {
                self.unconfirmed.clear();
                self.heard = None;
                self.resubscription = None;
                let Some(change) = self.changes.recv().await else { return };
                self.take(change);
                continue;
            }
            directory.pace(&mut redial).await;
            let Some(primary) = directory.primary_of(shard) else { return };
            tokio::select! {
                biased;
                Err(error) = self.listen(&primary) => match error {
                    ClientError::Refused(error) if dial::shuts_out(&error) || ErrorCode::of(&error) == ErrorCode::Ended => {
                        return self.listener.shut_out();
                    }
                    error => tracing::debug!("no subscriptions at {primary}: {error}"),
                },
                () = directory.until_replaced(shard, &primary) => redial.reset(),
            }
            self.resubscription.get_or_insert_with(|| directory.begin_resubscription(shard));
        }
    }

    /// Returns the requests that make the change.
    fn take(&mut self, Change { added, removed, done }: Change) -> Vec<u8> {
        let mut requests = Vec::new();
        for subscription in removed {
            encode_command(&mut requests, [subscription.0.words().unsubscribe.as_bytes(), &subscription.1]);
            self.subscriptions.remove(&subscription);
            self.fresh.remove(&subscription);
        }
        for subscription in added {
            encode_command(&mut requests, [subscription.0.words().subscribe.as_bytes(), &subscription.1]);
            self.subscriptions.insert(subscription.clone());
            self.fresh.insert(subscription);
        }
        encode_command(&mut requests, MARKER);
        self.unconfirmed.push_back(vec![done]);
        requests
    }

    /// The requests for all subscriptions, with two markers. The node replays what was missed only before the first, and
    /// everyone waits for the second. No other may be on its way.
    fn subscribe_all(&mut self) -> Vec<u8> {
        let mut requests = Vec::new();
        for subscriptions in [&(&self.subscriptions - &self.fresh), &self.fresh] {
            for (topic, name) in subscriptions {
                encode_command(&mut requests, [topic.words().subscribe.as_bytes(), name]);
            }
            encode_command(&mut requests, MARKER);
        }
        self.unconfirmed = [Vec::new(), self.unconfirmed.drain(..).flatten().collect()].into();
        requests
    }

    async fn listen(&mut self, primary: &Address) -> Result<Infallible, ClientError> {
        let mut client = dial::dial(primary, self.credentials.as_ref()).await?;
        client.call(&["HELLO", "3"]).await?;
        let mut request = ["PICKET.SESSION", "FEED"].map(str::to_owned).to_vec();
        request.extend([self.directory.map().cluster.to_string(), self.shard.to_string()]);
        request.extend(self.heard.map(|number| number.to_string()));
        client.call(&request).await?;
        let (mut socket, _) = client.into_parts();
        socket.write_all(&self.subscribe_all()).await?;
        let mut input = BytesMut::new();
        let mut scanner = Scanner::default();
        let mut markers = 2;
        // That of the message which comes next.
        let mut number = None;
        // Whether the node may lack a subscription, as when it knows sooner or later than we do where a slot is.
        let mut is_incomplete = false;
        loop {
            if input.capacity() - input.len() < READ_SIZE / 4 {
                input.reserve(READ_SIZE);
            }
            tokio::select! {
                read = socket.read_buf(&mut input) => if read? == 0 {
                    return Err(ClientError::Closed);
                },
                change = self.changes.recv() => {
                    socket.write_all(&self.take(change.ok_or(ClientError::Closed)?)).await?;
                    markers += 1;
                }
                () = sleep(RETRY_PAUSE), if is_incomplete && markers == 0 => {
                    socket.write_all(&self.subscribe_all()).await?;
                    is_incomplete = false;
                    markers = 2;
                }
            }
            while let Some(len) = scanner.reply_len(&input)? {
                let reply = input.split_to(len).freeze();
                match reply[0] {
                    b'>' => match &merge::items(&reply)[..] {
                        [only] => number = merge::line(only).parse().ok(),
                        [word, last] if merge::string(word) == Some(HEARD.as_bytes()) => {
                            self.heard = self.heard.max(merge::line(last).parse().ok().filter(|_| !is_incomplete));
                        }
                        items => {
                            is_incomplete |= !self.hear(&reply, items);
                            self.heard = self.heard.max(number.take());
                        }
                    },
                    b'-' if dial::shuts_out(&merge::line(&reply)) => {
                        return Err(ClientError::Refused(merge::line(&reply)));
                    }
                    b'-' => is_incomplete = true,
                    _ => {
                        markers -= 1;
                        if !is_incomplete {
                            self.unconfirmed.pop_front();
                            self.resubscription = None;
                            self.heard = self.heard.max(merge::line(&reply).parse().ok());
                        }
                        if self.unconfirmed.is_empty() {
                            self.fresh.clear();
                        }
                    }
                }
            }
        }
    }

    /// False if the push says that the node has ended a subscription of its own accord.
    fn hear(&self, push: &[u8], items: &[Bytes]) -> bool {
        let word = |index: usize| items.get(index).and_then(|item| merge::string(item)).unwrap_or_default();
        if let Some(topic) = Topic::ALL.into_iter().find(|topic| topic.words().message.as_bytes() == word(0)) {
            self.listener.hear(self.shard, topic, word(items.len() - 2), push);
        }
        let is_still_wanted = || self.subscriptions.contains(&(Topic::Shard, Bytes::copy_from_slice(word(1))));
        word(0) != Topic::Shard.words().unsubscribe.as_bytes() || !is_still_wanted()
    }
}
