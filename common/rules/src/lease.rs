//! The arithmetic of a primary's lease.
//!
//! The primary counts a lease from when it *sent* a heartbeat, and a replica counts its promise from when it
//! *acknowledged* that heartbeat. So the promise outlasts the lease whatever the network does, and no two clocks need
//! to agree on the time: only, within [`MAX_DRIFT_PERCENT`], on its pace. All times are readings of a process's own
//! clock, which must keep counting while the machine is suspended.

use std::time::Duration;

/// How much faster one clock may run than another.
pub const MAX_DRIFT_PERCENT: u32 = 5;

/// Until when a primary may answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lease {
    Until(Duration),
    /// No replica is in sync, so none can be promoted.
    Unlimited,
}

impl Lease {
    pub const NONE: Self = Self::Until(Duration::ZERO);

    pub fn holds(self, now: Duration) -> bool {
        self > Self::Until(now)
    }
}

/// When the lease that the acknowledgement of a heartbeat grants comes to its end.
pub(crate) fn granted(heartbeat_sent: Duration, length: Duration) -> Duration {
    heartbeat_sent + length
}

/// When a lease that was granted no later than `acknowledged` has certainly ended.
pub fn outlived(acknowledged: Duration, length: Duration) -> Duration {
    acknowledged + length + length * MAX_DRIFT_PERCENT / 100
}
