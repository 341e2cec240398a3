//! The tools that work on the data folder of a node that is not running.

pub mod rewind;
pub mod salvage;
