//! INFO: Redis Sentinel's sections, and one for Raft.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use openraft::async_runtime::WatchReceiver;
use picket_protocol::REDIS_VERSION;
use picket_protocol::control::Status;
use picket_protocol::resp::Args;
use picket_protocol::topology::Shard;

use super::groups;
use super::rejection::Done;
use super::session::Session;
use crate::Sentinel;
use crate::events::run_id;

type Fields = Vec<(String, String)>;
type Section = fn(&Sentinel) -> Fields;

const SECTIONS: [(&str, Section); 4] =
    [("Server", server), ("Clients", clients), ("Sentinel", sentinel), ("Raft", raft)];

macro_rules! fields {
    ($($name:literal: $value:expr),* $(,)?) => { vec![$(($name.to_owned(), $value.to_string())),*] };
}

pub fn info(session: &mut Session, args: Args) -> Done {
    let is_asked = |name: &str| args.into_iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    let wants_all = args.is_empty() || ["all", "default", "everything"].into_iter().any(is_asked);
    let sections = SECTIONS.iter().filter(|(title, _)| wants_all || is_asked(title)).map(|(title, fields)| {
        let mut text = format!("# {title}\r\n");
        for (name, value) in fields(&session.sentinel) {
            write!(text, "{name}:{value}\r\n").expect("a string takes any text");
        }
        text
    });
    let text = sections.collect::<Vec<_>>().join("\r\n");
    session.reply.verbatim(text);
    Ok(())
}

fn server(sentinel: &Sentinel) -> Fields {
    let uptime = sentinel.started.elapsed().as_secs();
    fields! {
        "redis_version": REDIS_VERSION,
        "picket_version": env!("CARGO_PKG_VERSION"),
        "redis_mode": "sentinel",
        "process_id": std::process::id(),
        "run_id": run_id(sentinel.id),
        "tcp_port": sentinel.settings.port,
        "uptime_in_seconds": uptime,
        "uptime_in_days": uptime / 86_400,
    }
}

fn clients(sentinel: &Sentinel) -> Fields {
    fields! {
        "connected_clients": sentinel.traffic.connected.load(Relaxed),
        "pubsub_clients": sentinel.notices.receiver_count(),
        "maxclients": sentinel.settings.maxclients,
    }
}

fn sentinel(sentinel: &Sentinel) -> Fields {
    let status = sentinel.status();
    let topology = &status.topology;
    let mut fields = fields! {
        "sentinel_masters": groups::all(topology).count(),
        "sentinel_tilt": 0,
        "sentinel_nodes": topology.nodes.values().filter(|node| !node.retired).count(),
        "sentinel_shards": topology.shards.len(),
        "sentinel_degraded_shards": topology.shards.values().filter(|shard| !is_whole(&status, shard)).count(),
        "sentinel_topology_version": topology.version,
    };
    for (index, (name, group)) in groups::all(topology).enumerate() {
        let primary = topology.primary_of(group);
        let health = match (primary.down, status.is_reachable(group.primary)) {
            (true, _) => "odown",
            (false, false) => "sdown",
            (false, true) => "ok",
        };
        let address = &primary.profile.address;
        let replicas = group.replicas().count();
        let peers = topology.sentinels.len();
        let line = format!("name={name},status={health},address={address},slaves={replicas},sentinels={peers}");
        fields.push((format!("master{index}"), line));
    }
    fields
}

/// Whether the shard serves, no member has a fault, and every member that could be in sync is.
fn is_whole(status: &Status, shard: &Shard) -> bool {
    let topology = &status.topology;
    let is_well =
        |node| status.is_reachable(node) && (topology.is_in_sync(node) || topology.nodes[&node].profile.priority == 0);
    status.is_serving(shard.id) && shard.members.iter().all(|&node| is_well(node) && status.faults(node).is_empty())
}

fn raft(sentinel: &Sentinel) -> Fields {
    let members = sentinel.members();
    let leader = sentinel.leader();
    let role = match members.iter().find(|member| member.id == sentinel.id) {
        None => "outsider",
        Some(_) if leader == Some(sentinel.id) => "leader",
        Some(member) if member.voter => "follower",
        Some(_) => "learner",
    };
    let leader = members.iter().find(|member| Some(member.id) == leader);
    let term = sentinel.raft.metrics().borrow_watched().current_term;
    fields! {
        "raft_role": role,
        "raft_leader": leader.map(|member| member.address.to_string()).unwrap_or_default(),
        "raft_term": term,
        "raft_voters": members.iter().filter(|member| member.voter).count(),
        "raft_applied_index": sentinel.image().applied.map_or(0, |last| last.index),
    }
}
