//! Who listens to which channels, and the delivery of messages to them.

pub mod recent;

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::AHashMap;
use arrayvec::ArrayVec;
use picket_commands::Millis;
use picket_protocol::glob;
use picket_protocol::resp::{Protocol, Reply, SharedBytes};
use picket_protocol::slot::{Slot, key_slot};

use self::recent::RecentMessages;
use super::{Client, ClientKey, Clients};
use crate::event::{Event, EventClass, EventFilter};

/// From this length on, the subscribers share one copy of a message.
const SHARED_MESSAGE: usize = 64 * 1024;

/// What a client can subscribe to. Each kind has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Topic {
    Channel,
    Pattern,
    /// A channel that belongs to a slot, as a key does.
    Shard,
}

impl Topic {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    pub fn words(self) -> Words {
        match self {
            Self::Channel => Words { subscribe: "subscribe", unsubscribe: "unsubscribe", message: "message" },
            Self::Pattern => Words { subscribe: "psubscribe", unsubscribe: "punsubscribe", message: "pmessage" },
            Self::Shard => Words { subscribe: "ssubscribe", unsubscribe: "sunsubscribe", message: "smessage" },
        }
    }
}

/// What each kind of push begins with.
pub struct Words {
    pub subscribe: &'static str,
    pub unsubscribe: &'static str,
    pub message: &'static str,
}

type Name = Arc<[u8]>;
/// By topic.
type Listeners = [AHashMap<Name, BTreeSet<ClientKey>>; 3];

#[derive(Default)]
pub struct PubSub {
    listeners: Listeners,
    /// The message that is being delivered, encoded once for all who get it.
    encoded: Reply,
    pub(crate) recent: RecentMessages,
}

/// One client's, by topic.
#[derive(Default)]
pub(crate) struct Subscriptions([BTreeSet<Name>; 3]);

impl Client {
    /// In RESP2 a subscriber could not tell replies from messages, so it may send few commands.
    #[inline]
    pub(crate) fn only_listens(&self) -> bool {
        self.is_subscriber() && self.protocol() == Protocol::Resp2
    }

    pub fn subscription_count(&self, topic: Topic) -> usize {
        self.subscriptions.as_ref().map_or(0, |names| names.0[topic as usize].len())
    }

    pub(crate) fn subscribed_to(&self, topic: Topic) -> impl Iterator<Item = &Name> {
        self.subscriptions.iter().flat_map(move |names| &names.0[topic as usize])
    }

    /// The number in the confirmations of `topic`.
    pub(crate) fn tally(&self, topic: Topic) -> usize {
        match topic {
            Topic::Shard => self.subscription_count(Topic::Shard),
            _ => self.subscription_count(Topic::Channel) + self.subscription_count(Topic::Pattern),
        }
    }
}

impl PubSub {
    /// How many names of that kind have subscribers.
    pub fn topic_count(&self, topic: Topic) -> usize {
        self.listeners[topic as usize].len()
    }

    /// Sends a message to this node's subscribers, and says to how many. Feeds are told its `number` first.
    pub(crate) fn deliver(
        &mut self,
        clients: &mut Clients,
        topic: Topic,
        channel: &[u8],
        message: &[u8],
        number: Option<u64>,
    ) -> usize {
        let Self { listeners, encoded, .. } = self;
        let mut count = 0;
        for (pattern, subscribers) in audiences(listeners, topic, channel) {
            if let Some(number) = number {
                tell_number(clients, subscribers, number);
            }
            count += fan_out(clients, subscribers, &words(topic, pattern, channel, message), encoded);
        }
        count
    }

    /// Tells the feeds the last number, if that is due. One that is still catching up has not heard all before it.
    pub(crate) fn announce_last_number(&mut self, clients: &mut Clients, now: Millis) {
        let Some(number) = self.recent.take_announcement(now) else { return };
        for client in clients.iter_mut().filter(|client| client.feed.is_some_and(|feed| feed.missed_after.is_none())) {
            client.send(|pushes| {
                pushes.push(2);
                pushes.bulk(recent::HEARD);
                pushes.integer(number.cast_signed());
            });
        }
    }

    pub(crate) fn reaches_feed(&self, clients: &Clients, topic: Topic, channel: &[u8]) -> bool {
        let mut subscribers = audiences(&self.listeners, topic, channel).flat_map(|(_, subscribers)| subscribers);
        self.recent.has_feeds() && subscribers.any(|&client| clients[client].feed.is_some())
    }

    /// Writes the recent messages after `number` that a subscription would have brought a feed.
    pub(crate) fn replay(&self, number: u64, topic: Topic, name: &[u8], reply: &mut Reply) {
        let pattern = (topic == Topic::Pattern).then_some(name);
        let is_heard = |message: &&recent::Message| match pattern {
            Some(pattern) => message.topic == Topic::Channel && glob::matches(pattern, &message.channel),
            None => message.topic == topic && *message.channel == *name,
        };
        for message in self.recent.after(number).filter(is_heard) {
            write_number(reply, message.number);
            let words = words(message.topic, pattern, &message.channel, &message.text);
            reply.push(words.len());
            words.iter().for_each(|word| reply.bulk(word));
        }
    }

    /// The names of that kind that have subscribers.
    pub(crate) fn names(&self, topic: Topic) -> impl Iterator<Item = &Name> {
        self.listeners[topic as usize].keys()
    }

    pub(crate) fn subscriber_count(&self, topic: Topic, name: &[u8]) -> usize {
        self.listeners[topic as usize].get(name).map_or(0, BTreeSet::len)
    }

    /// Those of the keyspace events in `filter` that some client could hear.
    #[inline]
    pub(crate) fn enabled_events(&self, filter: EventFilter) -> EventFilter {
        let is_published = filter.has(EventClass::Keyspace) || filter.has(EventClass::Keyevent);
        let has_listeners = || self.topic_count(Topic::Channel) + self.topic_count(Topic::Pattern) > 0;
        if is_published && has_listeners() { filter } else { EventFilter::default() }
    }

    pub(crate) fn publish_event(
        &mut self,
        clients: &mut Clients,
        enabled: EventFilter,
        db: usize,
        key: &[u8],
        event: Event,
    ) {
        let name = event.name.as_bytes();
        let mut digits = itoa::Buffer::new();
        let db = digits.format(db).as_bytes();
        for (class, prefix, subject, message) in
            [(EventClass::Keyspace, b"__keyspace@", key, name), (EventClass::Keyevent, b"__keyevent@", name, key)]
        {
            if enabled.has(class) {
                self.deliver(clients, Topic::Channel, &[prefix, db, b"__:", subject].concat(), message, None);
            }
        }
    }

    /// Tells the subscribers of shard channels whose slot has left that they are subscribed no more.
    pub(crate) fn end_shard_subscriptions(&mut self, clients: &mut Clients, has_left: impl Fn(Slot) -> bool) {
        let gone = self.listeners[Topic::Shard as usize].iter().filter(|(name, _)| has_left(key_slot(name)));
        for (name, subscribers) in
            gone.map(|(name, subscribers)| (name.clone(), subscribers.clone())).collect::<Vec<_>>()
        {
            for client in subscribers {
                self.unsubscribe(clients, client, Topic::Shard, &name);
                let tally = clients[client].tally(Topic::Shard);
                clients[client].send(|pushes| confirm(pushes, Topic::Shard.words().unsubscribe, Some(&name), tally));
            }
        }
    }

    pub(crate) fn end_subscriptions(&mut self, clients: &mut Clients, client: ClientKey) {
        for topic in Topic::ALL {
            for name in clients[client].subscribed_to(topic).cloned().collect::<Vec<_>>() {
                self.unsubscribe(clients, client, topic, &name);
            }
        }
    }

    pub(crate) fn subscribe(&mut self, clients: &mut Clients, client: ClientKey, topic: Topic, name: &[u8]) {
        let listeners = self.listeners[topic as usize].entry(name.into());
        clients[client].subscriptions.get_or_insert_default().0[topic as usize].insert(listeners.key().clone());
        listeners.or_default().insert(client);
    }

    pub(crate) fn unsubscribe(&mut self, clients: &mut Clients, client: ClientKey, topic: Topic, name: &[u8]) {
        let own = &mut clients[client].subscriptions;
        let listeners = &mut self.listeners[topic as usize];
        let (Some(names), Some(subscribers)) = (own.as_mut(), listeners.get_mut(name)) else { return };
        names.0[topic as usize].remove(name);
        own.take_if(|names| names.0.iter().all(BTreeSet::is_empty));
        subscribers.remove(&client);
        if subscribers.is_empty() {
            listeners.remove(name);
        }
    }
}

/// Those who hear a channel: by its name, and then by each pattern.
fn audiences<'a>(
    listeners: &'a Listeners,
    topic: Topic,
    channel: &'a [u8],
) -> impl Iterator<Item = (Option<&'a [u8]>, &'a BTreeSet<ClientKey>)> {
    let by_name = listeners[topic as usize].get(channel).map(|subscribers| (None, subscribers));
    let patterns = (topic == Topic::Channel).then_some(&listeners[Topic::Pattern as usize]).into_iter().flatten();
    let by_pattern = patterns.filter(move |(pattern, _)| glob::matches(pattern, channel));
    by_name.into_iter().chain(by_pattern.map(|(pattern, subscribers)| (Some(&**pattern), subscribers)))
}

/// Of the push that carries a message.
fn words<'a>(topic: Topic, pattern: Option<&'a [u8]>, channel: &'a [u8], message: &'a [u8]) -> ArrayVec<&'a [u8], 4> {
    let kind = if pattern.is_some() { Topic::Pattern } else { topic }.words().message.as_bytes();
    [kind].into_iter().chain(pattern).chain([channel, message]).collect()
}

fn tell_number(clients: &mut Clients, subscribers: &BTreeSet<ClientKey>, number: u64) {
    for &client in subscribers {
        if clients[client].feed.is_some() {
            clients[client].send(|pushes| write_number(pushes, number));
        }
    }
}

fn write_number(reply: &mut Reply, number: u64) {
    reply.push(1);
    reply.integer(number.cast_signed());
}

fn fan_out(clients: &mut Clients, to: &BTreeSet<ClientKey>, words: &[&[u8]], encoded: &mut Reply) -> usize {
    let limit = clients.push_limit;
    words.iter().for_each(|word| encoded.bulk(word));
    let len = encoded.len();
    if len < SHARED_MESSAGE {
        for &client in to {
            clients[client].push(words.len(), encoded.since(0), limit);
        }
        encoded.clear();
        encoded.shrink_to(SHARED_MESSAGE);
    } else {
        // All handles are made first, since a client's part of the memory depends on how many there are.
        let handles = vec![SharedBytes::from(encoded.take().into_vec()); to.len()];
        for (&client, message) in to.iter().zip(handles) {
            clients[client].push_with(words.len(), len, limit, |pushes| pushes.share(message));
        }
    }
    to.len()
}

pub fn confirm(reply: &mut Reply, word: &str, name: Option<&[u8]>, tally: usize) {
    reply.push(3);
    reply.bulk(word);
    reply.bulk_or_null(name);
    reply.count(tally);
}
