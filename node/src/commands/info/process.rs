//! The figures of INFO about the process and its connections.

use std::sync::atomic::Ordering::Relaxed;

use picket_engine::Engine;
use picket_protocol::REDIS_VERSION;
use picket_protocol::size::human;

use super::Fields;
use crate::node::Node;
use crate::system::{clock, platform};

pub fn server(node: &Node, engine: &mut Engine, fields: &mut Fields) {
    let shard = &node.shard;
    let settings = shard.config.get();
    let system = rustix::system::uname();
    let system = [system.sysname(), system.release(), system.machine()].map(|part| part.to_string_lossy()).join(" ");
    let uptime = (clock::uptime() - node.started_at).as_secs();
    fields
        .add("redis_version", REDIS_VERSION)
        .add("server_name", "picket")
        .add("picket_version", env!("CARGO_PKG_VERSION"))
        .add("redis_mode", if settings.cluster_enabled { "cluster" } else { "standalone" })
        .add("os", system)
        .add("arch_bits", usize::BITS)
        .add("process_id", std::process::id())
        .add("run_id", shard.membership.me.run)
        .add("tcp_port", settings.port)
        .add("server_time_usec", engine.keyspace.now() * 1000)
        .add("uptime_in_seconds", uptime)
        .add("uptime_in_days", uptime / 86_400)
        .add("executable", std::env::current_exe().unwrap_or_default().display())
        .add("config_file", shard.config.file().unwrap_or("".as_ref()).display())
        .add("io_threads", settings.worker_count());
}

pub fn memory(node: &Node, engine: &mut Engine, fields: &mut Fields) {
    let shard = &node.shard;
    let usage = shard.memory.usage();
    let cgroup_status = cgroup_status(node, engine);
    let uncounted = shard.uncounted_buffers().saturating_add(engine.reclaimer().uncounted_memory());
    let settings = &engine.keyspace.settings;
    let resident = platform::resident_memory().unwrap_or(usage.resident);
    for (name, bytes) in [
        ("used_memory", usage.allocated),
        ("used_memory_rss", resident),
        ("used_memory_peak", usage.peak),
        ("maxmemory", settings.maxmemory),
    ] {
        fields.add(name, bytes).add(format_args!("{name}_human"), human(bytes));
    }
    fields
        .add("maxmemory_policy", settings.maxmemory_policy)
        .add("cgroup_memory_limit", shard.memory.system_limit().of_cgroup().unwrap_or(0))
        .add("cgroup_memory_status", cgroup_status)
        .add("allocator_allocated", usage.allocated)
        .add("allocator_active", usage.active)
        .add("allocator_resident", usage.resident)
        .add("mem_fragmentation_ratio", format_args!("{:.2}", resident as f64 / usage.allocated as f64))
        .add("mem_clients_normal", shard.client_memory.bytes())
        .add("mem_not_counted_for_evict", uncounted.min(usage.allocated))
        .add("lazyfree_pending_objects", node.freeing.pending())
        .add("mem_allocator", "jemalloc");
}

fn cgroup_status(node: &Node, engine: &mut Engine) -> &'static str {
    let is_refusing = engine.reclaimer().is_near_cgroup_limit();
    match engine.keyspace.settings.maxmemory {
        _ if is_refusing => "refusing-writes",
        maxmemory if node.shard.memory.system_limit().leaves_no_room_above(maxmemory) => "maxmemory-too-high",
        _ => "ok",
    }
}

pub fn traffic(node: &Node, engine: &mut Engine, fields: &mut Fields) {
    let traffic = &node.connections.traffic;
    let totals = traffic.totals();
    let rates = traffic.rates();
    fields
        .add("instantaneous_ops_per_sec", rates.requests.round())
        .add("total_net_input_bytes", totals.input_bytes)
        .add("total_net_output_bytes", totals.output_bytes)
        .add("instantaneous_input_kbps", format_args!("{:.2}", rates.input_bytes / 1024.0))
        .add("instantaneous_output_kbps", format_args!("{:.2}", rates.output_bytes / 1024.0))
        .add("rejected_connections", traffic.rejected.load(Relaxed))
        .add("evicted_clients", traffic.evicted.load(Relaxed))
        .add("client_query_buffer_limit_disconnections", traffic.input_limit_closes.load(Relaxed))
        .add(
            "client_output_buffer_limit_disconnections",
            traffic.output_limit_closes.load(Relaxed) + engine.stats.overrun_clients,
        );
}

pub fn cpu(_: &Node, _: &mut Engine, fields: &mut Fields) {
    if let Some([user, system]) = platform::cpu_seconds() {
        fields.add("used_cpu_sys", format_args!("{system:.6}")).add("used_cpu_user", format_args!("{user:.6}"));
    }
}

pub fn cluster(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    fields.flag("cluster_enabled", engine.keyspace.is_cluster());
}
