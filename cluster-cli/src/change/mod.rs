//! The commands that change a cluster. Each is checked by the sentinels, shown as a plan, agreed to, submitted, and
//! watched until its result is live.

mod acl;
mod adoption;
mod catch_up;
mod config;
mod consent;
pub mod create;
pub mod failover;
mod jobs;
mod joining;
mod nodes;
pub mod progress;
mod reshard;
mod script;
mod sentinels;
mod shared;

use anyhow::Result;

pub use self::consent::Consent;
use crate::admin::Admin;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a cluster out of empty nodes, or a sentinel group whose first node keeps its data
    Create(create::Create),
    /// Add nodes, as a new shard or as replicas
    AddNode(nodes::AddNode),
    /// Take a node out, after it has handed over its role or its slots
    RemoveNode(nodes::RemoveNode),
    /// Make a spare, or another shard's replica, a replica of a shard
    Replicate(nodes::Replicate),
    /// Make a replica the primary of its shard, losing nothing
    Failover(failover::Failover),
    /// Move slots, with their keys, to another shard
    Reshard(reshard::Reshard),
    /// Even out the shards, moving as little as possible
    Rebalance(reshard::Rebalance),
    /// List, watch or cancel the jobs that move slots and remove nodes
    Jobs(jobs::Jobs),
    /// Add, remove or replace a sentinel
    #[command(subcommand)]
    Sentinel(sentinels::Command),
    /// Show or change the settings that all nodes share
    #[command(subcommand)]
    Config(config::Command),
    /// Show or change the users that all nodes share
    #[command(subcommand)]
    Acl(acl::Command),
    /// Show or change the Lua scripts that all nodes keep
    #[command(subcommand)]
    Script(script::Command),
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        match self {
            Self::Create(command) => command.run(admin).await,
            Self::AddNode(command) => command.run(admin).await,
            Self::RemoveNode(command) => command.run(admin).await,
            Self::Replicate(command) => command.run(admin).await,
            Self::Failover(command) => command.run(admin).await,
            Self::Reshard(command) => command.run(admin).await,
            Self::Rebalance(command) => command.run(admin).await,
            Self::Jobs(command) => command.run(admin).await,
            Self::Sentinel(command) => command.run(admin).await,
            Self::Config(command) => command.run(admin).await,
            Self::Acl(command) => command.run(admin).await,
            Self::Script(command) => command.run(admin).await,
        }
    }
}
