//! The part of the topology that a gateway needs. It holds nothing that a cluster's clients could not learn.

use serde::{Deserialize, Serialize};

use crate::slot::SlotSet;
use crate::topology::{Address, ClusterId, Shard, ShardId, Topology};

/// The argument of a sentinel's `PICKET.SHARDS`, as JSON.
///
/// The reply is a [`ShardMap`] as JSON, as soon as the sentinel has another version than the known one. It is null if
/// that takes more than a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MapRequest {
    /// The name of a sentinel group, or `None` for the cluster.
    pub group: Option<String>,
    /// That of this sentinel's last reply on this connection.
    pub known_version: Option<u64>,
    pub gateway: GatewayReport,
}

/// What operators are shown of a gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GatewayReport {
    pub address: Address,
    pub clients: u64,
    pub requests_per_second: u64,
    /// Requests that were given up on, since the start.
    pub failed_requests: u64,
    pub is_draining: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardMap {
    /// `None` until the sentinels have founded it.
    pub cluster: Option<ClusterId>,
    /// That of the topology.
    pub version: u64,
    pub sentinels: Vec<Address>,
    pub shards: Vec<ShardEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardEntry {
    pub id: ShardId,
    pub primary: Address,
    /// False while its primary is down or deposed.
    pub has_primary: bool,
    /// Those that are not down.
    pub replicas: Vec<Address>,
    /// A group has them all.
    pub slots: SlotSet,
    pub slots_revision: u64,
}

impl ShardMap {
    pub fn of(topology: &Topology, group: Option<&str>) -> Self {
        let shards = topology.shards.values().filter(|shard| shard.name.as_deref() == group);
        Self {
            cluster: topology.cluster,
            version: topology.version,
            sentinels: topology.sentinels.iter().map(|sentinel| sentinel.address.clone()).collect(),
            shards: shards.map(|shard| ShardEntry::of(topology, shard)).collect(),
        }
    }
}

impl ShardEntry {
    fn of(topology: &Topology, shard: &Shard) -> Self {
        let primary = topology.primary_of(shard);
        let replicas = shard.replicas().map(|id| &topology.nodes[&id]).filter(|node| !node.down && !node.retired);
        Self {
            id: shard.id,
            primary: primary.profile.address.clone(),
            has_primary: !primary.down && shard.election.is_none(),
            replicas: replicas.map(|node| node.profile.address.clone()).collect(),
            slots: if shard.name.is_some() { SlotSet::all() } else { shard.slots.clone() },
            slots_revision: shard.slots_revision,
        }
    }
}
