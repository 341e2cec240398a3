//! Tasks, and the runtimes that run them.
//!
//! Write `tokio::select!` with `biased`. Otherwise it draws random numbers that no seed of the simulation repeats.

pub use tokio::runtime::Handle;
pub use tokio::task::{JoinHandle, JoinSet, block_in_place, spawn, spawn_blocking, yield_now};
