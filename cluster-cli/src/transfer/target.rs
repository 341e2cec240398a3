//! Whose data is meant: the cluster's, a sentinel group's, or a standalone node's.

use anyhow::{Context, Result};
use picket_protocol::control::Status;
use picket_protocol::slot::{Slot, SlotSet, slot_of};
use picket_protocol::topology::{Address, RunId, Shard, ShardId};

use crate::admin::Admin;
use crate::lookup;

#[derive(clap::Args)]
pub struct Target {
    /// A sentinel group, instead of the cluster
    #[arg(long, value_name = "GROUP")]
    name: Option<String>,
    /// A standalone node, instead of the cluster
    #[arg(long, value_name = "H:P", conflicts_with = "name")]
    node: Option<Address>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Primary {
    pub address: Address,
    pub slots: SlotSet,
    /// None for a standalone node.
    pub shard: Option<ShardId>,
    /// The process that the sentinels gave the role to. Another may have come to its address since.
    pub run: Option<RunId>,
}

/// The target at one moment.
pub struct View {
    pub primaries: Vec<Primary>,
    /// None for a standalone node.
    pub status: Option<Status>,
}

impl Target {
    pub fn is_cluster(&self) -> bool {
        self.name.is_none() && self.node.is_none()
    }

    /// The slot whose primary holds a key. Outside a cluster one primary has them all, and any number of databases.
    pub fn slot_of(&self, database: u64, key: &[u8]) -> Slot {
        slot_of(if self.is_cluster() { database as usize } else { 0 }, key)
    }

    pub async fn view(&self, admin: &mut Admin) -> Result<View> {
        if let Some(address) = self.node.clone() {
            let primary = Primary { address, slots: SlotSet::all(), shard: None, run: None };
            return Ok(View { primaries: vec![primary], status: None });
        }
        let status = admin.status().await?;
        lookup::ensure_founded(&status)?;
        let primary = |shard: &Shard| {
            let profile = &status.topology.primary_of(shard).profile;
            let slots = if shard.name.is_some() { SlotSet::all() } else { shard.slots.clone() };
            Primary { address: profile.address.clone(), slots, shard: Some(shard.id), run: Some(profile.run) }
        };
        let shards = match &self.name {
            Some(name) => vec![status.topology.group(name).with_context(|| format!("there is no group '{name}'"))?],
            None => lookup::cluster_shards(&status)?,
        };
        Ok(View { primaries: shards.into_iter().map(primary).collect(), status: Some(status) })
    }
}
