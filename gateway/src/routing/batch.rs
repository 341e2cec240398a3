//! One client's requests, from when they are routed until their replies are in order again.
//!
//! It goes in rounds. Each sends every shard the requests for it that still lack a reply, and the next begins only when
//! all have answered. A node that bounces a request bounces those after it too. So requests on one key run in order,
//! wherever the key goes meanwhile.
//!
//! A client has one batch at a time. So a read that is sent again cannot see a write that the client sent after it,
//! unless the two are in one bundle, and then the node has kept the read's reply.

use bytes::{Bytes, BytesMut};
use picket_commands::{Error, Flags, Merge, Outcome, Reach, Spec};
use picket_protocol::gateway::{Bounce, Terms};
use picket_protocol::resp::{Args, OwnedArgs, Reply};
use picket_protocol::slot::{Slot, key_slot};
use picket_protocol::topology::ShardId;

use super::bundle::{Answer, Bundle, Failure, Stop};
use super::map::{HOME_SLOT, Location, Map};
use super::merge::merge;

pub const CROSS_SLOT: Error = Error::new(
    "CROSSSLOT Keys in request don't hash to the same slot; give them one {hash tag}, or use a database other than 0",
);

/// Requests of this many bytes would hold other clients up, so they fill a batch, and go by a link of their own.
pub const LARGE: usize = 256 * 1024;

const CHUNK: usize = 2048;
/// An idle client keeps room for this many.
const KEPT_PARTS: usize = 128;

#[derive(Default)]
pub struct Batch {
    parts: Vec<Part>,
    /// The replies before this one have been written.
    written: usize,
    /// The requests are cut from this.
    chunk: BytesMut,
    request_bytes: usize,
    /// Of the replies that wait for earlier ones, or for the other parts of theirs.
    reply_bytes: usize,
    spans_slots: bool,
    /// Its replies are long, so they are fetched only in the order in which the client can take them.
    is_throttled: bool,
}

/// A request, or that for one key of a request that was split.
struct Part {
    request: Bytes,
    slot: Slot,
    terms: Terms,
    /// Set in the first part of a request that was split.
    split: Option<Split>,
    reply: Option<Bytes>,
}

#[derive(Clone, Copy)]
struct Split {
    parts: usize,
    merge: Merge,
}

/// One shard's share of a round.
pub struct Share {
    pub shard: ShardId,
    parts: Vec<usize>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn reply_bytes(&self) -> usize {
        self.reply_bytes
    }

    /// Says whether it has taken the request. An empty batch always does.
    #[inline]
    pub fn add(&mut self, map: &Map, database: usize, command: &Spec, request: Args) -> Outcome<bool> {
        if !self.is_empty() && self.request_bytes + request.encoded().len() >= LARGE {
            return Ok(false);
        }
        let slot = match (map.locate(database, command, request), command.reach) {
            (Location::Slot(slot), _) => slot,
            (Location::Anywhere, _) if command.flags.intersects(Flags::PUBLISHES | Flags::RUNS_COMMANDS) => HOME_SLOT,
            (Location::Anywhere, _) => map.any_served_slot(),
            (Location::SeveralSlots, Reach::EachKey(merge)) => {
                self.add_split(command, request, merge);
                return Ok(true);
            }
            (Location::SeveralSlots, _) => return Err(CROSS_SLOT),
        };
        // A message often tells of the writes before it, so it must not overtake them on another shard.
        let is_elsewhere = self.spans_slots || self.parts.first().is_some_and(|first| first.slot != slot);
        if is_elsewhere && command.flags.contains(Flags::PUBLISHES) {
            return Ok(false);
        }
        self.spans_slots = is_elsewhere;
        self.push(request.encoded(), slot, Bundle::terms_for(command));
        Ok(true)
    }

    fn add_split(&mut self, command: &Spec, request: Args, merge: Merge) {
        let first = self.parts.len();
        let mut single = OwnedArgs::default();
        for key in command.keys.of(request) {
            single.begin(2);
            single.push(&request[0]);
            single.push(key);
            self.push(single.args().encoded(), key_slot(key), Terms::empty());
        }
        self.parts[first].split = Some(Split { parts: self.parts.len() - first, merge });
        self.spans_slots = true;
    }

    #[inline]
    fn push(&mut self, request: &[u8], slot: Slot, terms: Terms) {
        self.request_bytes += request.len();
        let request = if request.len() > CHUNK / 2 {
            Bytes::copy_from_slice(request)
        } else {
            if self.chunk.capacity() < request.len() {
                self.chunk.reserve(CHUNK);
            }
            self.chunk.extend_from_slice(request);
            self.chunk.split().freeze()
        };
        self.parts.push(Part { request, slot, terms, split: None, reply: None });
    }

    /// The bundles of the next round, each made from `template`. There is none for a slot that has no owner.
    pub fn plan(&self, map: &Map, template: &Bundle) -> Vec<(Share, Bundle)> {
        let mut unanswered =
            (self.written..self.parts.len()).filter(|&part| self.parts[part].reply.is_none()).peekable();
        let owner = |part: usize| map.owner_index(self.parts[part].slot);
        let only_owner = unanswered.peek().map(|&first| owner(first)).filter(|_| self.is_throttled);
        let mut by_shard = vec![Vec::new(); map.shards.len()];
        let likely_share = (self.parts.len() - self.written).div_ceil(map.shards.len().max(1));
        for part in unanswered {
            if let Some(shard) = owner(part).filter(|&shard| only_owner.is_none_or(|only| only == Some(shard))) {
                if by_shard[shard].is_empty() {
                    by_shard[shard].reserve(2 * likely_share);
                }
                by_shard[shard].push(part);
            }
        }
        let shares = map.shards.iter().zip(by_shard).filter(|(_, parts)| !parts.is_empty());
        let with_bundle = |shard, parts: Vec<_>| {
            let bundle = self.bundle(&parts, template);
            (Share { shard, parts }, bundle)
        };
        shares.map(|(shard, parts)| with_bundle(shard.id, parts)).collect()
    }

    fn bundle(&self, parts: &[usize], template: &Bundle) -> Bundle {
        let each = || parts.iter().map(|&part| &self.parts[part]);
        let requests = if let [only] = parts {
            self.parts[*only].request.clone()
        } else {
            let mut requests = Vec::with_capacity(each().map(|part| part.request.len()).sum());
            each().for_each(|part| requests.extend_from_slice(&part.request));
            requests.into()
        };
        let terms = each().fold(template.terms | Terms::BOUNCES_NOSCRIPT, |terms, part| terms | part.terms);
        Bundle { requests, count: parts.len(), terms, ..template.clone() }
    }

    /// Takes a shard's answer. Returns the first part that it has bounced, if any, and why.
    pub fn absorb(&mut self, share: &Share, answer: Answer) -> Option<(usize, Bounce)> {
        let (answered, rest) = share.parts.split_at(answer.replies.len());
        for (&part, reply) in answered.iter().zip(answer.replies) {
            self.set_reply(part, reply);
        }
        match answer.stop? {
            Stop::Bounced(bounce) => {
                self.is_throttled |= bounce == Bounce::Full;
                Some((rest[0], bounce))
            }
            Stop::Failed(failure) => {
                for &part in rest {
                    let is_read = !self.parts[part].terms.contains(Terms::MAY_WRITE);
                    let failure = if is_read && failure == Failure::Uncertain { &Failure::Down } else { &failure };
                    self.refuse(part, &failure.to_string());
                }
                None
            }
        }
    }

    pub fn request(&self, part: usize) -> &Bytes {
        &self.parts[part].request
    }

    /// For a part that was bounced: sends this in its place.
    pub fn replace(&mut self, part: usize, request: Bytes) {
        self.parts[part].request = request;
    }

    pub fn refuse(&mut self, part: usize, error: &str) {
        let mut reply = Reply::default();
        reply.error(error);
        self.set_reply(part, reply.into_vec().into());
    }

    fn set_reply(&mut self, part: usize, reply: Bytes) {
        self.reply_bytes += reply.len();
        self.parts[part].reply = Some(reply);
    }

    /// Between rounds: gives up on the parts that have no reply, none of which has run. Returns their number.
    pub fn give_up(&mut self) -> usize {
        let unanswered: Vec<_> =
            (self.written..self.parts.len()).filter(|&part| self.parts[part].reply.is_none()).collect();
        unanswered.iter().for_each(|&part| self.refuse(part, &Failure::Down.to_string()));
        unanswered.len()
    }

    /// Writes the replies that are next in order. It is empty again once it has written them all.
    pub fn write_replies(&mut self, out: &mut Reply) {
        while let Some(next) = self.parts.get_mut(self.written) {
            let Some(split) = next.split else {
                let Some(reply) = next.reply.take() else { return };
                out.raw(&reply);
                self.reply_bytes -= reply.len();
                self.written += 1;
                continue;
            };
            let parts = &mut self.parts[self.written..][..split.parts];
            if parts.iter().any(|part| part.reply.is_none()) {
                return;
            }
            merge(split.merge, parts.iter().filter_map(|part| part.reply.as_ref()), out);
            self.reply_bytes -= parts.iter_mut().filter_map(|part| part.reply.take()).map(|it| it.len()).sum::<usize>();
            self.written += split.parts;
        }
        self.parts.clear();
        if self.parts.capacity() > 8 * KEPT_PARTS {
            self.parts.shrink_to(KEPT_PARTS);
        }
        *self =
            Self { parts: std::mem::take(&mut self.parts), chunk: std::mem::take(&mut self.chunk), ..Self::default() };
    }
}
