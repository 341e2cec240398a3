//! Every decision about failover and slot moves, as state machines without I/O.
//!
//! - [`State`] is what the sentinels replicate. Raft feeds it [`Command`]s.
//! - [`Watcher`] runs in each sentinel. It judges health and, in the leader, proposes what is to happen next.
//! - [`member::Member`] runs in each node. It turns the committed topology into orders for the data plane.
//!
//! Each takes events and the time, and is polled for what to do. The same code runs in the programs and, under a
//! seeded schedule of faults, in `node/simulation/`.

pub mod lease;
pub mod member;
mod policy;
mod state;
mod watcher;

use std::time::Duration;

pub use self::policy::Policy;
pub use self::state::{Command, State};
pub use self::watcher::{Action, Event, Handling, Now, Watcher};

fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

/// Joins items for a sentence.
fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
