//! `locate`: where keys live.

use std::ffi::OsString;
use std::fmt;

use anyhow::{Context, Result};
use picket_protocol::slot::{Slot, key_slot};
use picket_protocol::topology::{Address, ShardId};
use serde::Serialize;

use crate::admin::Admin;
use crate::lookup;
use crate::output::{Format, Table, escaped, listed, units};

#[derive(clap::Args)]
pub struct Locate {
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<OsString>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report(Vec<Location>);

#[derive(Serialize)]
struct Location {
    key: String,
    slot: Slot,
    shard: ShardId,
    primary: Address,
    replicas: Vec<Address>,
    /// The shard that the slot is on its way to.
    moving_to: Option<ShardId>,
}

impl Locate {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        lookup::cluster_shards(&status)?;
        let locate = |key: &OsString| {
            let key = key.as_encoded_bytes();
            let slot = key_slot(key);
            let shard = status.topology.owner(slot).with_context(|| format!("slot {slot} has no owner"))?;
            let mut members = lookup::members(&status, shard).into_iter().map(|node| node.profile.address.clone());
            let primary = members.next().expect("a shard has a primary");
            let moving_to = status.topology.moves.iter().find(|it| it.slots.contains(slot)).map(|it| it.to);
            Ok(Location { key: escaped(key), slot, shard: shard.id, primary, replicas: members.collect(), moving_to })
        };
        self.format.print(&Report(self.keys.iter().map(locate).collect::<Result<_>>()?))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["KEY", ">SLOT", "SHARD", "PRIMARY", "REPLICAS", "MOVING TO"]);
        for Location { key, slot, shard, primary, replicas, moving_to } in &self.0 {
            table.add(&[&units::key(key), slot, shard, primary, &listed(replicas), &listed(moving_to)]);
        }
        table.fmt(f)
    }
}
