//! The requests on a gateway's link to a primary.
//!
//! A *bundle* is a run of one client's requests for one shard. A [`Header`] goes before it. The node gives the usual
//! replies, unless it stops partway: a [`Bounce`] then stands for all the requests of the bundle that did not run.

use bytes::{Buf, BufMut};

use crate::resp::{Args, BOUNCE_KIND, Protocol};

/// Names the bundles of one link, however often that is opened again, and at whichever member of the shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub [u8; 16]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Counts the session's bundles. One that is sent again has the same number.
    pub number: u64,
    /// No bundle with a lower number will be sent again, so their replies need not be kept.
    pub first_unanswered: u64,
    /// How many requests follow.
    pub count: u32,
    pub database: u32,
    pub terms: Terms,
    /// See [`Terms::CHECKS_SLOTS`].
    pub slots_revision: u64,
}

bitflags::bitflags! {
    /// How a bundle is to run.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Terms: u16 {
        const RESP3 = 1;
        /// As after `CLIENT NO-TOUCH ON`.
        const NO_TOUCH = 1 << 1;
        /// If it does write, its replies are kept.
        const MAY_WRITE = 1 << 2;
        /// It runs only if an earlier `WATCH` on this very connection still stands.
        const NEEDS_WATCH = 1 << 3;
        /// It runs only if the shard has the slots that it had at the header's revision.
        const CHECKS_SLOTS = 1 << 4;
        /// The gateway can supply a script that the node lacks.
        const BOUNCES_NOSCRIPT = 1 << 5;
        /// It gets the replies that were kept for it, and nothing more of it runs.
        const WITHDRAWN = 1 << 6;
        /// No bundle follows, here or elsewhere.
        const ENDS_SESSION = 1 << 7;
        /// It begins as if by `MULTI`, and its last request is `EXEC`. If `MULTI` is refused, so is all of it.
        const TRANSACTION = 1 << 8;
    }
}

/// Why the rest of a bundle did not run.
///
/// It is a line of its own kind, since a script can return any error that it likes, even after it has written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Bounce {
    /// The data is elsewhere, or is changing hands.
    NotHere = b'h',
    /// The replies so far are long. The client should read them before it gets more.
    Full = b'f',
    NoScript = b's',
    /// See [`Terms::NEEDS_WATCH`].
    Unwatched = b'u',
    Withdrawn = b'w',
}

impl Header {
    /// A header is a request of two words: this, and its fields in 34 bytes.
    const START: &[u8] = b"*2\r\n$13\r\nPICKET.BUNDLE\r\n$34\r\n";
    const LEN: usize = 34;

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_slice(Self::START);
        out.put_u64_le(self.number);
        out.put_u64_le(self.first_unanswered);
        out.put_u32_le(self.count);
        out.put_u32_le(self.database);
        out.put_u16_le(self.terms.bits());
        out.put_u64_le(self.slots_revision);
        out.put_slice(b"\r\n");
    }

    pub fn parse(request: Args) -> Option<Self> {
        let mut fields = request.encoded().strip_prefix(Self::START)?.get(..Self::LEN)?;
        Some(Self {
            number: fields.get_u64_le(),
            first_unanswered: fields.get_u64_le(),
            count: fields.get_u32_le(),
            database: fields.get_u32_le(),
            terms: Terms::from_bits_retain(fields.get_u16_le()),
            slots_revision: fields.get_u64_le(),
        })
    }
}

impl Terms {
    pub fn protocol(self) -> Protocol {
        if self.contains(Self::RESP3) { Protocol::Resp3 } else { Protocol::Resp2 }
    }
}

impl Bounce {
    /// The first byte of its line.
    pub const KIND: u8 = BOUNCE_KIND;

    pub fn line(self) -> [u8; 4] {
        [Self::KIND, self as u8, b'\r', b'\n']
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let all = [Self::NotHere, Self::Full, Self::NoScript, Self::Unwatched, Self::Withdrawn];
        all.into_iter().find(|bounce| bounce.line() == line)
    }
}
