//! What clients asked and what they were told.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use crate::idioms::Item;

/// From sending a command to having its reply.
pub type Span = Range<Instant>;

/// By hash tag.
#[derive(Default)]
pub struct History(pub BTreeMap<&'static str, Ledger>);

/// The operations on one hash tag, and so on one shard at a time.
#[derive(Default)]
pub struct Ledger {
    /// When each operation that succeeded was sent and answered.
    pub successes: Vec<Span>,
    /// Plain writes that were acknowledged, by the token in their key.
    pub writes: Vec<(u64, Span)>,
    /// Locks that were granted: the lock's number, and the token of its holder.
    pub grants: Vec<(u64, u64)>,
    /// The replies to INCR.
    pub counts: Vec<u64>,
    pub unanswered_counts: u64,
    /// Jobs that were handed out.
    pub pops: Vec<u64>,
    /// Items that were granted.
    pub takings: Vec<Item>,
    /// The tokens of acknowledged RPUSHes to a list that is never popped.
    pub list_appends: Vec<u64>,
    /// The same for XADD.
    pub stream_appends: Vec<u64>,
    /// The numbers of keys whose deletion was acknowledged. None is written again.
    pub deletions: Vec<u64>,
    /// By register.
    pub accesses: BTreeMap<u64, Vec<Access>>,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub kind: AccessKind,
    pub sent: Instant,
    /// `None` for a write that may take effect at any later time, or never.
    pub answered: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessKind {
    Write(u64),
    Read(Option<u64>),
}

impl History {
    pub fn merge(parts: impl Iterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for (tag, part) in parts.flat_map(|part| part.0) {
            let ledger = whole.0.entry(tag).or_default();
            ledger.successes.extend(part.successes);
            ledger.successes.sort_by_key(|span| span.end);
            ledger.writes.extend(part.writes);
            ledger.grants.extend(part.grants);
            ledger.counts.extend(part.counts);
            ledger.unanswered_counts += part.unanswered_counts;
            ledger.pops.extend(part.pops);
            ledger.takings.extend(part.takings);
            ledger.list_appends.extend(part.list_appends);
            ledger.stream_appends.extend(part.stream_appends);
            ledger.deletions.extend(part.deletions);
            for (register, accesses) in part.accesses {
                ledger.accesses.entry(register).or_default().extend(accesses);
            }
        }
        whole
    }
}

pub fn overlap(a: &Span, b: &Span) -> bool {
    a.start <= b.end && b.start <= a.end
}

/// The key of one of the things that a hash tag holds.
pub fn key(tag: &str, kind: &str, number: u64) -> String {
    format!("{{{tag}}}{kind}:{number}")
}
