//! Nodes that are about to be given a role. One that has no sentinels is enrolled, but only once the user has agreed.

use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Result, anyhow, bail, ensure};
use picket_protocol::control::{Request, Status};
use picket_protocol::topology::{Address, Node, NodeId};
use tokio::time::{Instant, sleep};

use super::Consent;
use crate::access::{Access, is_refusal};
use crate::admin::{Admin, POLL_PERIOD};
use crate::lookup;
use crate::output::{listed, units};
use crate::plan::placement::Site;

pub struct JoiningNode {
    pub address: Address,
    pub site: Site,
    /// None until it is enrolled.
    pub id: Option<NodeId>,
    pub keys: u64,
}

/// What a node must be like.
#[derive(Clone, Copy)]
pub struct Needs {
    pub cluster_enabled: bool,
    pub empty: bool,
}

enum Sighting {
    Found(JoiningNode),
    /// It may still be starting.
    NotYet(anyhow::Error),
}

/// Finds the nodes, in the order given, and waits for those that are still starting.
pub async fn find(admin: &mut Admin, addresses: &[Address], needs: Needs) -> Result<Vec<JoiningNode>> {
    let deadline = Instant::now() + admin.access.timeout;
    let mut status = admin.status().await?;
    let mut joining = Vec::new();
    let mut seen = BTreeSet::new();
    while let Some(address) = addresses.get(joining.len()) {
        match look_for(&admin.access, &status, address, needs).await? {
            Sighting::Found(joiner) => {
                ensure!(seen.insert(joiner.address.clone()), "{} is named twice", joiner.address);
                joining.push(joiner);
            }
            Sighting::NotYet(reason) if Instant::now() > deadline => {
                // Sentinels without a leader can register nobody, and know best why they have none.
                admin.request(Request::DryRun(Box::new(Request::Status))).await?;
                return Err(reason);
            }
            Sighting::NotYet(_) => {
                sleep(POLL_PERIOD).await;
                status = admin.status().await?;
            }
        }
    }
    Ok(joining)
}

/// Like [`Consent::submit`], for requests that need the joining nodes' ids, which it returns.
pub async fn submit(
    admin: &mut Admin,
    consent: Consent,
    joining: &[JoiningNode],
    plan: impl Display,
    requests: impl Fn(&[NodeId]) -> Vec<Request>,
) -> Result<Option<Vec<NodeId>>> {
    if !propose(admin, consent, joining, plan, &requests).await? {
        return Ok(None);
    }
    let ids = enrol(admin, joining).await?;
    for request in requests(&ids) {
        admin.request(request).await?;
    }
    Ok(Some(ids))
}

/// The first half of [`submit`], which changes nothing. False after a dry run.
pub async fn propose(
    admin: &mut Admin,
    consent: Consent,
    joining: &[JoiningNode],
    plan: impl Display,
    requests: impl Fn(&[NodeId]) -> Vec<Request>,
) -> Result<bool> {
    if let Some(ids) = joining.iter().map(|joiner| joiner.id).collect::<Option<Vec<_>>>() {
        for request in requests(&ids) {
            admin.request(Request::DryRun(Box::new(request))).await?;
        }
    }
    consent.approves(plan)
}

/// Makes spares of those that the sentinels do not know yet.
pub async fn enrol(admin: &mut Admin, joining: &[JoiningNode]) -> Result<Vec<NodeId>> {
    let mut ids = Vec::new();
    for JoiningNode { address, id, .. } in joining {
        if let Some(id) = id {
            ids.push(*id);
            continue;
        }
        let info = admin.access.connect(address).await?.info(&["server"]).await?;
        admin.request(Request::Meet { address: address.clone() }).await?;
        let id_in = |status: &Status| registered(status, lookup::node_behind(status, &info))?.id;
        ids.extend(id_in(&admin.until(&format!("{address} has registered"), |status| id_in(status).is_some()).await?));
    }
    Ok(ids)
}

fn registered(status: &Status, node: Option<&Node>) -> Option<JoiningNode> {
    let profile = &node.filter(|node| !node.retired)?.profile;
    let keys = lookup::vitals(status, profile.id)?.keys;
    Some(JoiningNode { address: profile.address.clone(), site: Site::of(profile), id: Some(profile.id), keys })
}

async fn look_for(access: &Access, status: &Status, address: &Address, needs: Needs) -> Result<Sighting> {
    if let Some(joiner) = registered(status, status.topology.node_at(address)) {
        return Ok(Sighting::Found(joiner));
    }
    let mut connection = match access.connect(address).await {
        Ok(connection) => connection,
        Err(error) if is_refusal(&error) => return Err(error),
        Err(error) => return Ok(Sighting::NotYet(anyhow!("{error:#}; start picket-node there, or check the address"))),
    };
    let info = connection.info(&[]).await?;
    if info.text("picket_version").is_empty() || info.text("redis_mode") == "sentinel" {
        bail!("{address} is not a picket-node; check the address");
    }
    let known = lookup::node_behind(status, &info);
    if let Some(joiner) = registered(status, known) {
        return Ok(Sighting::Found(joiner));
    }
    if info.text("loading") == "1" {
        return Ok(Sighting::NotYet(anyhow!("{address} is still loading its data; try again when it is done")));
    }
    let sentinels = connection.sentinels().await?;
    if !sentinels.is_empty() && !known.is_some_and(|node| node.retired) {
        let remedy = format!("its sentinels are {}, and its log says what is in the way", listed(sentinels));
        return Ok(Sighting::NotYet(anyhow!("{address} is not in touch with these sentinels; {remedy}")));
    }

    let keys = info.total("db", "keys");
    let flag = if needs.cluster_enabled { "yes" } else { "no" };
    ensure!(
        keys == 0 || !needs.empty,
        "{address} holds {}; use an empty node, and then copy them in with `cluster-cli import --partial {address}`",
        units::counted(keys, "key")
    );
    ensure!(
        (info.text("cluster_enabled") == "1") == needs.cluster_enabled,
        "{address} is of the wrong kind; start it with --cluster-enabled {flag}"
    );
    let zone = connection.setting("availability-zone").await?.filter(|zone| !zone.is_empty());
    let site = Site { host: address.host.clone(), zone };
    Ok(Sighting::Found(JoiningNode { address: address.clone(), site, id: None, keys }))
}
