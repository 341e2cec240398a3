//! What is asked of a shard, and what comes back.

use bytes::Bytes;
use picket_commands::{Error, Flags, Spec};
use picket_protocol::gateway::{Bounce, Terms};

/// A run of one client's requests for one shard.
#[derive(Clone, Debug, Default)]
pub struct Bundle {
    /// RESP.
    pub requests: Bytes,
    pub count: usize,
    pub database: usize,
    pub terms: Terms,
    /// See [`Terms::CHECKS_SLOTS`].
    pub slots_revision: u64,
    /// Whether the node may take for ever to answer. Such a bundle needs a link of its own.
    pub may_block: bool,
}

#[derive(Debug, Default)]
pub struct Answer {
    /// To the first requests, or to all.
    pub replies: Vec<Bytes>,
    /// Why the others have none.
    pub stop: Option<Stop>,
    /// The same for all answers of one process. A SCAN cursor means something else where it differs.
    pub key_order: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    /// They have not run.
    Bounced(Bounce),
    Failed(Failure),
}

/// Each is the text of an error reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("CLUSTERDOWN the shard has had no serving primary for too long; the command was not run")]
    Down,
    /// No client retries on this code.
    #[error("UNCERTAIN the shard was lost while the command was in flight; it may or may not have been applied")]
    Uncertain,
    /// A node did not take the client's login.
    #[error("{0}")]
    Refused(String),
}

impl Bundle {
    /// The terms that a request for this command needs.
    pub fn terms_for(command: &Spec) -> Terms {
        let may_write = command.flags.intersects(Flags::WRITE | Flags::MAY_WRITE | Flags::PUBLISHES);
        if may_write { Terms::MAY_WRITE } else { Terms::empty() }
    }
}

impl From<Stop> for Answer {
    fn from(stop: Stop) -> Self {
        Self { stop: Some(stop), ..Self::default() }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.to_string().into()
    }
}
