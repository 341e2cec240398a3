//! Client-side caching: remembers who has read which keys, and tells them when those change.

use std::collections::{BTreeMap, BTreeSet};

use picket_commands::connection::Interest;
use picket_protocol::resp::{Protocol, Reply};

use super::{Client, ClientKey, ClientRef, Clients};
use crate::event::{Event, EventClass};
use crate::structures::garbage::Garbage;

/// What a client has asked for with CLIENT TRACKING ON.
pub(crate) struct Tracker {
    pub interest: Interest,
    /// The client that is told in its place.
    pub redirect: Option<ClientRef>,
    pub has_lost_redirect: bool,
    /// It is not told of its own changes.
    pub no_loop: bool,
    /// CLIENT CACHING has made an exception of the next command.
    pub makes_exception: bool,
    pub prefixes: BTreeSet<Vec<u8>>,
}

#[derive(Default)]
pub struct Tracking {
    /// Each key's readers, in order. Those that have left are weeded out only when the key changes.
    readers: BTreeMap<Vec<u8>, Vec<ClientRef>>,
    reader_count: usize,
    /// When the table is full, the keys from here on are the next to be invalidated.
    next_to_forget: Vec<u8>,
    broadcasts: BTreeMap<Vec<u8>, Broadcast>,
    has_news: bool,
    trackers: BTreeSet<ClientKey>,
}

#[derive(Default)]
struct Broadcast {
    audience: BTreeSet<ClientKey>,
    /// The keys that have changed in this batch, each with its author.
    news: BTreeMap<Vec<u8>, Option<ClientKey>>,
}

/// For INFO.
pub struct TrackingCounts {
    pub clients: usize,
    pub keys: usize,
    pub items: usize,
    pub prefixes: usize,
}

impl Tracker {
    /// Whether the client caches what its present command reads.
    pub fn caches_reads(&self) -> bool {
        match self.interest {
            Interest::Reads => true,
            Interest::OptIn => self.makes_exception,
            Interest::OptOut => !self.makes_exception,
            Interest::Broadcast => false,
        }
    }
}

impl Client {
    /// The id of the client that gets its invalidations: 0 for itself, and -1 if it tracks nothing.
    pub fn redirect_id(&self) -> i64 {
        self.tracker.as_ref().map_or(-1, |tracker| tracker.redirect.map_or(0, |target| target.id as i64))
    }
}

impl Tracking {
    pub fn counts(&self) -> TrackingCounts {
        let Self { readers, reader_count, broadcasts, trackers, .. } = self;
        TrackingCounts {
            clients: trackers.len(),
            keys: readers.len(),
            items: *reader_count,
            prefixes: broadcasts.len(),
        }
    }

    #[inline]
    pub(crate) fn is_in_use(&self) -> bool {
        !self.trackers.is_empty()
    }

    /// Replaces what the client had asked for before, with more prefixes if any.
    pub(crate) fn start(&mut self, clients: &mut Clients, client: ClientKey, tracker: Tracker) {
        for prefix in &tracker.prefixes {
            self.broadcasts.entry(prefix.clone()).or_default().audience.insert(client);
        }
        self.trackers.insert(client);
        clients[client].tracker = Some(Box::new(tracker));
    }

    pub(crate) fn remember(&mut self, key: &[u8], reader: ClientRef) {
        let Some(readers) = self.readers.get_mut(key) else {
            self.readers.insert(key.to_vec(), vec![reader]);
            self.reader_count += 1;
            return;
        };
        // A client takes the place of the one that had its key before, which bounds the list.
        match readers.binary_search_by_key(&reader.key, |known| known.key) {
            Ok(index) => readers[index] = reader,
            Err(index) => {
                readers.insert(index, reader);
                self.reader_count += 1;
            }
        }
    }

    /// `author` is the tracking client whose command made the change.
    pub(crate) fn invalidate(&mut self, clients: &mut Clients, key: &[u8], event: Event, author: Option<ClientKey>) {
        let is_commanded = !matches!(event.class, EventClass::Expired | EventClass::Evicted);
        let author = author.filter(|_| is_commanded);
        for (_, broadcast) in self.broadcasts.iter_mut().filter(|(prefix, _)| key.starts_with(prefix)) {
            // A key that two have changed is news to both.
            let earlier = broadcast.news.entry(key.to_vec()).or_insert(author);
            *earlier = earlier.filter(|_| *earlier == author);
            self.has_news = true;
        }
        self.tell_readers(clients, key, author);
    }

    pub(crate) fn invalidate_everything(&mut self, clients: &mut Clients, garbage: &mut Vec<Garbage>) {
        self.forget_readers(garbage);
        self.trackers.iter().for_each(|&tracker| tell(clients, tracker, None));
    }

    /// Sends one message for each prefix under which keys have changed.
    #[inline]
    pub(crate) fn broadcast(&mut self, clients: &mut Clients) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        for Broadcast { audience, news } in self.broadcasts.values_mut() {
            let news = std::mem::take(news);
            for &client in audience.iter().filter(|_| !news.is_empty()) {
                let keys = news.iter().filter(|(_, author)| !ignores(clients, client, **author));
                let keys: Vec<_> = keys.map(|(key, _)| key.as_slice()).collect();
                if !keys.is_empty() {
                    tell(clients, client, Some(&keys));
                }
            }
        }
    }

    /// Makes room in a table that is over `limit`, by treating keys as changed. Zero is no limit.
    pub(crate) fn limit_keys(&mut self, clients: &mut Clients, limit: usize) {
        while limit != 0 && self.readers.len() > limit {
            let Self { readers, next_to_forget, .. } = self;
            let key = readers.range(std::mem::take(next_to_forget)..).next().map(|(key, _)| key.clone());
            if let Some(key) = key {
                self.tell_readers(clients, &key, None);
                self.next_to_forget = key;
            }
        }
    }

    pub(crate) fn stop(&mut self, clients: &mut Clients, client: ClientKey, garbage: &mut Vec<Garbage>) {
        let Some(tracker) = clients[client].tracker.take() else { return };
        for prefix in &tracker.prefixes {
            let audience = &mut self.broadcasts.get_mut(prefix).expect("a prefix has its audience").audience;
            audience.remove(&client);
            if audience.is_empty() {
                self.broadcasts.remove(prefix);
            }
        }
        self.trackers.remove(&client);
        if !self.is_in_use() {
            self.forget_readers(garbage);
        }
    }

    fn forget_readers(&mut self, garbage: &mut Vec<Garbage>) {
        if std::mem::take(&mut self.reader_count) > 0 {
            garbage.push(Garbage::in_parts(std::mem::take(&mut self.readers)));
        }
    }

    fn tell_readers(&mut self, clients: &mut Clients, key: &[u8], author: Option<ClientKey>) {
        for reader in self.readers.remove(key).unwrap_or_default() {
            self.reader_count -= 1;
            let tracker = clients.get(reader).and_then(|client| client.tracker.as_ref());
            if tracker.is_some_and(|tracker| tracker.interest != Interest::Broadcast)
                && !ignores(clients, reader.key, author)
            {
                tell(clients, reader.key, Some(&[key]));
            }
        }
    }
}

fn ignores(clients: &Clients, client: ClientKey, author: Option<ClientKey>) -> bool {
    author == Some(client) && clients[client].tracker.as_ref().is_some_and(|tracker| tracker.no_loop)
}

/// `None` stands for every key.
fn tell(clients: &mut Clients, client: ClientKey, keys: Option<&[&[u8]]>) {
    let redirect = clients[client].tracker.as_ref().and_then(|tracker| tracker.redirect);
    if let Some(lost) = redirect.filter(|&target| clients.get(target).is_none()) {
        let client = &mut clients[client];
        if let Some(tracker) = &mut client.tracker {
            tracker.has_lost_redirect = true;
        }
        if client.protocol() == Protocol::Resp3 {
            client.send(|pushes| {
                pushes.push(2);
                pushes.bulk("tracking-redir-broken");
                pushes.integer(lost.id as i64);
            });
        }
        return;
    }
    let limit = clients.push_limit;
    let target = &mut clients[redirect.map_or(client, |target| target.key)];
    let heading: &[_] = match target.pushes.protocol {
        Protocol::Resp3 => &["invalidate"],
        Protocol::Resp2 if redirect.is_some() && target.is_subscriber() => &["message", "__redis__:invalidate"],
        Protocol::Resp2 => return,
    };
    let mut message = Reply::new(target.pushes.protocol);
    heading.iter().for_each(|word| message.bulk(word));
    match keys {
        Some(keys) => message.bulks(keys),
        None => message.null(),
    }
    target.push(heading.len() + 1, message.since(0), limit);
}
