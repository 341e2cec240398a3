//! Containers that know nothing of commands or keys.

pub mod bits;
pub mod block;
pub mod deque;
pub mod geo;
pub mod hyperloglog;
pub mod long_double;
pub mod packed;
pub mod ranking;
pub mod short_integer;
pub mod subsequence;
pub mod table;
pub mod vectors;
