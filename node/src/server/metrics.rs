//! What a node tells Prometheus: the figures of INFO, under its conventions for names and units.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use picket_protocol::control::Refused;
use picket_runtime::link::Guard;
use picket_runtime::metrics::{Monitored, Page};

use crate::commands::info;
use crate::node::Node;
use crate::replication::LinkState;
use crate::shard::LocalShard;

/// After this, a scrape goes without the figures of INFO. A stuck engine must not hide the fault that tells of it.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(1);

/// The metric, its field in INFO, and its help.
type Figure = (&'static str, &'static str, &'static str);

const GAUGES: &[Figure] = &[
    ("uptime_seconds", "uptime_in_seconds", "Time since the process started."),
    ("clients_connected", "connected_clients", "Open client connections."),
    ("clients_blocked", "blocked_clients", "Clients that wait in a blocking command."),
    ("memory_used_bytes", "used_memory", "Memory allocated."),
    ("memory_resident_bytes", "used_memory_rss", "Memory held, as the system sees it."),
    ("memory_limit_bytes", "maxmemory", "The maxmemory setting; 0 is no limit."),
    ("memory_cgroup_limit_bytes", "cgroup_memory_limit", "The memory limit of the node's cgroup; 0 is no limit."),
    ("memory_clients_bytes", "mem_clients_normal", "Memory that clients hold."),
    ("replicas_connected", "connected_slaves", "Replicas that follow this node."),
    ("log_offset_bytes", "master_repl_offset", "The end of the log."),
    ("log_size_bytes", "aof_current_size", "The log on disk."),
    ("log_unsynced_bytes", "aof_unsynced_bytes", "What a power cut could lose."),
];

const COUNTERS: &[Figure] = &[
    ("connections", "total_connections_received", "Connections accepted."),
    ("connections_rejected", "rejected_connections", "Connections refused."),
    ("clients_evicted", "evicted_clients", "Clients closed to stay under maxmemory-clients."),
    ("network_input_bytes", "total_net_input_bytes", "Bytes read from clients."),
    ("network_output_bytes", "total_net_output_bytes", "Bytes written to clients."),
    ("keyspace_hits", "keyspace_hits", "Reads that found their key."),
    ("keyspace_misses", "keyspace_misses", "Reads that did not."),
    ("keys_expired", "expired_keys", "Keys that reached their deadline."),
    ("keys_evicted", "evicted_keys", "Keys dropped to stay under maxmemory."),
    ("full_syncs", "sync_full", "Replicas that were sent a whole snapshot."),
];

impl Monitored for Node {
    fn guard(&self) -> Guard {
        self.shard.guard()
    }

    /// It never waits for the engine, so a long command does not fail a supervisor's probe.
    fn readiness(&self) -> Result<(), String> {
        if let Some(fault) = self.cluster.faults().iter().find(|fault| fault.refused() != Refused::Nothing) {
            return Err(format!("it {fault}"));
        }
        let obstacle = match self.replication.shown_primary() {
            _ if !self.shard.has_all_data() => "it is loading its data",
            Some(_) if self.replication.link() != LinkState::Up => "it is not following its primary",
            // Its primary could not hand over to it, so a rolling update must not go on.
            Some(_) if self.cluster.is_out_of_sync() => "it is not in sync with its primary",
            None if self.shard.config.get().cluster_enabled && !self.shard.membership.is_watched() => {
                "it has no sentinels, so no slots"
            }
            None if !self.shard.gate.has_lease() => "it has no role, or is out of touch with its replicas",
            _ => return Ok(()),
        };
        Err(obstacle.to_owned())
    }

    async fn measure(self: &Arc<Self>) -> Page {
        let node = self.clone();
        let ask = move |shard: &LocalShard| {
            shard.with_engine_within(ENGINE_TIMEOUT, |engine| info::report(&node, engine, |_| true))
        };
        let report = self.shard.off_thread(ask).await.unwrap_or_default();
        let fields: HashMap<_, _> = report.lines().filter_map(|line| line.split_once(':')).collect();
        let present = |&(name, field, help): &Figure| Some((name, help, *fields.get(field)?));
        let mut page = Page::default();
        page.gauge("ready", "Whether /ready succeeds.").value(u8::from(self.readiness().is_ok()));
        page.gauge("is_primary", "Whether this node is a primary.")
            .value(u8::from(self.replication.shown_primary().is_none()));
        page.gauge("fault", "What keeps the node from doing its work, by kind.");
        self.cluster.faults().iter().for_each(|fault| page.labelled(&[("kind", fault.kind())], 1));
        GAUGES.iter().filter_map(present).for_each(|(name, help, value)| page.gauge(name, help).value(value));
        COUNTERS.iter().filter_map(present).for_each(|(name, help, value)| page.counter(name, help).value(value));

        page.gauge("keys", "Keys, by database.");
        parts(&report, "db", "keys").for_each(|(db, keys)| page.labelled(&[("db", db)], keys));
        page.counter("commands", "Calls, by command.");
        parts(&report, "cmdstat_", "calls").for_each(|(name, calls)| page.labelled(&[("command", name)], calls));
        page.counter("command_seconds", "Time spent running, by command.");
        parts(&report, "cmdstat_", "usec").for_each(|(name, micros)| page.labelled(&[("command", name)], micros / 1e6));
        page.counter("errors", "Error replies, by code.");
        parts(&report, "errorstat_", "count").for_each(|(code, count)| page.labelled(&[("code", code)], count));
        page
    }
}

/// From each line `<prefix><subject>:...,<part>=<number>,...`, the subject and the number.
fn parts<'a>(report: &'a str, prefix: &'a str, part: &'a str) -> impl Iterator<Item = (&'a str, f64)> {
    report.lines().filter_map(move |line| {
        let (subject, list) = line.strip_prefix(prefix)?.split_once(':')?;
        let number = list.split(',').find_map(|item| item.strip_prefix(part)?.strip_prefix('='))?;
        Some((subject, number.parse().ok()?))
    })
}
