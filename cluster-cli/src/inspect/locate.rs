//! `locate`: where keys and whole databases live.

use std::ffi::OsString;
use std::fmt;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use picket_protocol::slot::{CLUSTER_DATABASES, Slot, slot_of};
use picket_protocol::topology::{Address, ShardId};
use serde::Serialize;

use crate::admin::Admin;
use crate::lookup;
use crate::output::{Format, Table, escaped, listed, units};

#[derive(clap::Args)]
pub struct Locate {
    #[arg(required_unless_present = "database", value_name = "KEY")]
    keys: Vec<OsString>,
    /// The database that the keys are in. Without keys, show where that whole database is
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..CLUSTER_DATABASES as i64))]
    database: Option<u8>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report(Vec<Location>);

#[derive(Serialize)]
struct Location {
    #[serde(skip_serializing_if = "Option::is_none")]
    database: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    slot: Slot,
    shard: ShardId,
    primary: Address,
    replicas: Vec<Address>,
    /// The shard that the slot is on its way to.
    moving_to: Option<ShardId>,
}

impl Locate {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let database = self.database;
        ensure!(database != Some(0) || !self.keys.is_empty(), "database 0 is spread over all shards; name a key");
        let status = admin.status().await?;
        lookup::cluster_shards(&status)?;
        let locate = |key: Option<&[u8]>| {
            let slot = slot_of(database.unwrap_or(0).into(), key.unwrap_or_default());
            let shard = status.topology.owner(slot).with_context(|| format!("slot {slot} has no owner"))?;
            let mut members = lookup::members(&status, shard).into_iter().map(|node| node.profile.address.clone());
            let primary = members.next().expect("a shard has a primary");
            let moving_to = status.topology.moves.iter().find(|it| it.slots.contains(slot)).map(|it| it.to);
            let key = key.map(escaped);
            Ok(Location { database, key, slot, shard: shard.id, primary, replicas: members.collect(), moving_to })
        };
        let locations = match self.keys.as_slice() {
            [] => vec![locate(None)?],
            keys => keys.iter().map(|key| locate(Some(key.as_encoded_bytes()))).collect::<Result<_>>()?,
        };
        self.format.print(&Report(locations))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["DB", "KEY", ">SLOT", "SHARD", "PRIMARY", "REPLICAS", "MOVING TO"]);
        for Location { database, key, slot, shard, primary, replicas, moving_to } in &self.0 {
            let key = key.as_deref().map(units::key).unwrap_or_default();
            table.add(&[&listed(database), &key, slot, shard, primary, &listed(replicas), &listed(moving_to)]);
        }
        table.fmt(f)
    }
}
