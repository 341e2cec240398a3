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
        let status = self.status();
        let mut page = Page::default();
        sentinels(&status, &mut page);
        shards(&status, &mut page);
        nodes(&status, &mut page);
        replicas(&status, &mut page);
        page
    }
}

fn sentinels(status: &Status, page: &mut Page) {
    page.gauge("sentinel_has_leader", "Whether this sentinel is in touch with a leader.")
        .value(status.leader.is_some());
    page.gauge("sentinel_is_leader", "Whether this sentinel leads.").value(status.leader == Some(status.answered_by));
    page.counter("topology_changes", "Committed changes of the topology.").value(status.topology.version as f64);
    page.gauge("jobs_running", "Reshards and removals in progress.")
        .value(status.jobs.iter().filter(|job| job.is_running()).count() as f64);
    let up = page.gauge("sentinel_up", "Whether a sentinel answers this one, and can take part in a commit.");
    for peer in &status.topology.sentinels {
        let is_up = status.sentinels.get(&peer.id).is_some_and(SentinelStatus::is_usable);
        up.labelled(&[("sentinel", &peer.address.to_string())], is_up);
    }
}

fn shards(status: &Status, page: &mut Page) {
    let topology = &status.topology;
    let mut each = |name, help, value: &dyn Fn(&Shard) -> u64| {
        let family = page.gauge(name, help);
        for shard in topology.shards.values() {
            let label = shard.name.clone().unwrap_or_else(|| shard.id.to_string());
            family.labelled(&[("shard", &label)], value(shard) as f64);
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
    let members = status.topology.nodes.iter().filter(|(_, node)| !node.retired);
    let nodes: Vec<_> =
        members.filter_map(|(id, node)| Some((node.profile.address.to_string(), status.nodes.get(id)?))).collect();
    let up = page.gauge("node_up", "Whether a node answers this sentinel.");
    for (address, seen) in &nodes {
        up.labelled(&[("node", address)], seen.suspected.is_none());
    }
    let skew = page.gauge("node_clock_skew_seconds", "A node's clock less this sentinel's.");
    for (address, seen) in &nodes {
        skew.labelled(&[("node", address)], seen.clock_skew_ms as f64 / 1e3);
    }
    let faults = page.gauge("node_fault", "What keeps a node from doing its work, by kind.");
    for (address, seen) in &nodes {
        for fault in seen.report.iter().flat_map(|report| &report.vitals.faults) {
            faults.labelled(&[("node", address), ("kind", fault.kind())], 1);
        }
    }
}

fn replicas(status: &Status, page: &mut Page) {
    let reports = status.topology.shards.values().filter_map(|shard| status.report(shard.primary));
    let replicas: Vec<_> = reports
        .flat_map(|report| &report.vitals.replicas)
        .filter_map(|lag| Some((status.topology.nodes.get(&lag.node)?.profile.address.to_string(), lag)))
        .collect();
    let lags = page.gauge("replica_lag_seconds", "How far a replica is behind, as its primary reports it.");
    for (address, lag) in &replicas {
        lags.labelled(&[("node", address)], lag.ms as f64 / 1e3);
    }
    let trips = page.gauge("replica_round_trip_seconds", "From its primary and back. Every claim waits this long.");
    for (address, lag) in &replicas {
        trips.labelled(&[("node", address)], lag.round_trip_us as f64 / 1e6);
    }
}
