//! Finds out, before a failover depends on it, whether this sentinel can still commit.
//!
//! An idle set would never notice a hung disk or a follower that gets no entries. So the leader commits an empty entry
//! whenever there has been no other for a while, and each sentinel tells the others if it cannot keep up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use picket_protocol::control::SentinelFault;
use tokio::time::timeout;

use crate::Sentinel;

const CHECK_PERIOD: Duration = Duration::from_millis(100);
const PROBE_PERIOD: Duration = Duration::from_secs(2);

/// How long a commit may take to arrive, beyond what distance explains.
const COMMIT_GRACE: Duration = Duration::from_secs(2);

/// Runs for as long as the sentinel does.
pub async fn assess(sentinel: Arc<Sentinel>) {
    let mut committed = sentinel.committed.clone();
    let mut applied_at = Instant::now();
    loop {
        if let Ok(Ok(())) = timeout(CHECK_PERIOD, committed.changed()).await {
            applied_at = Instant::now();
        }
        sentinel.note_whether_caught_up();
        let fault = fault(&sentinel, applied_at.elapsed());
        if sentinel.peers.set_own_fault(fault) != fault {
            match fault {
                Some(fault) => tracing::warn!("this sentinel {fault}"),
                None => tracing::info!("this sentinel keeps up with the others again"),
            }
        }
        if fault == Some(SentinelFault::CannotWrite) {
            sentinel.pass_on_leadership().await;
        }
    }
}

/// Runs for as long as the sentinel does.
pub async fn probe(sentinel: Arc<Sentinel>) {
    let mut committed = sentinel.committed.clone();
    loop {
        let is_idle = timeout(PROBE_PERIOD, committed.changed()).await.is_err();
        let last_index = sentinel.raft.metrics().borrow_watched().last_log_index;
        let is_all_applied = last_index == sentinel.image().applied.map(|last| last.index);
        if is_idle && is_all_applied && sentinel.is_leader() {
            timeout(PROBE_PERIOD, sentinel.raft.write_blank()).await.ok();
        }
    }
}

fn fault(sentinel: &Sentinel, since_commit: Duration) -> Option<SentinelFault> {
    let is_overdue = since_commit > PROBE_PERIOD + COMMIT_GRACE + 4 * sentinel.peers.longest_round_trip();
    if sentinel.progress.is_stuck() {
        Some(SentinelFault::CannotWrite)
    } else if sentinel.peers.forgotten().is_some() {
        Some(SentinelFault::Reverted)
    } else if is_overdue && sentinel.image().applied.is_some() {
        Some(SentinelFault::Stalled)
    } else {
        None
    }
}
