//! The types that openraft is instantiated with.

use openraft::alias::{EntryOf, LeaderIdOf, LogIdOf, StoredMembershipOf, VoteOf};
use picket_protocol::control::Outcome;
use picket_protocol::topology::{Address, SentinelId};
use picket_rules::Command;

openraft::declare_raft_types!(
    /// An entry that is not a command has no outcome.
    pub Types: D = Command, R = Option<Outcome>, NodeId = SentinelId, Node = Address
);

pub type Entry = EntryOf<Types>;
pub type LeaderId = LeaderIdOf<Types>;
pub type LogId = LogIdOf<Types>;
pub type Vote = VoteOf<Types>;
pub type Membership = StoredMembershipOf<Types>;
