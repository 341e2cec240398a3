//! Planning, as pure functions: which node goes in which shard, and which slots go where.

pub mod balance;
pub mod placement;
