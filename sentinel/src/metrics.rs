//! What a sentinel tells Prometheus: about itself, and about every shard and node as it sees them.

use std::sync::Arc;

use picket_protocol::control::{SentinelStatus, Status};
use picket_protocol::topology::Shard;
use picket_runtime::link::Guard;
use picket_runtime::metrics::{Monitored, Page};

use crate::{Sentinel, membership};

impl Monitored for Sentinel {
    fn guard(&self) -> Guard {
        self.guard.clone()
    }

    fn readiness(&self) -> Result<(), String> {
        if let Some(fault) = self.peers.own_card().fault {
            return Err(format!("it {fault}"));
        }
        self.leader().map(drop).ok_or_else(|| membership::why_leaderless(self).to_string())
    }

    async fn measure(self: &Arc<Self>) -> Page {
        let (status, mut page) = (self.status(), Page::default());
        sentinels(&status, &mut page);
        shards(&status, &mut page);
        nodes(&status, &mut page);
        page
    }
}

fn sentinels(status: &Status, page: &mut Page) {
    page.gauge("sentinel_has_leader", "Whether this sentinel is in touch with a leader.")
        .value(u8::from(status.leader.is_some()));
    page.gauge("sentinel_is_leader", "Whether this sentinel leads.")
        .value(u8::from(status.leader == Some(status.answered_by)));
    page.counter("topology_changes", "Committed changes of the topology.").value(status.topology.version);
    page.gauge("jobs_running", "Reshards and removals in progress.")
        .value(status.jobs.iter().filter(|job| job.is_running()).count());
    page.gauge("sentinel_up", "Whether a sentinel answers this one, and can take part in a commit.");
    for peer in &status.topology.sentinels {
        let is_up = status.sentinels.get(&peer.id).is_some_and(SentinelStatus::is_usable);
        page.labelled(&[("sentinel", &peer.address.to_string())], u8::from(is_up));
    }
}

fn shards(status: &Status, page: &mut Page) {
    let topology = &status.topology;
    let mut each = |name, help, value: &dyn Fn(&Shard) -> u64| {
        page.gauge(name, help);
        for shard in topology.shards.values() {
            page.labelled(&[("shard", &shard.name.clone().unwrap_or_else(|| shard.id.to_string()))], value(shard));
        }
    };
    each("shard_serving", "Whether a shard has a primary that takes reads and writes.", &|shard| {
        status.takes_writes(shard.id).into()
    });
    each("shard_epoch", "Rises with each change of primary.", &|shard| shard.epoch.0);
    each("shard_slots", "Hash slots that a shard owns.", &|shard| shard.slots.len() as u64);
    each("shard_replicas", "A shard's replicas.", &|shard| shard.replicas().count() as u64);
    each("shard_in_sync_replicas", "Replicas that could take over without loss.", &|shard| {
        shard.replicas().filter(|&replica| topology.is_in_sync(replica)).count() as u64
    });
}

fn nodes(status: &Status, page: &mut Page) {
    let nodes = || {
        let members = status.topology.nodes.iter().filter(|(_, node)| !node.retired);
        members.filter_map(|(id, node)| Some((node.profile.address.to_string(), status.nodes.get(id)?)))
    };
    page.gauge("node_up", "Whether a node answers this sentinel.");
    nodes().for_each(|(address, seen)| page.labelled(&[("node", &address)], u8::from(seen.suspected.is_none())));
    page.gauge("node_clock_skew_seconds", "A node's clock less this sentinel's.");
    nodes().for_each(|(address, seen)| page.labelled(&[("node", &address)], seen.clock_skew_ms as f64 / 1000.0));
    page.gauge("node_fault", "What keeps a node from doing its work, by kind.");
    for (address, seen) in nodes() {
        for fault in seen.report.iter().flat_map(|report| &report.vitals.faults) {
            page.labelled(&[("node", &address), ("kind", fault.kind())], 1);
        }
    }
    let replicas = || {
        let reports = status.topology.shards.values().filter_map(|shard| status.report(shard.primary));
        let lags = reports.flat_map(|report| &report.vitals.replicas);
        lags.filter_map(|lag| Some((status.topology.nodes.get(&lag.node)?.profile.address.to_string(), lag)))
    };
    page.gauge("replica_lag_seconds", "How far a replica is behind, as its primary reports it.");
    replicas().for_each(|(address, lag)| page.labelled(&[("node", &address)], lag.ms as f64 / 1e3));
    page.gauge("replica_round_trip_seconds", "From its primary and back. Every claim waits this long.");
    replicas().for_each(|(address, lag)| page.labelled(&[("node", &address)], lag.round_trip_us as f64 / 1e6));
}
