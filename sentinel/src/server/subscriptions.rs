//! A client's subscriptions to the sentinel's events.

use std::collections::BTreeSet;
use std::sync::Arc;

use picket_protocol::glob;
use picket_protocol::resp::{Args, Reply};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{Receiver, Sender};

use super::rejection::Done;
use crate::notice::Notice;

/// A sentinel has a dozen or so channels. These bounds keep one client from slowing the thread that fails over.
const MOST_SUBSCRIPTIONS: usize = 256;
const LONGEST_NAME: usize = 256;

#[derive(Default)]
pub struct Subscriptions {
    channels: BTreeSet<Vec<u8>>,
    patterns: BTreeSet<Vec<u8>>,
    /// Present while there is any subscription.
    feed: Option<Receiver<Arc<Notice>>>,
}

#[derive(Clone, Copy)]
pub enum Target {
    Channel,
    Pattern,
}

impl Subscriptions {
    /// Whether the client is limited to the commands of a subscriber, as it is in RESP2.
    pub fn confine(&self, reply: &Reply) -> bool {
        self.feed.is_some() && !reply.is_resp3()
    }

    /// Waits for the next notice, and writes it once for each subscription that it matches. It fails if the client has
    /// fallen so far behind that it missed some. Safe to cancel.
    pub async fn deliver(&mut self, reply: &mut Reply) -> Result<(), RecvError> {
        let Some(feed) = &mut self.feed else { return std::future::pending().await };
        let notice = feed.recv().await?;
        let channel = notice.channel.as_bytes();
        let text = notice.text.as_bytes();
        let mut push = |words: &[&[u8]]| {
            reply.push(words.len());
            for word in words {
                reply.bulk(word);
            }
        };
        if self.channels.contains(channel) {
            push(&[b"message", channel, text]);
        }
        for pattern in self.patterns.iter().filter(|pattern| glob::matches(pattern, channel)) {
            push(&[b"pmessage", pattern, channel, text]);
        }
        Ok(())
    }

    pub fn subscribe(&mut self, notices: &Sender<Arc<Notice>>, target: Target, names: Args, reply: &mut Reply) -> Done {
        if self.count() + names.len() > MOST_SUBSCRIPTIONS || names.into_iter().any(|name| name.len() > LONGEST_NAME) {
            return Err("ERR a sentinel allows a client 256 subscriptions, with names of up to 256 bytes".into());
        }
        self.feed.get_or_insert_with(|| notices.subscribe());
        for name in names {
            self.names(target).insert(name.to_vec());
            self.confirm(reply, target, "subscribe", Some(name));
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, target: Target, names: Args, reply: &mut Reply) -> Done {
        let names: Vec<_> = match names.is_empty() {
            true => self.names(target).iter().cloned().collect(),
            false => names.map(<[u8]>::to_vec).collect(),
        };
        if names.is_empty() {
            self.confirm(reply, target, "unsubscribe", None);
        }
        for name in &names {
            self.names(target).remove(name);
            self.confirm(reply, target, "unsubscribe", Some(name));
        }
        if self.count() == 0 {
            self.feed = None;
        }
        Ok(())
    }

    fn count(&self) -> usize {
        self.channels.len() + self.patterns.len()
    }

    fn names(&mut self, target: Target) -> &mut BTreeSet<Vec<u8>> {
        match target {
            Target::Channel => &mut self.channels,
            Target::Pattern => &mut self.patterns,
        }
    }

    fn confirm(&self, reply: &mut Reply, target: Target, verb: &str, name: Option<&[u8]>) {
        reply.push(3);
        match target {
            Target::Channel => reply.bulk(verb),
            Target::Pattern => reply.bulk(format!("p{verb}")),
        }
        reply.bulk_or_null(name);
        reply.count(self.count());
    }
}
