//! `add-node`, `replicate` and `remove-node`: changing who is in a shard.

use anyhow::{Result, bail, ensure};
use picket_protocol::control::{Request, Status};
use picket_protocol::topology::{Address, NodeId, Shard};

use super::catch_up::until_caught_up;
use super::joining::{self, JoiningNode, Needs};
use super::progress::JobOptions;
use super::{Consent, create, reshard};
use crate::admin::Admin;
use crate::inspect::databases::Database;
use crate::lookup::{self, ShardName};
use crate::output::{listed, units};
use crate::plan::balance;
use crate::plan::placement::{Site, neediest};

#[derive(clap::Args)]
pub struct AddNode {
    /// Add them as replicas, each to the shard that has fewest and none on its host
    #[arg(long)]
    replica: bool,
    /// Add them as replicas of this shard: its number, its group's name, or a member
    #[arg(long, value_name = "SHARD", conflicts_with = "replica")]
    replica_of: Option<ShardName>,
    #[command(flatten)]
    consent: Consent,
    /// Empty nodes. By default they make one new shard, with the first as its primary
    #[arg(required = true, value_name = "H:P")]
    nodes: Vec<Address>,
}

impl AddNode {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        let shards = match &self.replica_of {
            Some(name) => vec![name.find(&admin.access, &status).await?],
            None if self.replica && status.topology.shards.len() == 1 => status.topology.shards.values().collect(),
            None => lookup::cluster_shards(&status)?,
        };
        let needs = Needs { cluster_enabled: shards[0].name.is_none(), empty: true };
        let joining = joining::find(admin, &self.nodes, needs).await?;
        for joiner in &joining {
            if let Some(shard) = joiner.id.and_then(|id| status.topology.shard_of(id)) {
                bail!("{} is a member of {shard} already; `replicate` moves a replica", joiner.address);
            }
        }
        if self.replica || self.replica_of.is_some() {
            let homes = find_homes(&status, &shards, &joining);
            return join(admin, self.consent, &joining, &homes, OwnKeys::Refuse).await;
        }

        let replicas = listed(joining[1..].iter().map(|joiner| &joiner.address));
        let replicas = if replicas.is_empty() { "no replica".to_owned() } else { replicas };
        let plan = format!("Add a shard without slots, led by {} and followed by {replicas}.", joining[0].address);
        let request = |ids: &[NodeId]| vec![Request::AddShard { primary: ids[0], replicas: ids[1..].to_vec() }];
        if let Some(ids) = joining::submit(admin, self.consent, &joining, plan, request).await? {
            create::until_whole(admin, &ids).await?;
            say!("The shard is up. Give it slots with `cluster-cli rebalance`.");
        }
        Ok(())
    }
}

fn find_homes<'a>(status: &Status, shards: &[&'a Shard], joining: &[JoiningNode]) -> Vec<&'a Shard> {
    let living = |shard| lookup::members(status, shard).into_iter().filter(|node| !node.down);
    let mut sites: Vec<Vec<_>> =
        shards.iter().map(|shard| living(shard).map(|it| Site::of(&it.profile)).collect()).collect();
    let place = |joiner: &JoiningNode| {
        let at = neediest(&sites, &joiner.site).expect("there is a shard");
        sites[at].push(joiner.site.clone());
        shards[at]
    };
    joining.iter().map(place).collect()
}

#[derive(clap::Args)]
pub struct Replicate {
    #[arg(value_name = "H:P")]
    node: Address,
    /// Its number, its group's name, or a member
    shard: ShardName,
    /// Let a node that is in no shard give up the keys that it holds
    #[arg(long)]
    discard_data: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Replicate {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        let shard = self.shard.find(&admin.access, &status).await?;
        let needs = Needs { cluster_enabled: shard.name.is_none(), empty: !self.discard_data };
        let joining = joining::find(admin, &[self.node], needs).await?;
        let own_keys = if self.discard_data { OwnKeys::Discard } else { OwnKeys::Refuse };
        join(admin, self.consent, &joining, &[shard], own_keys).await
    }
}

/// What is done about a joining node that holds keys.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OwnKeys {
    Refuse,
    Discard,
}

/// Makes each joining node a replica of its home, and waits for the copies, however long they take.
async fn join(
    admin: &mut Admin,
    consent: Consent,
    joining: &[JoiningNode],
    homes: &[&Shard],
    own_keys: OwnKeys,
) -> Result<()> {
    let discard_data = own_keys == OwnKeys::Discard;
    let step = |(JoiningNode { address, keys, .. }, home): (&JoiningNode, &&Shard)| {
        let mut step = format!("Make {address} a replica of {home}.");
        if discard_data && *keys > 0 {
            step += &format!(" It gives up its {}.", units::counted(*keys, "key"));
        }
        step
    };
    let plan = joining.iter().zip(homes).map(step).collect::<Vec<_>>().join("\n");
    let request = |(&node, home): (&NodeId, &&Shard)| Request::Replicate { node, shard: home.id, discard_data };
    let requests = |ids: &[NodeId]| ids.iter().zip(homes).map(request).collect();
    let Some(ids) = joining::submit(admin, consent, joining, plan, requests).await? else { return Ok(()) };

    for ((id, JoiningNode { address, .. }), home) in ids.into_iter().zip(joining).zip(homes) {
        until_caught_up(admin, id, address).await?;
        say!("{address} has caught up with {home}.");
    }
    admin.until_spread().await.map(drop)
}

#[derive(clap::Args)]
pub struct RemoveNode {
    #[arg(value_name = "H:P")]
    node: Address,
    #[command(flatten)]
    job: JobOptions,
}

impl RemoveNode {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        let profile = &lookup::node(&admin.access, &status, &self.node).await?.profile;
        let node = profile.id;
        let address = &profile.address;
        let mut transfers = Vec::new();
        let plan = match status.topology.shard_of(node) {
            None => format!("Remove the spare {address}."),
            Some(shard) if shard.members.len() > 1 => {
                let first = if shard.primary == node { "Hand over, then remove" } else { "Remove" };
                let left = units::counted(shard.members.len() - 2, "replica");
                let mut plan = format!("{first} {address}. That leaves {shard} with {left}.");
                let is_other_copy = |&id: &NodeId| id != node && status.topology.is_in_sync(id);
                if shard.members.len() > 2 && shard.members.iter().filter(|id| is_other_copy(id)).count() < 2 {
                    plan += " None of them is in sync.";
                }
                plan
            }
            Some(shard) if shard.slots.is_empty() => format!("Remove {address}, and with it {shard}."),
            Some(shard) => {
                let mut holdings = reshard::holdings(&status)?;
                holdings.retain(|&other, _| {
                    other == shard.id || !is_being_removed(&status, &status.topology.shards[&other])
                });
                ensure!(holdings.len() > 1, "{address} holds the last copy of the cluster's data; add a node first");
                let databases = Database::in_use(&admin.access, &status).await;
                transfers = reshard::spread(&holdings, &balance::drain(&holdings, shard.id), &databases);
                reshard::check_room(&admin.access, &status, &transfers).await?;
                let moves = reshard::describe(&status, &transfers, &databases);
                format!("{moves}\nThen remove {address}, and with it {shard}.")
            }
        };
        self.job.run(admin, Request::RemoveNode { node, transfers }, plan).await
    }
}

fn is_being_removed(status: &Status, shard: &Shard) -> bool {
    shard.members.len() == 1 && status.jobs.iter().any(|job| job.is_running() && job.remove == Some(shard.primary))
}
