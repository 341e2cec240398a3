//! A client's subscriptions, and at which shards each is held.
//!
//! Every node hears every `PUBLISH`, so one shard is enough for a channel. It is the *home* of the client's database,
//! where that database's messages are published too, so that both stop and go on together in a failover. Keyspace
//! notifications arise at each shard, and a shard channel is where its slot is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::Mutex;
use picket_commands::Outcome;
use picket_engine::clients::pubsub::{Topic, confirm};
use picket_protocol::resp::{Args, Reply};
use picket_protocol::slot::{Slot, key_slot};
use picket_protocol::topology::ShardId;
use tokio::time::{sleep, timeout};

use super::Client;
use super::handle::{Ending, Handle};
use super::overlap::Overlap;
use crate::routing::{Failure, Map};
use crate::shards::{Credentials, Directory, Feed, Listener, Subscription};

const NOTIFICATION_PREFIXES: [&[u8]; 2] = [b"__keyspace@", b"__keyevent@"];
/// How long a subscriber hears both its old home and its new one. Messages pass between shards in far less.
const OVERLAP: Duration = Duration::from_millis(50);

pub struct Subscriptions {
    directory: Arc<Directory>,
    credentials: Option<Credentials>,
    home_slot: Slot,
    /// By topic.
    names: [BTreeSet<Bytes>; 3],
    feeds: BTreeMap<ShardId, Held>,
    ear: Arc<Ear>,
    /// The last that all subscriptions were placed by.
    placed_by: Option<Arc<Map>>,
}

/// A feed, and what it has been told to hold.
struct Held {
    feed: Feed,
    subscriptions: BTreeSet<Subscription>,
}

struct Ear {
    client: Arc<Handle>,
    home: Mutex<Home>,
}

#[derive(Default)]
struct Home {
    shard: Option<ShardId>,
    next: Option<(ShardId, Overlap)>,
}

impl Ear {
    /// Says whether that is a change, which [`settle`](Self::settle) completes.
    fn turn_to(&self, shard: ShardId) -> bool {
        let mut home = self.home.lock();
        let is_change = *home.shard.get_or_insert(shard) != shard;
        home.next.take_if(|(next, _)| *next != shard);
        if is_change {
            home.next.get_or_insert((shard, Overlap::default()));
        }
        is_change
    }

    fn settle(&self) {
        let mut home = self.home.lock();
        if let Some((shard, overlap)) = home.next.take() {
            home.shard = Some(shard);
            overlap.finish().for_each(|push| self.client.push(&push));
        }
    }
}

impl Listener for Ear {
    fn hear(&self, shard: ShardId, topic: Topic, channel: &[u8], push: &[u8]) {
        let is_notification = NOTIFICATION_PREFIXES.iter().any(|prefix| channel.starts_with(prefix));
        if topic == Topic::Shard || is_notification {
            return self.client.push(push);
        }
        let mut home = self.home.lock();
        if home.shard == Some(shard) {
            self.client.push(push);
            home.next.iter_mut().for_each(|(_, overlap)| overlap.note_old(push));
        } else if let Some((_, overlap)) = home.next.as_mut().filter(|(next, _)| *next == shard) {
            overlap.note_new(push);
        }
    }

    fn shut_out(&self) {
        self.client.end(Ending::Killed);
    }
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.names.iter().all(BTreeSet::is_empty)
    }

    pub fn counts(&self) -> [usize; 3] {
        self.names.each_ref().map(BTreeSet::len)
    }

    /// As confirmations give it.
    fn tally(&self, topic: Topic) -> usize {
        let [channels, patterns, shard_channels] = self.counts();
        if topic == Topic::Shard { shard_channels } else { channels + patterns }
    }

    pub async fn follow(&mut self, map: &Arc<Map>) {
        if !self.is_placed_by(map) {
            // The feeds go on trying by themselves.
            _ = self.place(&[]).await;
        }
    }

    pub async fn log_in_as(&mut self, credentials: Option<Credentials>) {
        self.credentials = credentials;
        self.feeds.clear();
        self.placed_by = None;
        _ = self.place(&[]).await;
    }

    /// Whether the slots are where they were. Feeds follow a failover by themselves.
    fn is_placed_by(&self, map: &Arc<Map>) -> bool {
        let division = |map: &Map| map.shards.iter().map(|shard| (shard.id, shard.slots_revision)).collect::<Vec<_>>();
        self.placed_by.as_ref().is_some_and(|old| Arc::ptr_eq(old, map) || division(old) == division(map))
    }

    /// Has the nodes hold what is wanted of the `changed` subscriptions, and of all if slots have moved.
    async fn place(&mut self, changed: &[Subscription]) -> Result<(), Failure> {
        let directory = self.directory.clone();
        let mut maps = directory.map.subscribe();
        let attempts = async {
            loop {
                let map = maps.borrow_and_update().clone();
                tokio::select! {
                    biased;
                    () = self.place_by(&map, changed) => break,
                    _ = maps.changed() => {}
                }
            }
        };
        timeout(directory.timeout, attempts).await.map_err(|_| Failure::Down)
    }

    /// A subscription that moves is made at its new shard before it ends at the old one.
    async fn place_by(&mut self, map: &Arc<Map>, changed: &[Subscription]) {
        let mut concerned = BTreeSet::from_iter(changed.iter().cloned());
        if !self.is_placed_by(map) {
            self.placed_by = None;
            concerned.extend(self.feeds.values().flat_map(|held| held.subscriptions.iter().cloned()));
            concerned.extend(Topic::ALL.iter().flat_map(|&topic| self.names_of(topic).map(move |name| (topic, name))));
            self.feeds.retain(|shard, _| map.shard(*shard).is_some());
        }
        let Some(home) = map.owner(self.home_slot).map(|shard| shard.id) else { return std::future::pending().await };
        let is_moving = self.ear.turn_to(home);

        let mut additions = Vec::new();
        let mut removals = Vec::new();
        for shard in map.shards.iter().map(|shard| shard.id) {
            let (wanted, unwanted): (Vec<_>, Vec<_>) =
                concerned.iter().cloned().partition(|subscription| self.is_wanted_at(shard, subscription, map, home));
            if !wanted.is_empty() {
                let new = || Feed::new(self.directory.clone(), shard, self.credentials.clone(), self.ear.clone());
                let held =
                    self.feeds.entry(shard).or_insert_with(|| Held { feed: new(), subscriptions: BTreeSet::new() });
                let added = wanted.into_iter().filter(|it| held.subscriptions.insert(it.clone())).collect();
                additions.push((shard, added));
            }
            removals.push((shard, unwanted));
        }
        // A shard channel that has left is refused at its old shard, which would keep that feed from confirming anything.
        let is_shard_channel = |subscription: &mut Subscription| subscription.0 == Topic::Shard;
        let early: Vec<_> =
            removals.iter_mut().map(|(shard, all)| (*shard, all.extract_if(.., is_shard_channel).collect())).collect();
        let early = self.remove(early);
        let additions = additions.into_iter().map(|(shard, added)| self.feeds[&shard].feed.change(added, Vec::new()));
        let additions: Vec<_> = additions.collect();
        join_all(additions).await;
        if is_moving {
            sleep(OVERLAP).await;
            self.ear.settle();
        }
        let late = self.remove(removals);
        self.placed_by = Some(map.clone());
        join_all(early.into_iter().chain(late)).await;
    }

    fn remove(&mut self, removals: Vec<(ShardId, Vec<Subscription>)>) -> Vec<impl Future<Output = ()> + use<>> {
        let remove = |(shard, mut removed): (ShardId, Vec<Subscription>)| {
            let held = self.feeds.get_mut(&shard)?;
            removed.retain(|subscription| held.subscriptions.remove(subscription));
            (!removed.is_empty()).then(|| held.feed.change(Vec::new(), removed))
        };
        removals.into_iter().filter_map(remove).collect()
    }

    fn is_wanted_at(&self, shard: ShardId, (topic, name): &Subscription, map: &Map, home: ShardId) -> bool {
        let is_there = match topic {
            Topic::Shard => map.owner(key_slot(name)).is_some_and(|owner| owner.id == shard),
            Topic::Channel => shard == home || NOTIFICATION_PREFIXES.iter().any(|prefix| name.starts_with(prefix)),
            Topic::Pattern => shard == home || may_match_notifications(name),
        };
        is_there && self.names[*topic as usize].contains(name)
    }

    fn names_of(&self, topic: Topic) -> impl Iterator<Item = Bytes> {
        self.names[topic as usize].iter().cloned()
    }
}

fn may_match_notifications(pattern: &[u8]) -> bool {
    let literal = pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
    NOTIFICATION_PREFIXES.iter().any(|prefix| prefix.starts_with(literal) || literal.starts_with(prefix))
}

impl Client {
    pub(super) async fn subscribe(&mut self, topic: Topic, names: Args<'_>) -> Outcome {
        let subscriptions = self.subscriptions.get_or_insert_with(|| {
            Box::new(Subscriptions {
                directory: self.upstream.directory.clone(),
                credentials: self.upstream.login.credentials.clone(),
                home_slot: self.upstream.directory.map().home_of(self.upstream.database),
                names: Default::default(),
                feeds: BTreeMap::new(),
                ear: Arc::new(Ear { client: self.front.handle.clone(), home: Mutex::default() }),
                placed_by: None,
            })
        });
        let reply = &mut self.front.connection.output.reply;
        let mut confirmations = Reply::new(reply.protocol);
        let mut added = Vec::new();
        for name in names.map(Bytes::copy_from_slice) {
            if subscriptions.names[topic as usize].insert(name.clone()) {
                added.push((topic, name.clone()));
            }
            confirm(&mut confirmations, topic.words().subscribe, Some(&name), subscriptions.tally(topic));
        }
        // Some shards may have taken them and others not, and their messages must not reach a client that was refused.
        subscriptions.place(&added).await.inspect_err(|_| self.is_closing = true)?;
        reply.take_from(&mut confirmations);
        Ok(())
    }

    pub(super) async fn unsubscribe(&mut self, topic: Topic, names: Args<'_>) -> Outcome {
        let word = topic.words().unsubscribe;
        let mut names: Vec<_> = names.map(Bytes::copy_from_slice).collect();
        let mut confirmations = Reply::new(self.reply().protocol);
        let mut removed = Vec::new();
        if names.is_empty() {
            names.extend(self.subscriptions.iter().flat_map(|subscriptions| subscriptions.names_of(topic)));
        }
        let tally = |subscriptions: &Option<Box<Subscriptions>>| subscriptions.as_ref().map_or(0, |it| it.tally(topic));
        if names.is_empty() {
            confirm(&mut confirmations, word, None, tally(&self.subscriptions));
        }
        for name in names {
            if self.subscriptions.as_mut().is_some_and(|it| it.names[topic as usize].remove(&name)) {
                removed.push((topic, name.clone()));
            }
            confirm(&mut confirmations, word, Some(&name), tally(&self.subscriptions));
        }
        if let Some(subscriptions) = &mut self.subscriptions {
            subscriptions.place(&removed).await.inspect_err(|_| self.is_closing = true)?;
        }
        // No message may follow the confirmation.
        self.front.take_pushes();
        self.reply().take_from(&mut confirmations);
        Ok(())
    }
}
