//! The topology in the shapes that Redis Cluster's clients and tools read.

use std::fmt::Write;

use picket_protocol::resp::Reply;
use picket_protocol::slot::SLOT_COUNT;
use picket_protocol::topology::{Node, NodeId, Shard, Topology};

use crate::cluster::endpoint;

/// As long as a node's id.
pub fn shard_id(shard: &Shard) -> String {
    format!("{:040x}", shard.id.0)
}

pub fn info(topology: &Topology, me: NodeId, needs_full_coverage: bool) -> String {
    let assigned = topology.assigned_slots().len();
    let stranded = topology.cluster_shards().filter(|shard| topology.primary_of(shard).down);
    let failed: usize = stranded.map(|shard| shard.slots.len()).sum();
    let is_ok = assigned == SLOT_COUNT || assigned > 0 && !needs_full_coverage;
    let fields = [
        ("slots_assigned", assigned as u64),
        ("slots_ok", (assigned - failed) as u64),
        ("slots_pfail", 0),
        ("slots_fail", failed as u64),
        ("known_nodes", visible(topology).count().max(1) as u64),
        ("size", topology.cluster_shards().filter(|shard| !shard.slots.is_empty()).count() as u64),
        ("current_epoch", topology.epoch.0),
        ("my_epoch", topology.shard_of(me).map_or(0, |shard| shard.epoch.0)),
        ("stats_messages_sent", 0),
        ("stats_messages_received", 0),
    ];
    let lines: String = fields.iter().map(|(name, value)| format!("cluster_{name}:{value}\r\n")).collect();
    format!(
        "cluster_state:{}\r\n{lines}total_cluster_links_buffer_limit_exceeded:0\r\n",
        if is_ok { "ok" } else { "fail" }
    )
}

/// `me` is listed even if the topology does not know it.
pub fn nodes(topology: &Topology, me: &Node, now_ms: u64) -> String {
    let id = me.profile.id;
    let unlisted = visible(topology).all(|node| node.profile.id != id).then_some(me);
    unlisted.into_iter().chain(visible(topology)).map(|node| line(topology, node, id, now_ms) + "\n").collect()
}

pub fn line(topology: &Topology, node: &Node, me: NodeId, now_ms: u64) -> String {
    let profile = &node.profile;
    let shard = topology.shard_of(node.profile.id);
    let primary = shard.map(|shard| shard.primary).filter(|&primary| primary != profile.id);
    let hostname = profile.hostname.as_ref().map_or(String::new(), |name| format!(",{name}"));
    let myself = if profile.id == me { "myself," } else { "" };
    let role = if primary.is_some() { "slave" } else { "master" };
    let (fail, link) = if node.down && profile.id != me { (",fail", "disconnected") } else { ("", "connected") };
    let mut line = format!(
        "{} {}@{}{hostname} {myself}{role}{fail} {} 0 {now_ms} {} {link}",
        profile.id,
        endpoint(&profile.address),
        profile.address.port,
        primary.map_or("-".to_owned(), |primary| primary.to_string()),
        shard.map_or(0, |shard| shard.epoch.0),
    );
    if let Some(shard) = shard.filter(|shard| primary.is_none() && !shard.slots.is_empty()) {
        write!(line, " {}", shard.slots.to_string().replace(',', " ")).expect("a string takes any text");
    }
    line
}

pub fn slots(topology: &Topology, reply: &mut Reply) {
    let ranges =
        topology.cluster_shards().flat_map(|shard| shard.slots.ranges().iter().map(move |range| (range, shard)));
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|(range, _)| range.start());
    reply.array(ranges.len());
    for (range, shard) in ranges {
        let is_usable =
            |node: &&Node| !node.down && (node.profile.priority == 0 || !shard.newcomers.contains(&node.profile.id));
        let replicas: Vec<_> = replicas(topology, shard).filter(is_usable).collect();
        reply.array(3 + replicas.len());
        reply.integer((*range.start()).into());
        reply.integer((*range.end()).into());
        for Node { profile, .. } in [topology.primary_of(shard)].into_iter().chain(replicas) {
            reply.array(4);
            reply.bulk(&profile.address.host);
            reply.integer(profile.address.port.into());
            reply.bulk(profile.id.to_string());
            reply.map(profile.hostname.iter().count());
            profile.hostname.iter().flat_map(|name| ["hostname", name]).for_each(|word| reply.bulk(word));
        }
    }
}

/// A node knows only its own replication offset.
pub fn shards(topology: &Topology, me: NodeId, own_offset: u64, reply: &mut Reply) {
    reply.array(topology.cluster_shards().count());
    for shard in topology.cluster_shards() {
        reply.map(2);
        reply.bulk("slots");
        reply.array(2 * shard.slots.ranges().len());
        shard
            .slots
            .ranges()
            .iter()
            .flat_map(|range| [range.start(), range.end()])
            .for_each(|&slot| reply.integer(slot.into()));
        reply.bulk("nodes");
        reply.array(1 + replicas(topology, shard).count());
        for Node { profile, down, .. } in [topology.primary_of(shard)].into_iter().chain(replicas(topology, shard)) {
            reply.map(7 + profile.hostname.iter().count());
            ["id", &profile.id.to_string(), "port"].into_iter().for_each(|word| reply.bulk(word));
            reply.integer(profile.address.port.into());
            ["ip", &profile.address.host, "endpoint", &profile.address.host]
                .into_iter()
                .for_each(|word| reply.bulk(word));
            profile.hostname.iter().flat_map(|name| ["hostname", name]).for_each(|word| reply.bulk(word));
            let role = if profile.id == shard.primary { "master" } else { "replica" };
            ["role", role, "replication-offset"].into_iter().for_each(|word| reply.bulk(word));
            reply.integer(if profile.id == me { own_offset as i64 } else { 0 });
            let is_loading = profile.priority != 0 && shard.newcomers.contains(&profile.id);
            reply.bulk("health");
            reply.bulk(if *down {
                "fail"
            } else if is_loading {
                "loading"
            } else {
                "online"
            });
        }
    }
}

pub fn replicas<'a>(topology: &'a Topology, shard: &'a Shard) -> impl Iterator<Item = &'a Node> {
    shard.replicas().map(|id| &topology.nodes[&id]).filter(|node| !node.retired)
}

fn visible(topology: &Topology) -> impl Iterator<Item = &Node> {
    let is_primary = |node: &Node| topology.shard_of(node.profile.id).is_some_and(|it| it.primary == node.profile.id);
    topology.nodes.values().filter(move |node| node.profile.cluster_enabled && (!node.retired || is_primary(node)))
}
