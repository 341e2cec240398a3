//! What keeps the node from doing its work.
//!
//! Nothing here waits for the engine, the disk or a worker, since any of them may be what is stuck.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_protocol::control::Fault;
use picket_protocol::topology::{NodeId, Topology};

use crate::replication::Replication;
use crate::shard::{LocalShard, conditions};
use crate::system::clock;
use crate::system::sync::Mutex;

/// A shorter lapse is a pause, such as every failover and every loss of a replica brings.
const NOTABLE_LAPSE: Duration = Duration::from_millis(500);
/// How long an fsync that no reply waits for may take.
const LONGEST_FSYNC: Duration = Duration::from_secs(30);
/// A held command is refused after about this long.
const LONGEST_CHANGE: Duration = Duration::from_millis(2500);

pub struct Health {
    shard: Arc<LocalShard>,
    replication: Arc<Replication>,
    is_out_of_memory: AtomicBool,
    are_workers_stuck: AtomicBool,
    /// The version of a topology that has the node hold commands, and when the watchdog first saw it.
    holding: Mutex<Option<(u64, Duration)>>,
}

impl Health {
    pub fn new(shard: Arc<LocalShard>, replication: Arc<Replication>) -> Self {
        Self {
            shard,
            replication,
            is_out_of_memory: AtomicBool::new(false),
            are_workers_stuck: AtomicBool::new(false),
            holding: Mutex::default(),
        }
    }

    pub fn set_workers_stuck(&self, are_stuck: bool) {
        self.are_workers_stuck.store(are_stuck, Relaxed);
    }

    pub fn note_out_of_memory(&self, is_out: bool) {
        self.is_out_of_memory.store(is_out, Relaxed);
    }

    /// Whether every worker waits for a hung disk, so that no client would be heard.
    pub fn are_workers_stuck(&self) -> bool {
        self.are_workers_stuck.load(Relaxed)
    }

    /// Without the one that the sentinels' rules find, and add to a report themselves.
    pub fn faults(&self) -> Vec<Fault> {
        let settings = self.shard.config.get();
        let is_primary = self.replication.shown_primary().is_none();
        let checks = [
            (conditions::cannot_save(&self.shard, &settings), Fault::SaveFailed),
            (self.is_out_of_memory.load(Relaxed), Fault::OutOfMemory),
            (is_primary && conditions::lacks_replicas(&self.shard, &settings), Fault::TooFewReplicas),
            (!self.shard.conditions.is_whole() && !self.shard.conditions.is_loading(), Fault::IncompleteData),
            (self.shard.slow_script.is_running(), Fault::SlowScript),
            (self.shard.gate.lease_lapse() >= NOTABLE_LAPSE, Fault::NoLease),
            (self.has_change_stalled(), Fault::ChangeStalled),
        ];
        let found = checks.into_iter().filter_map(|(is_found, fault)| is_found.then_some(fault));
        self.disk_fault().into_iter().chain(found).collect()
    }

    /// Any of these makes a node unfit to lead.
    pub fn disk_fault(&self) -> Option<Fault> {
        if self.shard.gate.is_disk_hung() {
            Some(Fault::DiskHung)
        } else if let Some(error) = self.shard.log.disk_fault() {
            Some(Fault::DiskFailing { error })
        } else {
            (self.shard.log.writer.sync_time() >= LONGEST_FSYNC).then_some(Fault::FsyncStuck)
        }
    }

    fn has_change_stalled(&self) -> bool {
        let Some((version, since)) = *self.holding.lock() else { return false };
        version == self.shard.membership.topology().version && clock::uptime() >= since + LONGEST_CHANGE
    }

    pub fn note_holding(&self) {
        let topology = self.shard.membership.topology();
        let mut holding = self.holding.lock();
        if holding.is_none_or(|(version, _)| version != topology.version) {
            *holding =
                is_mid_change(&topology, self.shard.membership.me.node).then(|| (topology.version, clock::uptime()));
        }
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
