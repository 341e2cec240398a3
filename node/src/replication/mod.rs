//! Keeps a replica's log equal to its primary's.

pub mod frame;
