//! What `config`, `acl` and `script` have in common: nodes check a value, and the sentinels then keep it for all.

use anyhow::Result;
use picket_protocol::control::{Request, Status};
use picket_protocol::topology::Node;

use super::Consent;
use crate::admin::Admin;

/// Stores or removes one of the shared things that are not settings.
pub async fn share(
    admin: &mut Admin,
    consent: Consent,
    name: String,
    text: Option<String>,
    plan: String,
) -> Result<()> {
    spread(admin, consent, Request::Configure { shard: None, settings: [(name, text)].into() }, plan).await
}

pub async fn spread(admin: &mut Admin, consent: Consent, request: Request, plan: String) -> Result<()> {
    if consent.submit(admin, request, plan).await?.is_some() {
        admin.until_spread().await?;
        say!("Every node that is up has the change.");
    }
    Ok(())
}

pub fn up_nodes(status: &Status) -> impl Iterator<Item = &Node> {
    status.topology.nodes.values().filter(|node| !node.retired && status.is_reachable(node.profile.id))
}
