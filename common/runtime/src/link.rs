//! Links between Picket's processes, opened on the port that also serves clients.
//!
//! The dialler sends one RESP command, `PICKET.LINK`. Once the exchange that it starts is over, the socket no longer
//! speaks RESP: it carries [frames](picket_protocol::frame), which a [`Channel`] turns into typed messages.

mod caller;
mod channel;
mod frames;
mod guard;
mod opening;
mod proof;
mod redial;
mod refusal;
mod secret;

use std::{fmt, io, time::Duration};

pub use caller::Caller;
pub use channel::{Channel, Receiver, Sender};
pub use frames::RawFrameReader;
pub use guard::{Guard, PROTECTED_MODE_ERROR};
pub use opening::{Admission, Credential, Opening, dial, dial_with};
pub use proof::Destination;
pub use redial::Redial;
pub use refusal::Refusal;
pub use secret::Secret;

/// The command that opens a link.
pub const COMMAND: &str = "PICKET.LINK";

/// Rises only with a change that older processes cannot follow. An added message field with a default is not one.
pub const VERSION: u32 = 2;

/// How long one who could only be let in as a link has to say so.
pub const OPENING_TIME: Duration = Duration::from_millis(500);

/// What a link carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Pings, topology and orders between a sentinel and a node.
    Control,
    /// Consensus and health reports between two sentinels.
    Peer,
    /// An operator's requests.
    Admin,
    /// A primary's log, flowing one way to a replica.
    Replication,
    /// A replica's acknowledgements.
    Acks,
    /// The data of slots on their way to another shard.
    Move,
    /// Published messages between nodes.
    PubSub,
}

impl Kind {
    const ALL: [Self; 7] =
        [Self::Control, Self::Peer, Self::Admin, Self::Replication, Self::Acks, Self::Move, Self::PubSub];

    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Peer => "peer",
            Self::Admin => "admin",
            Self::Replication => "replication",
            Self::Acks => "acks",
            Self::Move => "move",
            Self::PubSub => "pubsub",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().as_bytes().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Why a link could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The other process is alive and said no. Its words are already escaped.
    #[error("{0}")]
    Refused(String),
    /// It is a Picket process of a kind that does not take such links, such as a node where a sentinel was meant.
    #[error("{}", Refusal::Kind)]
    WrongKind,
    /// It speaks RESP, and knows nothing of links.
    #[error("it is not a Picket process")]
    Foreign,
    /// It accepted the link, and is not one of the cluster's processes.
    #[error("it cannot prove that it has the cluster secret; see what listens at that address")]
    Unproven,
}

impl DialError {
    /// Whether the host answered that nothing listens on the port, which proves that the process is gone.
    pub fn nobody_listens(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// Whether something answered and there is no link all the same, which only an operator can mend.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Io(_))
    }
}
