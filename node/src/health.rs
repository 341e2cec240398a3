//! What keeps the node from doing its work, and the watchdog that tells of it and ends the waits that it causes.
//!
//! Nothing here waits for the engine, the disk or a worker, since any of them may be what is stuck.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use picket_protocol::control::Fault;
use picket_protocol::topology::{NodeId, Topology};
use tokio::time::{sleep, timeout};

use crate::{Node, clock, conditions};

const PERIOD: Duration = Duration::from_millis(250);
/// A shorter lapse is a pause, such as every failover and every loss of a replica brings.
const NOTABLE_LAPSE: Duration = Duration::from_millis(500);
/// How long an fsync that no reply waits for may take.
const LONGEST_FSYNC: Duration = Duration::from_secs(30);
/// A held command is refused after about this long.
const LONGEST_CHANGE: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Health {
    is_out_of_memory: AtomicBool,
    /// As of the watchdog's last round, for each batch to read.
    is_disk_hung: AtomicBool,
    are_workers_stuck: AtomicBool,
    /// The version of a topology that has the node hold commands, and when the watchdog first saw it.
    holding: Mutex<Option<(u64, Duration)>>,
}

impl Health {
    pub fn note_out_of_memory(&self, is_out: bool) {
        self.is_out_of_memory.store(is_out, Relaxed);
    }

    pub fn is_disk_hung(&self) -> bool {
        self.is_disk_hung.load(Relaxed)
    }

    /// Whether every worker waits for a hung disk, so that no client would be heard.
    pub fn are_workers_stuck(&self) -> bool {
        self.are_workers_stuck.load(Relaxed)
    }
}

pub fn faults(node: &Node) -> Vec<Fault> {
    let mut faults = own_faults(node);
    faults.extend(node.cluster.is_ahead().then_some(Fault::OutdatedTopology));
    faults
}

/// Without the one that the sentinels' rules find, and add to a report themselves.
pub fn own_faults(node: &Node) -> Vec<Fault> {
    let settings = node.config.get();
    let is_primary = node.replication.shown_primary().is_none();
    let checks = [
        (conditions::cannot_save(node, &settings), Fault::SaveFailed),
        (node.health.is_out_of_memory.load(Relaxed), Fault::OutOfMemory),
        (is_primary && conditions::lacks_replicas(node, &settings), Fault::TooFewReplicas),
        (!node.replication.is_whole() && !node.conditions.is_loading(), Fault::IncompleteData),
        (node.slow_script.is_running(), Fault::SlowScript),
        (node.gate.lease_lapse() >= NOTABLE_LAPSE, Fault::NoLease),
        (has_change_stalled(node), Fault::ChangeStalled),
    ];
    let found = checks.into_iter().filter_map(|(is_found, fault)| is_found.then_some(fault));
    disk_fault(node).into_iter().chain(found).collect()
}

/// Any of these makes a node unfit to lead.
pub fn disk_fault(node: &Node) -> Option<Fault> {
    if node.gate.is_disk_hung() {
        Some(Fault::DiskHung)
    } else if let Some(error) = node.log.disk_fault() {
        Some(Fault::DiskFailing { error })
    } else {
        (node.log.writer.sync_time() >= LONGEST_FSYNC).then_some(Fault::FsyncStuck)
    }
}

fn has_change_stalled(node: &Node) -> bool {
    let Some((version, since)) = *node.health.holding.lock() else { return false };
    version == node.cluster.topology().version && clock::uptime() >= since + LONGEST_CHANGE
}

fn note_holding(node: &Node) {
    let topology = node.cluster.topology();
    let mut holding = node.health.holding.lock();
    if holding.is_none_or(|(version, _)| version != topology.version) {
        *holding = is_mid_change(&topology, node.cluster.me.node).then(|| (topology.version, clock::uptime()));
    }
}

/// Whether the node holds commands until the sentinels take the next step of a handover or a slot move.
fn is_mid_change(topology: &Topology, me: NodeId) -> bool {
    let Some(shard) = topology.shard_of(me) else { return false };
    let is_flipping = topology.move_of(shard.id).is_some_and(|attempt| attempt.sealed.is_some());
    match &shard.handover {
        Some(handover) => shard.is_led_by(me) || handover.to == me,
        None => shard.is_led_by(me) && is_flipping,
    }
}

/// Runs on the control runtime.
pub async fn watch(node: Arc<Node>) {
    let mut before = Vec::new();
    loop {
        sleep(PERIOD).await;
        note_holding(&node);
        let now = faults(&node);
        log_changes(&before, &now);
        node.gate.end_hopeless_waits();

        // The worker that is in the write cannot close its own connection, nor any other if it is the only one.
        let is_hung = now.contains(&Fault::DiskHung);
        let was_hung = node.health.is_disk_hung.swap(is_hung, Relaxed);
        let are_workers_stuck = is_hung && timeout(PERIOD, node.workers.spawn(async {})).await.is_err();
        node.health.are_workers_stuck.store(are_workers_stuck, Relaxed);
        if are_workers_stuck || is_hung && !was_hung {
            node.traffic.sockets.shut_down_all();
        }
        before = now;
    }
}

fn log_changes(before: &[Fault], now: &[Fault]) {
    let is_in = |list: &[Fault], fault: &Fault| list.iter().any(|other| other.kind() == fault.kind());
    for fault in now.iter().filter(|fault| !is_in(before, fault)) {
        tracing::warn!("this node {fault}; {}", fault.remedy());
    }
    for fault in before.iter().filter(|fault| !is_in(now, fault)) {
        tracing::info!("the fault {} is over", fault.kind());
    }
}
