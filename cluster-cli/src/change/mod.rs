//! The commands that change a cluster. Each is checked by the sentinels, shown as a plan, agreed to, submitted, and
//! watched until its result is live.

mod consent;
pub mod create;
mod failover;
mod progress;
mod recruits;
mod reshard;

use anyhow::Result;

pub use self::consent::Consent;
use crate::admin::Admin;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a cluster, or a sentinel group, out of empty nodes
    Create(create::Create),
    /// Make a replica the primary of its shard, losing nothing
    Failover(failover::Failover),
    /// Move slots, with their keys, to another shard
    Reshard(reshard::Reshard),
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        match self {
            Self::Create(command) => command.run(admin).await,
            Self::Failover(command) => command.run(admin).await,
            Self::Reshard(command) => command.run(admin).await,
        }
    }
}
