//! Client-side caching: remembers who has read which keys, and tells them when those change.

mod commands;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use commands::{CACHING, GETREDIR, TRACKING, TRACKINGINFO};
use picket_protocol::resp::{Args, Protocol, Reply};

use crate::clients::{Client, ClientKey, ClientRef};
use crate::command::{Flags, Resolved};
use crate::engine::Engine;
use crate::keyspace::{Event, EventClass};

/// Which keys a client wants to hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    /// Those that it has read.
    Reads,
    /// Those that it has read just after CLIENT CACHING YES.
    OptIn,
    /// Those that it has read, except just after CLIENT CACHING NO.
    OptOut,
    /// All that begin with one of its prefixes.
    Broadcast,
}

/// What a client has asked for with CLIENT TRACKING ON.
pub(crate) struct Tracker {
    pub interest: Interest,
    /// The client that is told in its place.
    pub redirect: Option<ClientRef>,
    pub has_lost_redirect: bool,
    /// It is not told of its own changes.
    no_loop: bool,
    /// CLIENT CACHING has made an exception of the next command.
    makes_exception: bool,
    prefixes: BTreeSet<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Tracking {
    /// Each key's readers, in order. Those that have left are weeded out only when the key changes.
    readers: BTreeMap<Vec<u8>, Vec<ClientRef>>,
    reader_count: usize,
    /// When the table is full, the keys from here on are the next to be invalidated.
    next_to_forget: Vec<u8>,
    broadcasts: BTreeMap<Vec<u8>, Broadcast>,
    has_news: bool,
    trackers: BTreeSet<ClientKey>,
    /// The tracking client whose changes are being announced.
    author: Option<ClientKey>,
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

impl Tracking {
    pub fn is_in_use(&self) -> bool {
        !self.trackers.is_empty()
    }
}

impl Client {
    /// The id of the client that gets its invalidations: 0 for itself, and -1 if it tracks nothing.
    pub fn redirect_id(&self) -> i64 {
        self.tracker.as_ref().map_or(-1, |tracker| tracker.redirect.map_or(0, |target| target.id as i64))
    }
}

impl Engine {
    pub fn tracking_counts(&self) -> TrackingCounts {
        let Tracking { readers, reader_count, broadcasts, trackers, .. } = &self.tracking;
        TrackingCounts {
            clients: trackers.len(),
            keys: readers.len(),
            items: *reader_count,
            prefixes: broadcasts.len(),
        }
    }

    /// After each command of a client that tracks.
    #[cold]
    pub(crate) fn track(&mut self, key: ClientKey, resolved: Resolved, request: Args) {
        self.tracking.author = Some(key);
        self.notify_observers();
        self.tracking.author = None;

        let (client, command) = (&mut self.clients[key], resolved.command);
        let Some(tracker) = &mut client.tracker else { return };
        let caches = match tracker.interest {
            Interest::Reads => true,
            Interest::OptIn => tracker.makes_exception,
            Interest::OptOut => !tracker.makes_exception,
            Interest::Broadcast => false,
        };
        // An exception covers a whole script or transaction.
        tracker.makes_exception &= self.depth > 0 || client.transaction.is_some() || command.name == CACHING.name;
        if caches && command.flags.contains(Flags::READONLY) && !command.flags.contains(Flags::RUNS_COMMANDS) {
            let reader = ClientRef { key, id: client.id };
            command.keys.of(request).for_each(|read| self.tracking.remember(read, reader));
            self.limit_tracked_keys();
        }
    }

    pub(crate) fn invalidate(&mut self, key: &[u8], event: Event) {
        let is_commanded = !matches!(event.class, EventClass::Expired | EventClass::Evicted);
        let author = self.tracking.author.filter(|_| is_commanded);
        for (_, broadcast) in self.tracking.broadcasts.iter_mut().filter(|(prefix, _)| key.starts_with(prefix)) {
            // A key that two have changed is news to both.
            let earlier = broadcast.news.entry(key.to_vec()).or_insert(author);
            *earlier = earlier.filter(|_| *earlier == author);
            self.tracking.has_news = true;
        }
        self.tell_readers(key, author);
    }

    pub(crate) fn invalidate_everything(&mut self) {
        self.forget_readers();
        self.tracking.trackers.clone().into_iter().for_each(|tracker| self.tell(tracker, None));
    }

    /// Sends one message for each prefix under which keys have changed.
    #[inline]
    pub(crate) fn broadcast_invalidations(&mut self) {
        if !std::mem::take(&mut self.tracking.has_news) {
            return;
        }
        let mut broadcasts = std::mem::take(&mut self.tracking.broadcasts);
        for Broadcast { audience, news } in broadcasts.values_mut() {
            let news = std::mem::take(news);
            for &client in audience.iter().filter(|_| !news.is_empty()) {
                let keys = news.iter().filter(|(_, author)| !self.ignores(client, **author));
                let keys: Vec<_> = keys.map(|(key, _)| key.as_slice()).collect();
                if !keys.is_empty() {
                    self.tell(client, Some(&keys));
                }
            }
        }
        self.tracking.broadcasts = broadcasts;
    }

    /// Makes room in a table that is over its limit, by treating keys as changed.
    pub(crate) fn limit_tracked_keys(&mut self) {
        let limit = self.db.settings.tracking_table_max_keys;
        while limit != 0 && self.tracking.readers.len() > limit {
            let Tracking { readers, next_to_forget, .. } = &mut self.tracking;
            let key = readers.range(std::mem::take(next_to_forget)..).next().map(|(key, _)| key.clone());
            if let Some(key) = key {
                self.tell_readers(&key, None);
                self.tracking.next_to_forget = key;
            }
        }
    }

    pub(crate) fn stop_tracking(&mut self, client: ClientKey) {
        let Some(tracker) = self.clients[client].tracker.take() else { return };
        for prefix in &tracker.prefixes {
            let audience = &mut self.tracking.broadcasts.get_mut(prefix).expect("a prefix has its audience").audience;
            audience.remove(&client);
            if audience.is_empty() {
                self.tracking.broadcasts.remove(prefix);
            }
        }
        self.tracking.trackers.remove(&client);
        if !self.tracking.is_in_use() {
            self.forget_readers();
        }
        self.note_observers();
    }

    fn forget_readers(&mut self) {
        if std::mem::take(&mut self.tracking.reader_count) > 0 {
            self.db.changes.garbage.push(crate::Garbage::in_parts(std::mem::take(&mut self.tracking.readers)));
        }
    }

    fn tell_readers(&mut self, key: &[u8], author: Option<ClientKey>) {
        for reader in self.tracking.readers.remove(key).unwrap_or_default() {
            self.tracking.reader_count -= 1;
            let tracker = self.clients.get(reader).and_then(|client| client.tracker.as_ref());
            if tracker.is_some_and(|tracker| tracker.interest != Interest::Broadcast)
                && !self.ignores(reader.key, author)
            {
                self.tell(reader.key, Some(&[key]));
            }
        }
    }

    fn ignores(&self, client: ClientKey, author: Option<ClientKey>) -> bool {
        author == Some(client) && self.clients[client].tracker.as_ref().is_some_and(|tracker| tracker.no_loop)
    }

    /// `None` stands for every key.
    fn tell(&mut self, client: ClientKey, keys: Option<&[&[u8]]>) {
        let redirect = self.clients[client].tracker.as_ref().and_then(|tracker| tracker.redirect);
        if let Some(lost) = redirect.filter(|&target| self.clients.get(target).is_none()) {
            let client = &mut self.clients[client];
            client.tracker.iter_mut().for_each(|tracker| tracker.has_lost_redirect = true);
            if client.protocol() == Protocol::Resp3 {
                client.send(|pushes| {
                    pushes.push(2);
                    pushes.bulk("tracking-redir-broken");
                    pushes.integer(lost.id as i64);
                });
            }
            return;
        }
        let target = &mut self.clients[redirect.map_or(client, |target| target.key)];
        let heading: &[_] = match target.protocol() {
            Protocol::Resp3 => &["invalidate"],
            Protocol::Resp2 if redirect.is_some() && target.is_subscriber() => &["message", "__redis__:invalidate"],
            Protocol::Resp2 => return,
        };
        let mut message = Reply::new(target.protocol());
        heading.iter().for_each(|word| message.bulk(word));
        match keys {
            Some(keys) => message.bulks(keys),
            None => message.null(),
        }
        target.push(heading.len() + 1, &message.bytes, self.db.settings.pubsub_output_limit);
    }
}

impl Tracking {
    fn remember(&mut self, key: &[u8], reader: ClientRef) {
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
}
