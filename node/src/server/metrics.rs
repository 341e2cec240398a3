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

/// A metric that is a field of INFO.
struct Figure {
    name: &'static str,
    field: &'static str,
    help: &'static str,
}

const fn figure(name: &'static str, field: &'static str, help: &'static str) -> Figure {
    Figure { name, field, help }
}

const GAUGES: &[Figure] = &[
    figure("uptime_seconds", "uptime_in_seconds", "Time since the process started."),
    figure("clients_connected", "connected_clients", "Open client connections."),
    figure("clients_blocked", "blocked_clients", "Clients that wait in a blocking command."),
    figure("memory_used_bytes", "used_memory", "Memory allocated."),
    figure("memory_resident_bytes", "used_memory_rss", "Memory held, as the system sees it."),
    figure("memory_limit_bytes", "maxmemory", "The maxmemory setting; 0 is no limit."),
    figure("memory_cgroup_limit_bytes", "cgroup_memory_limit", "The memory limit of the node's cgroup; 0 is no limit."),
    figure("memory_clients_bytes", "mem_clients_normal", "Memory that clients hold."),
    figure("replicas_connected", "connected_slaves", "Replicas that follow this node."),
    figure("log_offset_bytes", "master_repl_offset", "The end of the log."),
    figure("log_size_bytes", "aof_current_size", "The log on disk."),
    figure("log_unsynced_bytes", "aof_unsynced_bytes", "What a power cut could lose."),
];

const COUNTERS: &[Figure] = &[
    figure("connections", "total_connections_received", "Connections accepted."),
    figure("connections_rejected", "rejected_connections", "Connections refused."),
    figure("clients_evicted", "evicted_clients", "Clients closed to stay under maxmemory-clients."),
    figure("network_input_bytes", "total_net_input_bytes", "Bytes read from clients."),
    figure("network_output_bytes", "total_net_output_bytes", "Bytes written to clients."),
    figure("keyspace_hits", "keyspace_hits", "Reads that found their key."),
    figure("keyspace_misses", "keyspace_misses", "Reads that did not."),
    figure("keys_expired", "expired_keys", "Keys that reached their deadline."),
    figure("keys_evicted", "evicted_keys", "Keys dropped to stay under maxmemory."),
    figure("full_syncs", "sync_full", "Replicas that were sent a whole snapshot."),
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
        let mut page = Page::default();
        page.gauge("ready", "Whether /ready succeeds.").value(self.readiness().is_ok());
        page.gauge("is_primary", "Whether this node is a primary.").value(self.replication.shown_primary().is_none());
        let faults = page.gauge("fault", "What keeps the node from doing its work, by kind.");
        for fault in self.cluster.faults() {
            faults.labelled(&[("kind", fault.kind())], 1);
        }
        add_figures(&report, &mut page);
        add_breakdowns(&report, &mut page);
        page
    }
}

fn add_figures(report: &str, page: &mut Page) {
    let fields: HashMap<_, _> = report.lines().filter_map(|line| line.split_once(':')).collect();
    let value_of = |figure: &Figure| fields.get(figure.field)?.parse::<f64>().ok();
    for figure in GAUGES {
        if let Some(value) = value_of(figure) {
            page.gauge(figure.name, figure.help).value(value);
        }
    }
    for figure in COUNTERS {
        if let Some(value) = value_of(figure) {
            page.counter(figure.name, figure.help).value(value);
        }
    }
}

fn add_breakdowns(report: &str, page: &mut Page) {
    let keys = page.gauge("keys", "Keys, by database.");
    for (db, count) in parts(report, "db", "keys") {
        keys.labelled(&[("db", db)], count);
    }
    let calls = page.counter("commands", "Calls, by command.");
    for (command, count) in parts(report, "cmdstat_", "calls") {
        calls.labelled(&[("command", command)], count);
    }
    let seconds = page.counter("command_seconds", "Time spent running, by command.");
    for (command, micros) in parts(report, "cmdstat_", "usec") {
        seconds.labelled(&[("command", command)], micros / 1e6);
    }
    let errors = page.counter("errors", "Error replies, by code.");
    for (code, count) in parts(report, "errorstat_", "count") {
        errors.labelled(&[("code", code)], count);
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
