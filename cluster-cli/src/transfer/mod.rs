//! Moving data in and out: `import`, `backup` and `restore`.

mod backup;
mod confirm;
mod download;
mod folder;
mod import;
mod item;
mod library;
mod live_source;
mod manifest;
mod policy;
mod sender;
mod setback;
mod shard_writer;
mod slot_owners;
mod target;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

use crate::admin::Admin;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fill the cluster from RDB files, or from running Redis or Valkey servers
    Import(import::Import),
    /// Save a snapshot of each shard in a new folder
    Backup(backup::Backup),
    /// Load a backup, into any number of shards
    Restore(import::Restore),
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        match self {
            Self::Import(import) => import.run(admin).await,
            Self::Backup(backup) => backup.run(admin).await,
            Self::Restore(restore) => restore.run(admin).await,
        }
    }
}

/// A bar that counts bytes, on a terminal only.
fn progress_bar(doing: String, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => {
            (ProgressBar::new(total), "{bar:24.cyan/blue} {percent:>3}%  {bytes_per_sec}  {eta} left  {wide_msg}")
        }
        None => (ProgressBar::no_length(), "{spinner} {bytes}  {bytes_per_sec}  {wide_msg}"),
    };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    bar.with_style(style).with_message(doing).with_finish(indicatif::ProgressFinish::AndClear)
}
