//! Threads.

pub use std::thread::{Builder, JoinHandle, sleep};
