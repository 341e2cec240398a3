//! What a replica and its primary say as their two links open.
//!
//! The replica sends [`Hello`] on the data link and never writes there again: a killed primary's kernel delivers what
//! it was handed only as long as nothing comes the other way. After [`Welcome`] the replica opens the link for its
//! acknowledgements, and sends the token on it.

use picket_protocol::topology::{ClusterId, Epoch, Incarnation};
use serde::{Deserialize, Serialize};

use crate::log::History;

/// The sentinels' order to follow a primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowOrder {
    /// Epochs are small numbers, so another cluster's primary at a reused address may well lead in the same one.
    pub cluster: ClusterId,
    pub epoch: Epoch,
    pub replica: Incarnation,
}

#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// `None` after a plain `REPLICAOF`.
    pub follow_order: Option<FollowOrder>,
    /// Where the replica serves clients, if not on the host that it calls from.
    pub host: Option<String>,
    pub port: u16,
    pub history: History,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Welcome {
    /// The log follows, from the end of the replica's.
    Partial {
        token: u64,
    },
    /// A snapshot at the end of `history` follows, in turns with the log from there on.
    Full {
        token: u64,
        history: History,
    },
    Refused {
        reason: String,
    },
}
