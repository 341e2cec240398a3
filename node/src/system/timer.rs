//! How a task waits for a time.

pub use tokio::time::{Instant, sleep, sleep_until, timeout};
