//! Containers that know nothing of commands or keys.

pub mod bits;
pub mod block;
pub mod deque;
pub mod long_double;
pub mod packed;
pub mod subsequence;
pub mod table;
