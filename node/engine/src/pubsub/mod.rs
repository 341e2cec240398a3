//! Who listens to which channels, and the delivery of messages to them.

mod commands;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Waker;

use ahash::AHashMap;
pub(crate) use commands::FAMILY;
use picket_protocol::glob;
use picket_protocol::resp::{Protocol, Reply, encode_command};
use picket_protocol::slot::{Slot, key_slot};

use crate::clients::{Client, ClientKey, Clients};
use crate::command::{Error, Resolved};
use crate::engine::Engine;
use crate::keyspace::{Event, EventClass, EventFilter};

/// Messages for other nodes are dropped while this many bytes of them wait to be taken.
const MAX_OUTBOX: usize = 32 << 20;

/// What a client can subscribe to. Each kind has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    /// A channel that belongs to a slot, as a key does.
    Shard,
}

impl Topic {
    const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];

    /// The words that tell of a subscription, of its end, and of a message.
    fn words(self) -> [&'static str; 3] {
        match self {
            Self::Channel => ["subscribe", "unsubscribe", "message"],
            Self::Pattern => ["psubscribe", "punsubscribe", "pmessage"],
            Self::Shard => ["ssubscribe", "sunsubscribe", "smessage"],
        }
    }
}

type Name = Arc<[u8]>;

#[derive(Default)]
pub(crate) struct PubSub {
    /// By topic.
    listeners: [AHashMap<Name, BTreeSet<ClientKey>>; 3],
    /// The message that is being delivered, encoded once for all who get it.
    encoded: Reply,
    outbox: Outbox,
}

/// PUBLISH commands, one after the other.
#[derive(Default)]
pub struct Messages {
    pub commands: Vec<u8>,
    pub count: u64,
}

/// What the other nodes of a cluster have yet to be sent.
#[derive(Default)]
struct Outbox {
    messages: Messages,
    /// Whether a message may tell of a change, and so must not leave before that is safe.
    follows_data: bool,
    courier: Option<Waker>,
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

    /// Like [`send`](Self::send), but a client that would then have more than `limit` of pushes waiting is closed instead.
    #[inline]
    pub(crate) fn push(&mut self, items: usize, encoded: &[u8], limit: usize) {
        if limit != 0 && self.pushes.bytes.len() + encoded.len() > limit {
            (self.pushes.bytes, self.is_overrun) = (Vec::new(), true);
            self.close();
        } else if !self.is_closing {
            self.send(|pushes| {
                pushes.push(items);
                pushes.raw(encoded);
            });
        }
    }

    /// The number in the confirmations of `topic`.
    fn tally(&self, topic: Topic) -> usize {
        match topic {
            Topic::Shard => self.subscription_count(Topic::Shard),
            _ => self.subscription_count(Topic::Channel) + self.subscription_count(Topic::Pattern),
        }
    }
}

impl Engine {
    /// How many names of that kind have subscribers.
    pub fn topic_count(&self, topic: Topic) -> usize {
        self.pubsub.listeners[topic as usize].len()
    }

    /// Sends a message to this node's subscribers, and says to how many.
    pub fn deliver(&mut self, topic: Topic, channel: &[u8], message: &[u8]) -> usize {
        let (PubSub { listeners, encoded, .. }, limit) = (&mut self.pubsub, self.db.settings.pubsub_output_limit);
        let mut send = |to, words: &[&[u8]]| fan_out(&mut self.clients, to, words, encoded, limit);
        let mut count = 0;
        if let Some(subscribers) = listeners[topic as usize].get(channel) {
            count += send(subscribers, &[topic.words()[2].as_bytes(), channel, message]);
        }
        if topic == Topic::Channel {
            for (pattern, subscribers) in &listeners[Topic::Pattern as usize] {
                if glob::matches(pattern, channel) {
                    count += send(subscribers, &[Topic::Pattern.words()[2].as_bytes(), pattern, channel, message]);
                }
            }
        }
        count
    }

    /// Takes the PUBLISH commands that are for the other nodes of the cluster. `courier` is woken when there are more.
    pub fn take_outbox(&mut self, courier: &Waker) -> Messages {
        self.pubsub.outbox.courier = Some(courier.clone());
        if std::mem::take(&mut self.pubsub.outbox.follows_data) {
            self.touched_data = true;
            self.db.changes.claims.see_all();
        }
        std::mem::take(&mut self.pubsub.outbox.messages)
    }

    fn post(&mut self, channel: &[u8], message: &[u8]) {
        let Outbox { messages, follows_data, courier: Some(courier) } = &mut self.pubsub.outbox else { return };
        if messages.count == 0 {
            courier.wake_by_ref();
        }
        if messages.commands.len() < MAX_OUTBOX {
            encode_command(&mut messages.commands, [b"PUBLISH", channel, message]);
            messages.count += 1;
            *follows_data |= self.touched_data || self.depth > 1;
        } else {
            self.stats.dropped_messages += 1;
        }
    }

    #[cold]
    pub(crate) fn refuse_subscriber(&self, resolved: Resolved) -> Error {
        let rule = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
        format!("ERR Can't execute '{}': {rule}", self.commands.full_name(resolved.id)).into()
    }

    /// The keyspace events that some client could hear.
    pub(crate) fn enabled_events(&self) -> EventFilter {
        let filter = self.db.settings.notify_keyspace_events;
        let is_published = filter.has(EventClass::Keyspace) || filter.has(EventClass::Keyevent);
        let has_listeners = self.topic_count(Topic::Channel) + self.topic_count(Topic::Pattern) > 0;
        if is_published && has_listeners { filter } else { EventFilter::default() }
    }

    pub(crate) fn publish_event(&mut self, db: usize, key: &[u8], event: Event) {
        let (name, mut digits) = (event.name.as_bytes(), itoa::Buffer::new());
        let db = digits.format(db).as_bytes();
        for (class, prefix, subject, message) in
            [(EventClass::Keyspace, b"__keyspace@", key, name), (EventClass::Keyevent, b"__keyevent@", name, key)]
        {
            if self.db.changes.enabled_events.has(class) {
                self.deliver(Topic::Channel, &[prefix, db, b"__:", subject].concat(), message);
            }
        }
    }

    /// Tells the subscribers of shard channels whose slot has left that they are subscribed no more.
    pub(crate) fn end_shard_subscriptions(&mut self, has_left: impl Fn(Slot) -> bool) {
        let gone = self.pubsub.listeners[Topic::Shard as usize].iter().filter(|(name, _)| has_left(key_slot(name)));
        for (name, clients) in gone.map(|(name, clients)| (name.clone(), clients.clone())).collect::<Vec<_>>() {
            for client in clients {
                self.unsubscribe(client, Topic::Shard, &name);
                let tally = self.clients[client].tally(Topic::Shard);
                self.clients[client].send(|pushes| confirm(pushes, Topic::Shard.words()[1], Some(&name), tally));
            }
        }
    }

    pub(crate) fn end_subscriptions(&mut self, client: ClientKey) {
        for topic in Topic::ALL {
            for name in self.clients[client].subscribed_to(topic).cloned().collect::<Vec<_>>() {
                self.unsubscribe(client, topic, &name);
            }
        }
    }

    fn subscribe(&mut self, client: ClientKey, topic: Topic, name: &[u8]) {
        let listeners = self.pubsub.listeners[topic as usize].entry(name.into());
        self.clients[client].subscriptions.get_or_insert_default().0[topic as usize].insert(listeners.key().clone());
        listeners.or_default().insert(client);
        self.note_observers();
    }

    fn unsubscribe(&mut self, client: ClientKey, topic: Topic, name: &[u8]) {
        let (own, listeners) = (&mut self.clients[client].subscriptions, &mut self.pubsub.listeners[topic as usize]);
        let (Some(names), Some(subscribers)) = (own.as_mut(), listeners.get_mut(name)) else { return };
        names.0[topic as usize].remove(name);
        own.take_if(|names| names.0.iter().all(BTreeSet::is_empty));
        subscribers.remove(&client);
        if subscribers.is_empty() {
            listeners.remove(name);
            self.note_observers();
        }
    }
}

fn fan_out(
    clients: &mut Clients,
    to: &BTreeSet<ClientKey>,
    words: &[&[u8]],
    encoded: &mut Reply,
    limit: usize,
) -> usize {
    words.iter().for_each(|word| encoded.bulk(word));
    to.iter().for_each(|&client| clients[client].push(words.len(), &encoded.bytes, limit));
    encoded.bytes.clear();
    encoded.bytes.shrink_to(64 * 1024);
    to.len()
}

fn confirm(reply: &mut Reply, word: &str, name: Option<&[u8]>, tally: usize) {
    reply.push(3);
    reply.bulk(word);
    reply.bulk_or_null(name);
    reply.count(tally);
}
