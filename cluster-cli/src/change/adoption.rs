//! Making a sentinel group around a primary that has data, such as one that has just taken over from a Redis.

use anyhow::{Result, ensure};
use picket_protocol::control::Request;

use super::joining::JoiningNode;
use crate::admin::Admin;
use crate::output::units;

/// The first node keeps its keys and the others give up theirs, so those may hold nothing but a copy of the first's.
pub async fn check(admin: &mut Admin, joining: &[JoiningNode]) -> Result<()> {
    // The sentinels refuse a node whose keys their settings would evict.
    for JoiningNode { address, .. } in joining.iter().filter(|joiner| joiner.keys > 0) {
        admin.request(Request::DryRun(Box::new(Request::Meet { address: address.clone() }))).await?;
    }
    let access = &admin.access;
    let (first, others) = joining.split_first().expect("a group has a node");
    let mut history = None;
    if first.id.is_none() || others.iter().any(|other| other.keys > 0) {
        let info = access.connect(&first.address).await?.info(&["replication"]).await?;
        // A spare that waits for its role calls itself a replica too.
        ensure!(
            info.text("role") == "master" || first.id.is_some(),
            "{} still follows {}:{}; name that primary first, or finish the move with REPLICAOF NO ONE",
            first.address,
            info.text("master_host"),
            info.text("master_port")
        );
        history = Some(info.text("master_replid").to_owned());
    }
    for JoiningNode { address, keys, .. } in others.iter().filter(|other| other.keys > 0) {
        let info = access.connect(address).await?.info(&["replication"]).await?;
        ensure!(
            info.text("master_link_status") == "up" && Some(info.text("master_replid")) == history.as_deref(),
            "{address} holds {} and is not a replica of {}; only the first node that is named keeps its keys, so name \
             this one first, or leave it out and copy them in later with `cluster-cli import`",
            units::counted(*keys, "key"),
            first.address
        );
    }
    Ok(())
}
