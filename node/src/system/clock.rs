//! The clocks that a node reads.

pub use std::time::Instant;
use std::time::{Duration, SystemTime};

use super::platform;

/// Time since an arbitrary start. It never jumps, and it keeps counting while the machine is suspended.
pub fn uptime() -> Duration {
    let now = rustix::time::clock_gettime(platform::UPTIME_CLOCK);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The time of day, in milliseconds since 1970.
pub fn unix_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as u64)
}
