//! `check`: the findings of the status, what the nodes tell clients, and on request their data.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use console::style;
use futures_util::future::join_all;
use picket_protocol::control::Status;
use picket_protocol::resp::Value;
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Address, Node};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::compare::{self, Comparison};
use super::disks::{Disks, KeptFile};
use super::findings::{self, Finding, Severity};
use crate::access::Access;
use crate::admin::Admin;
use crate::lookup;
use crate::output::{Format, units};

/// Views differ for a moment after every change.
const SETTLING_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Check {
    /// Also compare each replica's data with its primary's, which is safe under load
    #[arg(long)]
    data: bool,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    ok: bool,
    findings: Vec<Finding>,
    compared: Vec<Comparison>,
    kept_files: Vec<KeptFile>,
}

impl Check {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let (status, disagreements) = settled_views(admin).await?;
        let mut findings = findings::of(&status);
        let mut compared = Vec::new();
        findings.extend(disagreements);
        let disks = Disks::inspect(&admin.access, &status).await;
        findings.extend(disks.findings);
        if self.data {
            let shards = status.topology.shards.values().map(|shard| compare::shard(&admin.access, &status, shard));
            for result in join_all(shards).await.into_iter().flatten() {
                result.map_or_else(|finding| findings.push(finding), |comparison| compared.push(comparison));
            }
        }
        findings.sort_by_key(|finding| finding.severity);
        let failures = findings.iter().filter(|finding| self.strict || finding.severity == Severity::Problem).count();
        self.format.print(&Report { ok: failures == 0, findings, compared, kept_files: disks.kept_files })?;
        ensure!(failures == 0, "the check found {}", units::counted(failures, "problem"));
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.compared.iter().try_for_each(|comparison| writeln!(f, "{comparison}"))?;
        self.kept_files.iter().try_for_each(|file| writeln!(f, "{file}"))?;
        if !self.kept_files.is_empty() {
            writeln!(f, "No node uses what is kept. Once you miss no keys, delete it on its host with `rm -r`.")?;
        }
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        if self.ok { write!(f, "{}: the check found no problem", style("ok").green().bold()) } else { Ok(()) }
    }
}

async fn settled_views(admin: &mut Admin) -> Result<(Status, Vec<Finding>)> {
    let deadline = Instant::now() + SETTLING_TIME;
    loop {
        let status = admin.status().await?;
        let nodes = lookup::all_members(&status).map(|(_, node)| node).filter(|it| status.is_reachable(it.profile.id));
        let found = join_all(nodes.map(|node| disagreement(&admin.access, &status, node))).await;
        let found: Vec<_> = found.into_iter().flatten().collect();
        if found.is_empty() || Instant::now() > deadline {
            return Ok((status, found));
        }
        sleep(SETTLING_TIME / 10).await;
    }
}

async fn disagreement(access: &Access, status: &Status, node: &Node) -> Option<Finding> {
    match misrouted(access, status, node).await {
        Ok(None) => None,
        Ok(Some(what)) => {
            let cause = format!("{} disagrees with the sentinels about {what}", node.profile.address);
            Some(Finding::problem("disagreement", cause, "check that they can reach it, and read its log"))
        }
        Err(error) => Some(Finding::problem("unreachable", format!("{error:#}"), "clients may fail there too")),
    }
}

/// What the node tells clients that the sentinels would not.
async fn misrouted(access: &Access, status: &Status, node: &Node) -> Result<Option<String>> {
    let mut connection = access.connect(&node.profile.address).await?;
    let leads = status
        .topology
        .shard_of(node.profile.id)
        .filter(|it| it.election.is_none())
        .map(|it| it.primary == node.profile.id);
    let acts_as_primary = connection.info(&["replication"]).await?.text("role") == "master";
    if leads.is_some_and(|leads| leads != acts_as_primary) {
        return Ok(Some("its role".into()));
    }
    if !node.profile.cluster_enabled {
        return Ok(None);
    }
    let mut agreed = SlotSet::default();
    for range in connection.call(&["CLUSTER", "SLOTS"]).await?.as_array().unwrap_or_default() {
        let (slots, owner) = slot_range(range).ok_or_else(|| connection.garbled())?;
        let shards = status.topology.cluster_shards().filter(|shard| *lookup::address(status, shard.primary) == owner);
        agreed = shards.fold(agreed, |agreed, shard| agreed.union(&shard.slots.intersection(&slots)));
    }
    let disputed = status.topology.assigned_slots().difference(&agreed);
    Ok((!disputed.is_empty()).then(|| format!("slots {}", units::slots(&disputed))))
}

fn slot_range(range: &Value) -> Option<(SlotSet, Address)> {
    let [first, last, primary, ..] = range.as_array()? else { return None };
    let [host, port, ..] = primary.as_array()? else { return None };
    let owner = Address::new(host.as_str()?, port.as_integer()?.try_into().ok()?);
    Some((SlotSet::from_ranges([lookup::slot(first)?..=lookup::slot(last)?]), owner))
}
