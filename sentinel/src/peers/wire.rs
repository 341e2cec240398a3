//! What sentinels say to each other. Every call has one answer, and a link opens with a greeting.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use picket_protocol::control::{Opinion, Outcome, Request, SentinelFault};
use picket_protocol::topology::{Address, SentinelId};
use serde::{Deserialize, Serialize};

use crate::raft_types::{Types, Vote};
use crate::store::{HighWater, Image};

/// How a sentinel introduces itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub id: SentinelId,
    /// Random for each start. It tells apart two processes that run from copies of one folder.
    pub run: u64,
    /// The entry of its own `--peers` that leads to itself.
    pub address: Option<Address>,
    /// Only while it belongs to no set of sentinels.
    pub unattached: Option<Unattached>,
    /// The index of the last entry that it has applied.
    pub applied: Option<u64>,
    pub fault: Option<SentinelFault>,
    /// How far it knows each sentinel's store to have come. See [`crate::reversion`].
    pub high_waters: BTreeMap<SentinelId, HighWater>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unattached {
    /// The sentinels that answer at its `--peers`.
    pub peers: BTreeSet<SentinelId>,
    /// Whether all of its `--peers` answer.
    pub complete: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// Answered with a card, as is a ping.
    Greet(Card),
    Ping {
        card: Card,
        opinion: Opinion,
        /// Whether the caller's set has a member at the address that it dialled.
        expects_member: bool,
    },
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot {
        vote: Vote,
        image: Arc<Image>,
    },
    TransferLeader(TransferLeaderRequest<Types>),
    /// An operator's request, for the leader. It is not passed on again.
    Forward(Request),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Card(Card),
    Append(StreamAppendResult<Types>),
    Vote(VoteResponse<Types>),
    Snapshot(SnapshotResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    Outcome(Outcome),
}
