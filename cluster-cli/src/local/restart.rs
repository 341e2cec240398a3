//! `local restart`: every process in turn, and the next only once the last is back in its place.

use std::slice;

use anyhow::{Result, bail};
use picket_protocol::control::{Request, Status};
use picket_protocol::startup::FolderLock;
use picket_protocol::topology::{NodeId, ShardId};

use super::layout::Layout;
use super::process::{self, Process};
use super::secrets::{self, Secrets};
use super::{admin_of_running, until_sentinels_are_up, until_settled};
use crate::access::Access;
use crate::admin::Admin;
use crate::change::failover::until_succeeded;

pub async fn roll(mut layout: Layout, access: Access) -> Result<()> {
    let _lock = FolderLock::acquire(&layout.folder)?;
    if let Some(missing) = layout.processes().iter().find(|process| !process.is_running()) {
        bail!("{missing} is not running; bring it back with `cluster-cli local up` first");
    }
    let secrets = secrets::choose(&mut layout, &access)?;
    layout.save()?;
    let (mut admin, mut nodes) = (admin_of_running(&layout, access)?, layout.nodes());
    let before = until_settled(&mut admin, &nodes).await?;
    for sentinel in layout.sentinels() {
        restart(&sentinel, &secrets).await?;
        // The new process has caught up once it can name the leader.
        until_sentinels_are_up(&mut Admin::new(admin.access.by_way_of(sentinel.address()))).await?;
        say!("Restarted {sentinel}.");
    }
    // Replicas first, so that no shard is handed to one that has yet to restart.
    nodes.sort_by_key(|node| shard_to_hand_over(&before, node).is_some());
    for node in &nodes {
        let status = admin.status().await?;
        let led = shard_to_hand_over(&status, node);
        if let Some(shard) = led {
            hand_over(&mut admin, shard, None).await?;
        }
        restart(node, &secrets).await?;
        until_settled(&mut admin, slice::from_ref(node)).await?;
        say!("Restarted {node}{}.", if led.is_some() { ", after a handover" } else { "" });
    }
    for shard in before.topology.shards.values() {
        hand_over(&mut admin, shard.id, Some(shard.primary)).await?;
    }
    say!("Every process has restarted, and every node has its old role.");
    Ok(())
}

/// The shard that the node leads, if it has a replica that could take over.
fn shard_to_hand_over(status: &Status, node: &Process) -> Option<ShardId> {
    let id = status.topology.node_at(&node.address())?.profile.id;
    let shard = status.topology.shard_of(id).filter(|shard| shard.is_led_by(id))?;
    shard.replicas().any(|replica| status.topology.is_in_sync(replica)).then_some(shard.id)
}

async fn hand_over(admin: &mut Admin, shard: ShardId, to: Option<NodeId>) -> Result<()> {
    let status = admin.status().await?;
    let Some(before) = status.topology.shards.get(&shard) else { return Ok(()) };
    admin.request(Request::Failover { shard, to, accept_loss: false }).await?;
    until_succeeded(admin, before, to).await.map(drop)
}

async fn restart(process: &Process, secrets: &Secrets) -> Result<()> {
    process::stop(slice::from_ref(process)).await?;
    process::start(slice::from_ref(process), secrets).await
}
