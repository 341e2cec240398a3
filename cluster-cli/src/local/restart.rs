//! `local restart`: every process in turn, and the next only once the last is back in its place.

use std::slice;

use anyhow::{Result, bail, ensure};
use picket_protocol::control::{Request, Status};
use picket_protocol::topology::{NodeId, ShardId};
use picket_runtime::startup::FolderLock;

use super::layout::Layout;
use super::process::{self, Process, Secrets, Straggler};
use super::{admin_of_running, gateway, secrets, until_sentinels_are_up, until_settled};
use crate::access::Access;
use crate::admin::Admin;
use crate::change::failover::until_succeeded;

pub async fn roll(mut layout: Layout, access: Access) -> Result<()> {
    let _lock = FolderLock::acquire(&layout.folder)?;
    if let Some(missing) = layout.members().iter().find(|process| !process.is_running()) {
        bail!("{missing} is not running; bring it back with `cluster-cli local up` first");
    }
    let secrets = secrets::choose(&mut layout, &access)?;
    layout.save()?;
    let mut admin = admin_of_running(&layout, access)?;
    let mut nodes = layout.nodes();
    let before = until_settled(&mut admin, &nodes).await?;
    for node in &nodes {
        check_keeps_data(&admin.access, &before, node).await?;
    }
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
        } else {
            check_keeps_data(&admin.access, &status, node).await?;
        }
        restart(node, &secrets).await?;
        until_settled(&mut admin, slice::from_ref(node)).await?;
        say!("Restarted {node}{}.", if led.is_some() { ", after a handover" } else { "" });
    }
    for shard in before.topology.shards.values() {
        hand_over(&mut admin, shard.id, Some(shard.primary)).await?;
    }
    // It comes last, since it may need what only the new sentinels and nodes can do.
    if let Some(running) = layout.gateway().filter(Process::is_running) {
        restart(&running, &secrets).await?;
        gateway::until_heard(&mut admin, &running).await?;
        say!("Restarted {running}.");
    }
    say!("Every process has restarted, and every node has its old role.");
    Ok(())
}

/// Refuses to restart a primary whose keys are nowhere but in its memory.
async fn check_keeps_data(access: &Access, status: &Status, node: &Process) -> Result<()> {
    let Some(profile) = status.topology.node_at(&node.address()).map(|node| &node.profile) else { return Ok(()) };
    let leads = status.topology.shard_of(profile.id).is_some_and(|shard| shard.is_led_by(profile.id));
    if profile.persistent || !leads || shard_to_hand_over(status, node).is_some() {
        return Ok(());
    }
    let mut connection = access.connect(&profile.address).await?;
    let saves = connection.setting("save").await?.is_some_and(|rules| !rules.is_empty());
    ensure!(
        saves || connection.info(&["keyspace"]).await?.total("db", "keys") == 0,
        "{node} saves nothing and has no replica in sync, so a restart would lose its keys; add a replica first"
    );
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
    process::stop(slice::from_ref(process), Straggler::Spare).await?;
    process::start(slice::from_ref(process), secrets).await
}
