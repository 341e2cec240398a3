//! `failover`: a planned change of primary.

use std::time::Instant;

use anyhow::{Result, bail};
use picket_protocol::control::Request;
use picket_protocol::topology::{Address, NodeId, Shard};

use super::Consent;
use crate::admin::Admin;
use crate::lookup::{self, ShardName};
use crate::output::units;

#[derive(clap::Args)]
pub struct Failover {
    #[command(flatten)]
    which: Which,
    /// Promote a replica that is not in sync, and give up the writes that it lacks
    #[arg(long)]
    accept_loss: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Which {
    /// The replica to promote
    #[arg(long, value_name = "H:P")]
    to: Option<Address>,
    /// Promote the best replica of this shard: its number, its group's name, or a member
    #[arg(long)]
    shard: Option<ShardName>,
}

impl Failover {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.leaders_status().await?;
        let name = self.which.shard.or(self.which.to.clone().map(ShardName::Member)).expect("one is required");
        let shard = name.find(&admin.access, &status).await?;
        let to = match &self.which.to {
            Some(address) => Some(lookup::node(&admin.access, &status, address).await?.profile.id),
            None => None,
        };
        let old = lookup::address(&status, shard.primary);
        if to.is_some_and(|to| shard.is_led_by(to)) && status.is_serving(shard.id) {
            say!("{old} is the primary of {shard} already.");
            return Ok(());
        }

        let new = to.map_or("its best replica".to_owned(), |to| lookup::address(&status, to).to_string());
        let cost = if self.accept_loss { "Writes that it lacks will be lost." } else { "Nothing will be lost." };
        let plan = format!("Hand {shard} over from {old} to {new}. {cost}");
        let request = Request::Failover { shard: shard.id, to, accept_loss: self.accept_loss };
        if self.consent.submit(admin, request, plan).await?.is_some() {
            let began = Instant::now();
            let new = until_succeeded(admin, shard, to).await?;
            say!("{new} is the primary of {shard}, after {}.", units::duration(began.elapsed()));
        }
        Ok(())
    }
}

/// Waits for the end of a change of primary that has been committed. `before` is the shard as it was.
pub async fn until_succeeded(admin: &mut Admin, before: &Shard, wanted: Option<NodeId>) -> Result<Address> {
    let status = admin.until(&format!("{before} serves again"), |status| status.is_serving(before.id)).await?;
    let after = &status.topology.shards[&before.id];
    let primary = lookup::address(&status, after.primary).clone();
    if wanted.map_or(after.is_led_by(before.primary) && before.election.is_none(), |wanted| wanted != after.primary) {
        bail!("the handover was called off, and {primary} leads {before}; `cluster-cli events` says why");
    }
    admin.until_spread().await?;
    Ok(primary)
}
