//! `create`: a cluster out of empty nodes, or a sentinel group.

use anyhow::{Result, ensure};
use picket_protocol::control::{Request, ShardPlan, Status};
use picket_protocol::slot::SLOT_COUNT;
use picket_protocol::topology::{Address, NodeId};

use super::catch_up::until_caught_up;
use super::joining::{self, JoiningNode, Needs};
use super::{Consent, adoption};
use crate::admin::Admin;
use crate::lookup;
use crate::output::units::counted;
use crate::output::{Table, listed, printable};
use crate::plan::placement::{arrange, equal_runs};

#[derive(clap::Args)]
pub struct Create {
    /// The replicas of each shard; nodes that are left over become extra ones [default: 0, or for a group all but one]
    #[arg(long, value_name = "N")]
    replicas: Option<u16>,
    /// Make a sentinel group of this name, rather than a cluster
    #[arg(long, value_name = "GROUP")]
    name: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// The nodes. Each shard's members are put on different hosts and in different zones where possible. A
    /// group is led by the first, which keeps its data
    #[arg(required = true, value_name = "H:P")]
    nodes: Vec<Address>,
}

impl Create {
    async fn plan(admin: &mut Admin, nodes: &[Address], shard_count: usize, name: Option<&str>) -> Result<Plan> {
        let is_cluster = name.is_none();
        let joining = joining::find(admin, nodes, Needs { cluster_enabled: is_cluster, empty: is_cluster }).await?;
        if !is_cluster {
            adoption::check(admin, &joining).await?;
        }
        let sites: Vec<_> = joining.iter().map(|joiner| joiner.site.clone()).collect();
        Ok(Plan { shards: arrange(&sites, shard_count), joining, name: name.map(str::to_owned) })
    }

    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let plan = Self::plan(admin, &self.nodes, self.shard_count()?, self.name.as_deref()).await?;
        let request = |ids: &[NodeId]| vec![plan.request(ids)];
        if joining::propose(admin, self.consent, &plan.joining, plan.describe(), request).await? {
            // The nodes are looked at afresh, since one may have been written to while the user thought.
            quietly(admin, &self.nodes, self.shard_count()?, self.name.as_deref()).await?;
            say!("The {} is up.", if self.name.is_some() { "group" } else { "cluster" });
        }
        Ok(())
    }

    fn shard_count(&self) -> Result<usize> {
        let given = self.nodes.len();
        let size = usize::from(self.replicas.unwrap_or(0)) + 1;
        let replicas = counted(size - 1, "replica");
        let nodes = counted(size, "node");
        ensure!(given >= size, "a primary with {replicas} takes {nodes}; name more nodes, or lower --replicas");
        if self.name.is_some() {
            let fits = self.replicas.is_none() || given == size;
            ensure!(fits, "a group with {replicas} takes {nodes}, not {given}; leave out --replicas");
            return Ok(1);
        }
        ensure!(given / size <= SLOT_COUNT, "a cluster has at most {SLOT_COUNT} shards; raise --replicas");
        Ok(given / size)
    }
}

/// Creates without a word, and returns once the result is live.
pub async fn quietly(admin: &mut Admin, nodes: &[Address], shard_count: usize, name: Option<&str>) -> Result<()> {
    let plan = Create::plan(admin, nodes, shard_count, name).await?;
    let ids = joining::enrol(admin, &plan.joining).await?;
    admin.request(plan.request(&ids)).await?;
    if plan.adopts() {
        for (&id, replica) in ids.iter().zip(&plan.joining).skip(1) {
            until_caught_up(admin, id, &replica.address).await?;
        }
    }
    until_whole(admin, &ids).await
}

/// Waits until the shards of these nodes serve with all their replicas, and every node knows.
pub(super) async fn until_whole(admin: &mut Admin, nodes: &[NodeId]) -> Result<()> {
    let is_placed =
        |status: &Status, node| status.topology.shard_of(node).is_some_and(|it| lookup::is_whole(status, it));
    admin.until("every replica is in sync", |status| nodes.iter().all(|&node| is_placed(status, node))).await?;
    admin.until_spread().await.map(drop)
}

struct Plan {
    joining: Vec<JoiningNode>,
    /// Indices of joining nodes, the primary first.
    shards: Vec<Vec<usize>>,
    name: Option<String>,
}

impl Plan {
    /// Whether it is a group whose primary brings its data along.
    fn adopts(&self) -> bool {
        self.name.is_some() && self.joining[0].keys > 0
    }

    fn request(&self, ids: &[NodeId]) -> Request {
        let replicas = |members: &[usize]| members[1..].iter().map(|&at| ids[at]).collect();
        if let Some(name) = self.name.clone() {
            let members = &self.shards[0];
            let adopt = self.adopts();
            return Request::CreateGroup { name, primary: ids[members[0]], replicas: replicas(members), adopt };
        }
        let shards = self.shards.iter().zip(equal_runs(self.shards.len()));
        let shards =
            shards.map(|(members, slots)| ShardPlan { primary: ids[members[0]], replicas: replicas(members), slots });
        Request::CreateCluster { shards: shards.collect() }
    }

    fn describe(&self) -> String {
        let mut table = Table::new(&["SLOTS", "PRIMARY", "REPLICAS"]);
        for (members, slots) in self.shards.iter().zip(equal_runs(self.shards.len())) {
            let mut members = members.iter().map(|&at| &self.joining[at].address);
            let slots = if self.name.is_none() { slots.to_string() } else { String::new() };
            table.add(&[&slots, &listed(members.next()), &listed(members)]);
        }
        match &self.name {
            Some(name) if self.adopts() => {
                let keys = counted(self.joining[0].keys, "key");
                format!("Create the group {}, with the {keys} of its primary:\n{table}", printable(name))
            }
            Some(name) => format!("Create the group {}:\n{table}", printable(name)),
            None => format!("Create a cluster of {}:\n{table}", counted(self.shards.len(), "shard")),
        }
    }
}
