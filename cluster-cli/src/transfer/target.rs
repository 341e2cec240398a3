//! Whose data is meant: the cluster's, a sentinel group's, or a standalone node's.

use anyhow::{Context, Result};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::Address;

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
}

impl Target {
    pub fn is_cluster(&self) -> bool {
        self.name.is_none() && self.node.is_none()
    }

    /// The primaries as of now, with the slots of each.
    pub async fn primaries(&self, admin: &mut Admin) -> Result<Vec<Primary>> {
        let of_everything = |address: &Address| vec![Primary { address: address.clone(), slots: SlotSet::all() }];
        if let Some(address) = &self.node {
            return Ok(of_everything(address));
        }
        let status = admin.status().await?;
        if let Some(name) = &self.name {
            let group = status.topology.group(name).with_context(|| format!("there is no group '{name}'"))?;
            return Ok(of_everything(lookup::address(&status, group.primary)));
        }
        let shards = lookup::cluster_shards(&status)?.into_iter();
        let primary = |id| lookup::address(&status, id).clone();
        Ok(shards.map(|shard| Primary { address: primary(shard.primary), slots: shard.slots.clone() }).collect())
    }
}
