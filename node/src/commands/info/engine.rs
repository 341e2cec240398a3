//! The figures of INFO that the engine keeps.

use picket_engine::keyspace::Expiry;
use std::sync::atomic::Ordering::Relaxed;

use picket_engine::Engine;
use picket_engine::clients::pubsub::Topic;
use picket_engine::stats::CommandStats;

use super::Fields;
use crate::node::Node;

pub fn clients(node: &Node, engine: &mut Engine, fields: &mut Fields) {
    let clients = || engine.clients.iter().map(|(_, client)| client);
    fields
        .add("connected_clients", node.connections.traffic.connected.load(Relaxed))
        .add("maxclients", node.shard.config.get().maxclients)
        .add("client_recent_max_input_buffer", clients().map(|client| client.buffered_input).max().unwrap_or(0))
        .add("client_recent_max_output_buffer", clients().map(|client| client.buffered_output).max().unwrap_or(0))
        .add("blocked_clients", clients().filter(|client| client.is_stalled()).count())
        .add("tracking_clients", engine.tracking.counts().clients)
        .add("pubsub_clients", clients().filter(|client| client.is_subscriber()).count())
        .add("watching_clients", clients().filter(|client| client.is_watching()).count())
        .add("gateway_links", clients().filter(|client| client.is_link()).count())
        .add("gateway_sessions", engine.sessions.count())
        .add("gateway_kept_bytes", engine.sessions.kept_bytes())
        .add("total_watched_keys", engine.watches.key_count())
        .add("total_blocking_keys", engine.blocking.key_count())
        .add("total_blocking_keys_on_nokey", engine.blocking.keys_awaited_for_loss(&engine.clients));
}

pub fn stats(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    let keyspace = engine.keyspace.stats;
    fields
        .add("total_connections_received", engine.stats.connections)
        .add("total_commands_processed", engine.stats.total_calls())
        .add("total_error_replies", engine.stats.error_replies)
        .add("unreplayable_records", engine.stats.unreplayable_records)
        .add("engine_busy_usec", engine.stats.busy_micros)
        .add("expired_keys", keyspace.expired_keys)
        .add("evicted_keys", keyspace.evicted_keys)
        .add("evicted_scripts", engine.stats.evicted_scripts)
        .add("keyspace_hits", keyspace.hits)
        .add("keyspace_misses", keyspace.misses);
}

pub fn messages(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    let tracking = engine.tracking.counts();
    fields
        .add("pubsub_channels", engine.pubsub.topic_count(Topic::Channel))
        .add("pubsub_patterns", engine.pubsub.topic_count(Topic::Pattern))
        .add("pubsubshard_channels", engine.pubsub.topic_count(Topic::Shard))
        .add("pubsub_dropped_messages", engine.stats.dropped_messages)
        .add("tracking_total_keys", tracking.keys)
        .add("tracking_total_items", tracking.items)
        .add("tracking_total_prefixes", tracking.prefixes);
}

pub fn refusals(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    for (name, count) in ["auth", "cmd", "key", "channel"].into_iter().zip(engine.stats.refusals) {
        fields.add(format_args!("acl_access_denied_{name}"), count);
    }
}

pub fn scripts(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    let counts = engine.scripts.counts();
    fields
        .add("used_memory_lua", counts.lua_bytes)
        .add("used_memory_scripts", counts.script_bytes)
        .add("number_of_cached_scripts", counts.scripts)
        .add("number_of_functions", counts.functions)
        .add("number_of_libraries", counts.libraries);
}

pub fn command_stats(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    for listing in engine.commands.iter() {
        let stats @ CommandStats { calls, rejected, failed, micros } =
            engine.stats.commands[listing.resolved.id.index()];
        if stats != CommandStats::default() {
            let each = micros as f64 / calls.max(1) as f64;
            fields.add(
                format_args!("cmdstat_{}", listing.full_name),
                format_args!("calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={rejected},failed_calls={failed}"),
            );
        }
    }
}

/// Each percentile is rounded up to a power of two.
pub fn latency_stats(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    for listing in engine.commands.iter() {
        let spread: Vec<_> = engine.stats.spread(listing.resolved.id).collect();
        let Some(&[longest, calls]) = spread.last() else { continue };
        let bound = |share: f64| {
            spread.iter().find(|step| step[1] as f64 >= share * calls as f64).map_or(longest, |step| step[0])
        };
        fields.add(
            format_args!("latency_percentiles_usec_{}", listing.full_name),
            format_args!("p50={}.000,p99={}.000,p99.9={}.000", bound(0.5), bound(0.99), bound(0.999)),
        );
    }
}

pub fn error_stats(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    for (code, count) in &engine.stats.errors_by_code {
        fields.add(format_args!("errorstat_{}", code.replace([':', '#'], "_")), format_args!("count={count}"));
    }
}

pub fn keyspace(_: &Node, engine: &mut Engine, fields: &mut Fields) {
    for index in 0..engine.keyspace.database_count() {
        let (count, ttl) = engine.keyspace.visit(index, Expiry::Hide, |db| (db.count(), db.average_ttl()));
        if count.keys > 0 {
            let keys = count.keys;
            let expires = count.with_deadline;
            fields.add(format_args!("db{index}"), format_args!("keys={keys},expires={expires},avg_ttl={ttl}"));
        }
    }
}
