//! Finding, in a status, the nodes and shards that a user names.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use picket_protocol::control::{Status, Vitals};
use picket_protocol::resp::Value;
use picket_protocol::slot::{SLOT_COUNT, Slot};
use picket_protocol::topology::{Address, Node, NodeId, Shard, ShardId};

use crate::access::{Access, Info};
use crate::output::printable;

/// A shard, by its number, its group's name, or the address of any member.
#[derive(Clone, Debug)]
pub enum ShardName {
    Member(Address),
    Label(String),
}

impl FromStr for ShardName {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(text.parse().map_or_else(|_| Self::Label(text.to_owned()), Self::Member))
    }
}

impl fmt::Display for ShardName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(address) => address.fmt(f),
            Self::Label(label) => label.fmt(f),
        }
    }
}

impl ShardName {
    pub async fn find<'a>(&self, access: &Access, status: &'a Status) -> Result<&'a Shard> {
        let topology = &status.topology;
        match self {
            Self::Member(address) => topology
                .shard_of(node(access, status, address).await?.profile.id)
                .with_context(|| format!("{address} is in no shard; add it with `cluster-cli add-node`")),
            Self::Label(label) => topology
                .group(label)
                .or_else(|| topology.shards.get(&ShardId(label.parse().ok()?)))
                .with_context(|| format!("there is no shard '{label}'; `cluster-cli status` lists them")),
        }
    }
}

/// The node that announces `address`, or else the one that answers there, as it does at `localhost`.
pub async fn node<'a>(access: &Access, status: &'a Status, address: &Address) -> Result<&'a Node> {
    let found = match status.topology.node_at(address) {
        Some(node) => Some(node),
        None => {
            let info = async { access.connect(address).await?.info(&["server"]).await }.await;
            info.ok().and_then(|info| node_behind(status, &info))
        }
    };
    let found = found.filter(|node| !node.retired);
    found.ok_or_else(|| anyhow!("the sentinels know no node at {address}; `cluster-cli status` lists the nodes"))
}

/// The node whose `INFO server` this is.
pub fn node_behind<'a>(status: &'a Status, info: &Info) -> Option<&'a Node> {
    let run = info.text("run_id").parse().ok()?;
    status.topology.nodes.values().find(|node| node.profile.run == run)
}

pub fn address(status: &Status, node: NodeId) -> &Address {
    &status.topology.nodes[&node].profile.address
}

/// The last figures that a node reported, if it is still reachable.
pub fn vitals(status: &Status, node: NodeId) -> Option<&Vitals> {
    status.report(node).filter(|_| status.is_reachable(node)).map(|report| &report.vitals)
}

/// A blank sentinel cannot say that something does not exist.
pub fn ensure_founded(status: &Status) -> Result<()> {
    ensure!(
        status.topology.cluster.is_some(),
        "the sentinels that answer are new or have lost their disks; start the others, or name one with --sentinel"
    );
    Ok(())
}

/// The shards that share the slots. There is at least one.
pub fn cluster_shards(status: &Status) -> Result<Vec<&Shard>> {
    ensure_founded(status)?;
    let shards: Vec<_> = status.topology.cluster_shards().collect();
    ensure!(!shards.is_empty(), "these sentinels have no cluster; make one with `cluster-cli create`");
    Ok(shards)
}

/// A shard's members that have not been replaced: the primary, then the replicas by address.
pub fn members<'a>(status: &'a Status, shard: &Shard) -> Vec<&'a Node> {
    let members = shard.members.iter().map(|id| &status.topology.nodes[id]);
    let mut members: Vec<_> = members.filter(|node| !node.retired || node.profile.id == shard.primary).collect();
    members.sort_by_key(|node| (node.profile.id != shard.primary, &node.profile.address));
    members
}

/// A slot in a node's reply.
pub fn slot(value: &Value) -> Option<Slot> {
    Slot::try_from(value.as_integer()?).ok().filter(|&slot| usize::from(slot) < SLOT_COUNT)
}

/// Every member of every shard, with its shard.
pub fn all_members(status: &Status) -> impl Iterator<Item = (&Shard, &Node)> {
    status.topology.shards.values().flat_map(|shard| members(status, shard).into_iter().map(move |node| (shard, node)))
}

/// A group's name, or a shard's number.
pub fn label(shard: &Shard) -> String {
    shard.name.as_deref().map_or_else(|| shard.id.to_string(), printable)
}

/// Whether a replica has caught up, as far as it ever will: one of priority 0 never enters the in-sync set.
pub fn is_caught_up(status: &Status, node: &Node) -> bool {
    let id = node.profile.id;
    // One that has just changed shards may still be reporting its link to the old one.
    let epoch = status.topology.shard_of(id).map(|shard| shard.epoch);
    let streams = || vitals(status, id).is_some_and(|vitals| vitals.link_up && Some(vitals.position.epoch) == epoch);
    status.is_reachable(id) && (status.topology.is_in_sync(id) || node.profile.priority == 0 && streams())
}

/// Whether a shard serves, and all of its replicas have caught up.
pub fn is_whole(status: &Status, shard: &Shard) -> bool {
    status.is_serving(shard.id) && members(status, shard).into_iter().all(|node| is_caught_up(status, node))
}
