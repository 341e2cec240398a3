//! The figures of INFO about the log and its replicas.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_engine::Engine;
use picket_protocol::control::Fault;

use super::Fields;
use crate::node::Node;
use crate::replication::LinkState;
use crate::shard::conditions;
use crate::system::clock;

pub fn faults(node: &Node, _: &mut Engine, fields: &mut Fields) {
    let kinds: Vec<_> = node.cluster.faults().iter().map(Fault::kind).collect();
    fields.add("picket_faults", kinds.join(","));
}

pub fn loading(node: &Node, _: &mut Engine, fields: &mut Fields) {
    fields.flag("loading", node.shard.conditions.is_loading()).flag("async_loading", false);
}

pub fn saves(node: &Node, engine: &mut Engine, fields: &mut Fields) {
    let status = node.saves.status();
    fields
        .add("rdb_changes_since_last_save", engine.change_count() - status.saved_changes)
        .flag("rdb_bgsave_in_progress", status.running_since.is_some())
        .add("rdb_last_save_time", status.saved_at_unix_ms / 1000)
        .add("rdb_last_bgsave_status", if status.failed_at.is_some() { "err" } else { "ok" })
        .add("rdb_last_bgsave_time_sec", seconds(status.last_took))
        .add("rdb_current_bgsave_time_sec", seconds(status.running_since.map(|began| began.elapsed())))
        .add("rdb_saves", status.count);
}

/// As INFO gives a time that there may not be.
fn seconds(time: Option<Duration>) -> i64 {
    time.map_or(-1, |time| time.as_secs() as i64)
}

pub fn disk(node: &Node, _: &mut Engine, fields: &mut Fields) {
    let shard = &node.shard;
    let is_on = shard.config.get().appendonly;
    let rewrites = node.rewriter.rewrites();
    let log = &shard.log;
    let is_switching = is_on != log.writer.is_persistent() && rewrites.failures == 0;
    let status = |has_failed| if has_failed { "err" } else { "ok" };
    fields
        .flag("aof_enabled", is_on)
        .flag("aof_rewrite_in_progress", rewrites.is_requested || rewrites.running_since.is_some() || is_switching)
        .flag("aof_rewrite_scheduled", is_on && rewrites.failures > 0)
        .add("aof_last_rewrite_time_sec", seconds(rewrites.last_took))
        .add("aof_current_rewrite_time_sec", seconds(rewrites.running_since.map(|since| since.elapsed())))
        .add("aof_last_bgrewrite_status", status(rewrites.failures > 0))
        .add("aof_rewrites", rewrites.count)
        .add("aof_rewrites_consecutive_failures", rewrites.failures)
        .add("aof_last_write_status", status(log.writer.is_faulty()))
        .add("disk_shortfall_bytes", node.rewriter.shortfall());
    if is_on {
        let (base, current) = shard.store.sizes();
        fields
            .add("aof_current_size", current)
            .add("aof_base_size", base)
            .add("aof_replay_cost_ms", log.replay_cost.since(shard.store.base_offset()).as_millis())
            .add("aof_unsynced_bytes", log.end().saturating_sub(log.marks.synced.get()));
    }
}

pub fn syncs(node: &Node, _: &mut Engine, fields: &mut Fields) {
    let stats = &node.replication.stats;
    fields
        .add("sync_full", stats.full_syncs.load(Relaxed))
        .add("sync_partial_ok", stats.partial_syncs.load(Relaxed))
        .add("sync_partial_err", stats.refused_partial_syncs.load(Relaxed));
}

pub fn role(node: &Node, _: &mut Engine, fields: &mut Fields) {
    let shard = &node.shard;
    let Some(primary) = node.replication.shown_primary() else {
        fields.add("role", "master");
        return;
    };
    let link = node.replication.link();
    let stats = &node.replication.stats;
    let silence = clock::uptime().saturating_sub(Duration::from_millis(stats.heard_at_ms.load(Relaxed))).as_secs();
    fields
        .add("role", "slave")
        .add("master_host", primary.host)
        .add("master_port", primary.port)
        .add("master_link_status", if link == LinkState::Up { "up" } else { "down" })
        .add("master_last_io_seconds_ago", if link == LinkState::Up { silence as i64 } else { -1 })
        .flag("master_sync_in_progress", link == LinkState::Syncing)
        .add("slave_read_repl_offset", stats.received.load(Relaxed).max(shard.log.end()))
        .add("slave_repl_offset", shard.log.end());
    if link != LinkState::Up {
        let was_ever_heard = stats.heard_at_ms.load(Relaxed) > 0;
        fields.add("master_link_down_since_seconds", if was_ever_heard { silence as i64 } else { -1 });
    }
    fields.add("slave_priority", shard.config.get().replica_priority).flag("slave_read_only", true);
}

pub fn replicas(node: &Node, _: &mut Engine, fields: &mut Fields) {
    let shard = &node.shard;
    let settings = shard.config.get();
    let replicas = shard.fanout.replicas();
    let now = clock::uptime();
    fields.add("connected_slaves", replicas.len());
    if let Some(good) = conditions::good_replicas(shard, &settings) {
        fields.add("min_slaves_good_slaves", good);
    }
    for (index, replica) in replicas.iter().enumerate() {
        let host = &replica.address.host;
        let port = replica.address.port;
        let offset = replica.ack.received;
        let state = if replica.ack.is_live { "online" } else { "send_bulk" };
        let lag = now.saturating_sub(replica.acked_at).as_secs();
        fields.add(
            format_args!("slave{index}"),
            format_args!("ip={host},port={port},state={state},offset={offset},lag={lag}"),
        );
    }
    let history = shard.log.history();
    let backlog = shard.fanout.span();
    let mut eras = history.eras.iter().rev();
    let current = eras.next();
    let previous = eras.next();
    fields
        .add("master_failover_state", "no-failover")
        .add("master_replid", format_args!("{:040x}", current.map_or(0, |era| era.id)))
        .add("master_replid2", format_args!("{:040x}", previous.map_or(0, |era| era.id)))
        .add("master_repl_offset", history.end)
        .add("second_repl_offset", previous.and(current).map_or(-1, |era| era.start as i64 + 1))
        .flag("repl_backlog_active", shard.log.is_recording())
        .add("repl_backlog_size", settings.repl_backlog_size)
        .add("repl_backlog_first_byte_offset", backlog.start + 1)
        .add("repl_backlog_histlen", backlog.end - backlog.start);
}
