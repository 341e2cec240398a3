//! The latest messages, for gateways whose subscribers may have missed them.
//!
//! A subscriber behind a gateway does not see its connection to a node break, so it cannot make up for what it missed
//! then. Its gateway's connection is a *feed*. A message for a feed is numbered and logged, and so is at the successor too. A
//! feed that connects anew says which number it has last heard, and gets those after it as it subscribes again. If any
//! of them is gone, it is refused. So that a feed of a quiet channel is not, all feeds are told the last number now and then.

use std::collections::VecDeque;

use picket_commands::Millis;

use super::Topic;

/// `number topic channel message`
pub const MESSAGE: &str = "picket.message";
/// The push `heard number` tells a feed that it has been sent all its messages up to that number.
pub const HEARD: &str = "heard";

const MOST_BYTES: usize = 4 << 20;
const LARGEST: usize = MOST_BYTES / 4;
/// How long a message is kept, and so how long a feed may take to come back.
const LIFETIME: Millis = 60_000;
/// Feeds are told the last number long before the message that has it is dropped.
const ANNOUNCE_AFTER_BYTES: usize = MOST_BYTES / 4;
const ANNOUNCE_AFTER: Millis = LIFETIME / 12;
/// Numbers start from the time, so that they rise even from a log that lacks the last of them.
const NUMBERS_A_MILLISECOND: u64 = 1 << 20;

#[derive(Default)]
pub struct RecentMessages {
    /// In the order of their numbers.
    messages: VecDeque<Message>,
    bytes: usize,
    last_number: u64,
    feeds: usize,
    /// When a feed last left, or this node began to serve.
    expects_feeds_since: Option<Millis>,
    /// A feed that comes back may have missed a message with this number for good.
    last_lost: u64,
    announcement: Announcement,
}

/// The last time that all feeds were told the last number.
#[derive(Default)]
struct Announcement {
    number: u64,
    at: Millis,
    bytes_since: usize,
}

pub(crate) struct Message {
    pub number: u64,
    pub at: Millis,
    pub topic: Topic,
    pub channel: Box<[u8]>,
    pub text: Box<[u8]>,
}

/// The state of a client that is a feed.
#[derive(Clone, Copy)]
pub(crate) struct Feed {
    /// While it sets its subscriptions up again: the last number that it has heard.
    pub missed_after: Option<u64>,
}

impl Message {
    fn memory(&self) -> usize {
        size_of::<Self>() + self.channel.len() + self.text.len()
    }
}

impl RecentMessages {
    pub(crate) fn has_feeds(&self) -> bool {
        self.feeds > 0
    }

    pub(crate) fn add_feed(&mut self) {
        self.feeds += 1;
    }

    pub(crate) fn remove_feed(&mut self, now: Millis, is_overrun: bool) {
        self.feeds -= 1;
        if is_overrun {
            self.last_lost = self.next_number(now);
        }
        self.expect_feeds(now);
    }

    /// For a while, any message may be one that a feed comes back for.
    pub(crate) fn expect_feeds(&mut self, now: Millis) {
        self.expects_feeds_since = Some(now);
    }

    pub(crate) fn expects_feeds(&self, now: Millis) -> bool {
        self.expects_feeds_since.is_some_and(|since| now < since + LIFETIME)
    }

    pub(crate) fn has_lost_any_after(&self, number: u64) -> bool {
        number < self.last_lost
    }

    pub(crate) fn next_number(&mut self, now: Millis) -> u64 {
        self.last_number = (self.last_number + 1).max(now * NUMBERS_A_MILLISECOND);
        self.last_number
    }

    /// Keeps a message, unless it is too large, and returns its number.
    pub(crate) fn add(&mut self, at: Millis, topic: Topic, channel: &[u8], text: &[u8]) -> Option<u64> {
        let number = self.next_number(at);
        self.announcement.bytes_since += size_of::<Message>() + channel.len() + text.len();
        if channel.len() + text.len() > LARGEST {
            self.last_lost = number;
            return None;
        }
        self.push(Message { number, at, topic, channel: channel.into(), text: text.into() });
        Some(number)
    }

    pub(crate) fn push(&mut self, message: Message) {
        // A former primary may have numbered some that it did not log.
        while let Some(newer) = self.messages.pop_back_if(|newest| newest.number >= message.number) {
            self.bytes -= newer.memory();
        }
        let now = message.at;
        self.last_number = self.last_number.max(message.number);
        self.bytes += message.memory();
        self.messages.push_back(message);
        self.trim(now);
    }

    pub(crate) fn trim(&mut self, now: Millis) {
        while let Some(oldest) =
            self.messages.pop_front_if(|oldest| self.bytes > MOST_BYTES || oldest.at + LIFETIME < now)
        {
            self.bytes -= oldest.memory();
            self.last_lost = self.last_lost.max(oldest.number);
        }
        if self.messages.is_empty() {
            self.messages.shrink_to_fit();
        }
    }

    /// The last number, if it is time to tell it to all feeds.
    pub(crate) fn take_announcement(&mut self, now: Millis) -> Option<u64> {
        let Announcement { number, at, bytes_since } = self.announcement;
        let is_due = bytes_since >= ANNOUNCE_AFTER_BYTES || now.abs_diff(at) >= ANNOUNCE_AFTER;
        (is_due && self.has_feeds() && number != self.last_number).then(|| {
            self.announcement = Announcement { number: self.last_number, at: now, bytes_since: 0 };
            self.last_number
        })
    }

    pub(crate) fn after(&self, number: u64) -> impl Iterator<Item = &Message> {
        self.messages.range(self.messages.partition_point(|message| message.number <= number)..)
    }
}
