//! The commands that look at a cluster.

mod bigkeys;
mod call;
mod check;
mod compare;
pub mod databases;
mod disks;
mod events;
pub mod findings;
mod gateway_view;
mod hotkeys;
pub mod job_view;
mod locate;
pub mod overview;
pub mod survey;
mod top;

use anyhow::Result;

use self::overview::Overview;
use crate::admin::Admin;
use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each shard's slots, members, keys, memory and lag, and the sentinels and gateways
    Status(Format),
    /// Watch throughput, latency, memory and events live
    Top(top::Top),
    /// Look for problems, give their remedies, and fail if there are any
    Check(check::Check),
    /// Show what the sentinels decided, why, and how long it took
    Events(events::Events),
    /// Show the slot and the nodes of keys, or of a database
    Locate(locate::Locate),
    /// Run a command on every node
    Call(call::Call),
    /// Show the keys that were used most in the last seconds
    Hotkeys(hotkeys::HotKeys),
    /// Show the keys and slots that take most memory
    Bigkeys(bigkeys::BigKeys),
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        match self {
            Self::Status(format) => {
                let status = admin.status().await?;
                format.print(&Overview::with_databases(&admin.access, &status).await)
            }
            Self::Top(command) => command.run(admin).await,
            Self::Check(command) => command.run(admin).await,
            Self::Events(command) => command.run(admin).await,
            Self::Locate(command) => command.run(admin).await,
            Self::Call(command) => command.run(admin).await,
            Self::Hotkeys(command) => command.run(admin).await,
            Self::Bigkeys(command) => command.run(admin).await,
        }
    }
}
