//! Tells of the node's faults, and ends the waits that they cause.

use std::sync::Arc;
use std::time::Duration;

use picket_protocol::control::Fault;

use super::Node;
use crate::system::timer::{sleep, timeout};

const PERIOD: Duration = Duration::from_millis(250);

/// Runs on the control runtime.
pub async fn run(node: Arc<Node>) {
    let shard = &node.shard;
    let mut before = Vec::new();
    loop {
        sleep(PERIOD).await;
        node.health.note_holding();
        let now = node.cluster.faults();
        log_changes(&before, &now);
        shard.gate.end_hopeless_waits();

        // The worker that is in the write cannot close its own connection, nor any other if it is the only one.
        let is_hung = now.contains(&Fault::DiskHung);
        let was_hung = shard.conditions.set_disk_hung(is_hung);
        let are_workers_stuck = is_hung && timeout(PERIOD, shard.runtimes.workers.spawn(async {})).await.is_err();
        node.health.set_workers_stuck(are_workers_stuck);
        if are_workers_stuck || is_hung && !was_hung {
            node.connections.traffic.sockets.shut_down_all();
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
