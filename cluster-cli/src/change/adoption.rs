//! Making a sentinel group around a primary that has data, such as one that has just taken over from a Redis.

use anyhow::{Result, ensure};
use picket_protocol::topology::Topology;

use super::config::sharable;
use super::recruits::Recruit;
use crate::access::Access;
use crate::output::units;

/// The first node keeps its keys and the others give up theirs, so those may hold nothing but a copy of the first's.
pub async fn check(access: &Access, topology: &Topology, recruits: &[Recruit]) -> Result<()> {
    let (first, others) = recruits.split_first().expect("a group has a node");
    if let Some(limit) = topology.setting(None, "maxmemory").filter(|_| first.keys > 0) {
        check_room(access, first, limit).await?;
    }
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
    for Recruit { address, keys, .. } in others.iter().filter(|other| other.keys > 0) {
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

/// A node takes the shared settings as soon as it is enrolled, and would evict what is over their `maxmemory`.
async fn check_room(access: &Access, primary: &Recruit, shared_limit: &str) -> Result<()> {
    let mut connection = access.connect(&primary.address).await?;
    let verdict = sharable(&mut connection, "maxmemory", Some(shared_limit)).await?;
    let limit: u64 = verdict.value.parse().map_err(|_| connection.garbled())?;
    let used = connection.info(&["memory"]).await?.number("used_memory");
    ensure!(
        verdict.is_overridden || limit == 0 || used <= limit,
        "{} uses {}, and the sentinels would give it a maxmemory of {}; raise that with `cluster-cli config set`, or \
         give the group's nodes their own",
        primary.address,
        units::bytes(used),
        units::bytes(limit)
    );
    Ok(())
}
