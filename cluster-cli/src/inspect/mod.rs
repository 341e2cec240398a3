//! The commands that look at a cluster and change nothing.

pub mod overview;

use anyhow::Result;

use self::overview::Overview;
use crate::admin::Admin;
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each shard's slots, members, keys, memory and lag, and the sentinels
    Status(Format),
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        match self {
            Self::Status(format) => format.print(&Overview::of(&admin.status().await?)),
        }
    }
}
