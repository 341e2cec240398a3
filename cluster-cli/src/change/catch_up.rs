//! Waiting for a new replica to copy its primary.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use picket_protocol::control::Status;
use picket_protocol::topology::{Address, NodeId};
use tokio::time::Instant;

use crate::admin::Admin;
use crate::inspect::findings;
use crate::lookup;
use crate::output::{printable, units};

/// Waits for as long as the copy takes, unless something is in its way that waiting will not mend.
pub async fn until_caught_up(admin: &mut Admin, id: NodeId, address: &Address) -> Result<()> {
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(100));
    let timeout = admin.access.timeout;
    let mut unhindered_at = Instant::now();
    let has_caught_up = |status: &Status| {
        let shard = status.topology.shard_of(id);
        let shard = shard.with_context(|| format!("{address} has left its shard; `cluster-cli events` says why"))?;
        let node = &status.topology.nodes[&id];
        ensure!(!node.down, "{address} went down; it goes on copying {shard} once it is back");
        match findings::obstacle_to_sync(status, shard, id) {
            None => unhindered_at = Instant::now(),
            Some(found) if unhindered_at.elapsed() > timeout => {
                let obstacle = printable(&format!("{}; {}", found.cause, found.remedy));
                bail!("{address} is a member of {shard}, but does not catch up: {obstacle}");
            }
            Some(_) => {}
        }
        let keys = units::counted(lookup::vitals(status, id).map_or(0, |vitals| vitals.keys), "key");
        spinner.set_message(format!("{address} is copying {shard}, and goes on if you leave: {keys}"));
        Ok(lookup::is_caught_up(status, node))
    };
    let outcome = admin.watch(has_caught_up).await;
    spinner.finish_and_clear();
    outcome.map(drop)
}
