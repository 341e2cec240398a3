//! What `config`, `acl` and `script` have in common: nodes check a value, and the sentinels then keep it for all.
//!
//! It is a success only if every node takes it. A change that some do not take is stored all the same, since it is
//! also for the nodes that come later.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, bail};
use futures_util::future::join_all;
use picket_protocol::control::{Request, Status};
use picket_protocol::topology::{Address, Node, NodeId, ShardId};

use super::Consent;
use crate::access;
use crate::admin::Admin;
use crate::output::listed;

/// The nodes that a change is for, and those among them that go without it.
pub struct Audience {
    /// None for all nodes.
    shard: Option<ShardId>,
    /// Those that were up before the change. They are asked then, since the change may end this login.
    pub up: Vec<Node>,
    /// By their cause.
    holdouts: BTreeMap<String, Vec<Address>>,
    /// False for a change that nodes have no part in.
    needs_nodes: bool,
}

impl Audience {
    /// Waits until the sentinels have made up their minds about each node.
    pub async fn gather(admin: &mut Admin, shard: Option<ShardId>) -> Result<Self> {
        let mut audience = Self { shard, up: Vec::new(), holdouts: BTreeMap::new(), needs_nodes: true };
        let status = audience.settled_status(admin).await?;
        let status = audience.with_restarted_nodes(admin, &status).await?;
        audience.up = audience.nodes(&status).filter(|node| status.is_reachable(node.profile.id)).cloned().collect();
        Ok(audience)
    }

    /// For what only the sentinels act on.
    pub fn excuse_absent_nodes(&mut self) {
        self.needs_nodes = false;
    }

    pub fn note(&mut self, node: &Node, cause: impl Into<String>) {
        self.holdouts.entry(cause.into()).or_default().push(node.profile.address.clone());
    }

    pub fn is_noted(&self, node: &Node) -> bool {
        self.holdouts.values().any(|nodes| nodes.contains(&node.profile.address))
    }

    /// Has the sentinels store the change, and waits until the nodes have it. False after a dry run.
    pub async fn submit(
        &mut self,
        admin: &mut Admin,
        consent: Consent,
        settings: BTreeMap<String, Option<String>>,
        mut plan: String,
    ) -> Result<bool> {
        for holdout in self.described_holdouts() {
            plan += &format!("\nIt will not be in force on {holdout}.");
        }
        if consent.submit(admin, Request::Configure { shard: self.shard, settings }, plan).await?.is_none() {
            return Ok(false);
        }
        let version = admin.until_spread().await?.topology.version;
        if !self.needs_nodes {
            return Ok(true);
        }
        self.settled_status(admin).await?;
        let status = admin.until("every node knows of the change", |status| status.has_spread(version)).await?;
        let was_asked = |id: NodeId| self.up.iter().any(|node| node.profile.id == id);
        let mut absent = Vec::new();
        for node in self.nodes(&status) {
            if !status.is_reachable(node.profile.id) {
                absent.push((node, "down; bring it back, and it takes the change, or else run `remove-node`"));
            } else if !was_asked(node.profile.id) {
                absent.push((node, "came up meanwhile, and was not checked; run this again"));
            }
        }
        for (node, cause) in absent {
            self.note(node, cause);
        }
        Ok(true)
    }

    pub fn conclude(&self) -> Result<()> {
        if !self.holdouts.is_empty() {
            bail!("the change is stored, but not in force on {}", self.described_holdouts().join(", nor on "));
        }
        say!("The change is in force.");
        Ok(())
    }

    fn described_holdouts(&self) -> Vec<String> {
        self.holdouts.iter().map(|(cause, nodes)| format!("{} ({cause})", listed(nodes))).collect()
    }

    fn nodes<'a>(&self, status: &'a Status) -> impl Iterator<Item = &'a Node> + use<'a> {
        let shard = self.shard;
        status.topology.nodes.values().filter(move |node| !node.retired && (shard.is_none() || node.shard == shard))
    }

    /// A node that has just restarted answers its clients a moment before the sentinels count it as up.
    async fn with_restarted_nodes(&self, admin: &mut Admin, status: &Status) -> Result<Status> {
        let down: Vec<&Node> = self.nodes(status).filter(|node| node.down).collect();
        let answers = join_all(down.iter().map(|node| access::answers_ping(&node.profile.address))).await;
        let restarted: Vec<NodeId> =
            down.iter().zip(answers).filter(|(_, answers)| *answers).map(|(node, _)| node.profile.id).collect();
        let deadline = Instant::now() + admin.access.timeout;
        let are_up = |status: &Status| restarted.iter().all(|&id| status.is_reachable(id));
        admin.watch(|status| Ok(are_up(status) || Instant::now() > deadline)).await
    }

    /// One sentinel's suspicion may pass. Past the timeout, the node counts as down.
    async fn settled_status(&self, admin: &mut Admin) -> Result<Status> {
        let deadline = Instant::now() + admin.access.timeout;
        let is_settled = |status: &Status| self.nodes(status).all(|it| it.down || status.is_reachable(it.profile.id));
        admin.watch(|status| Ok(is_settled(status) || Instant::now() > deadline)).await
    }
}
