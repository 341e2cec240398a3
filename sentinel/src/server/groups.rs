//! The SENTINEL commands that describe groups. Every sentinel answers them from its own copy of the topology.

use std::time::Duration;

use picket_protocol::control::Status;
use picket_protocol::glob;
use picket_protocol::resp::{Args, Reply};
use picket_protocol::topology::{self, Address, NodeId, Shard, Topology};
use picket_rules::Policy;

use super::rejection::{Done, Rejection};
use super::session::Session;
use crate::Sentinel;
use crate::events::run_id;

const CATCHING_UP_TIME: Duration = Duration::from_millis(750);

/// The fields that describe one instance. Redis sends every value as a string.
struct Record(Vec<(&'static str, String)>);

impl Record {
    fn new(name: String, address: &Address, run_id: String, flags: &[(&str, bool)], silent_ms: u64) -> Self {
        let flags: Vec<_> = flags.iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| *flag).collect();
        Self(vec![("name", name), ("ip", address.host.clone())])
            .with("port", address.port)
            .with("runid", run_id)
            .with("flags", flags.join(","))
            .with("last-ok-ping-reply", silent_ms)
            .with("last-ping-reply", silent_ms)
    }

    fn with(mut self, field: &'static str, value: impl ToString) -> Self {
        self.0.push((field, value.to_string()));
        self
    }

    fn write(&self, reply: &mut Reply) {
        reply.map(self.0.len());
        for (field, value) in &self.0 {
            reply.bulk(field);
            reply.bulk(value);
        }
    }
}

fn write_all(reply: &mut Reply, records: impl Iterator<Item = Record>) -> Done {
    let records: Vec<_> = records.collect();
    reply.array(records.len());
    for record in records {
        record.write(reply);
    }
    Ok(())
}

pub fn named<'a>(topology: &'a Topology, name: &[u8]) -> Result<&'a Shard, Rejection> {
    let group = std::str::from_utf8(name).ok().and_then(|name| topology.group(name));
    group.ok_or_else(|| "ERR No such master with that name".into())
}

pub fn all(topology: &Topology) -> impl Iterator<Item = (&str, &Shard)> {
    topology.shards.values().filter_map(|shard| Some((shard.name.as_deref()?, shard)))
}

/// Gives a sentinel that has just started a moment to catch up, so that it seldom has to turn a client away.
pub async fn wait_until_informed(sentinel: &Sentinel) {
    while !sentinel.has_caught_up() && sentinel.started.elapsed() < CATCHING_UP_TIME {
        tokio::time::sleep(CATCHING_UP_TIME / 100).await;
    }
}

/// Clients believe whichever sentinel they ask. So one that hears from the nodes that it has missed a decision about the
/// group sends them on to the next. So does one that may have missed some, unless the primary itself bears it out.
fn check_current(sentinel: &Sentinel, group: &Shard) -> Done {
    let serving = |node| sentinel.consult(|watcher, _, _| watcher.report(node)?.role_state.serving);
    if group.replicas().any(|replica| serving(replica) > Some(group.epoch)) {
        return Err("ERR this sentinel is out of touch with the others and has missed a failover; ask another".into());
    }
    let is_reachable = || sentinel.consult(|watcher, _, _| watcher.suspicion(group.primary).is_none());
    if sentinel.may_be_outdated() && !(serving(group.primary) >= Some(group.epoch) && is_reachable()) {
        return Err(
            "ERR this sentinel has not caught up with the others, and may have missed a failover; ask another".into()
        );
    }
    Ok(())
}

pub fn address(session: &mut Session, args: Args) -> Done {
    let topology = &session.sentinel.image().state.topology;
    let Ok(group) = named(topology, &args[0]) else {
        session.reply.null_array();
        return Ok(());
    };
    check_current(&session.sentinel, group)?;
    let Address { host, port } = &topology.primary_of(group).profile.address;
    session.reply.bulks([host, &port.to_string()]);
    Ok(())
}

pub fn primary(session: &mut Session, args: Args) -> Done {
    let status = session.sentinel.status();
    let group = named(&status.topology, &args[0])?;
    check_current(&session.sentinel, group)?;
    primary_record(&status, group).write(&mut session.reply);
    Ok(())
}

/// It leaves out the groups about which this sentinel is out of date.
pub fn primaries(session: &mut Session, _: Args) -> Done {
    let status = session.sentinel.status();
    let current = all(&status.topology).filter(|(_, group)| check_current(&session.sentinel, group).is_ok());
    write_all(&mut session.reply, current.map(|(_, group)| primary_record(&status, group)))
}

pub fn replicas(session: &mut Session, args: Args) -> Done {
    let status = session.sentinel.status();
    let group = named(&status.topology, &args[0])?;
    check_current(&session.sentinel, group)?;
    write_all(&mut session.reply, group.replicas().map(|replica| replica_record(&status, group, replica)))
}

pub fn sentinels(session: &mut Session, args: Args) -> Done {
    let status = session.sentinel.status();
    named(&status.topology, &args[0])?;
    let others = status.topology.voters().filter(|peer| peer.id != session.sentinel.id);
    write_all(&mut session.reply, others.map(|peer| sentinel_record(&status, peer)))
}

pub fn check_quorum(session: &mut Session, args: Args) -> Done {
    let sentinel = &session.sentinel;
    let topology = &sentinel.image().state.topology;
    named(topology, &args[0])?;
    let mut usable = 0;
    let mut remarks = String::new();
    for voter in topology.voters() {
        let health = sentinel.health_of(voter);
        usable += usize::from(health.is_usable());
        if let Some(fault) = health.fault {
            remarks += &format!(". The Sentinel at {} {fault}", voter.address);
        } else if health.is_too_far() {
            remarks += &format!(". The round trip to {} takes {} ms", voter.address, health.round_trip_ms);
        }
    }
    if usable < topology.quorum() {
        return Err(Rejection(format!(
            "NOQUORUM {usable} usable Sentinels. Not enough available Sentinels to reach the majority and authorize a \
             failover{remarks}"
        )));
    }
    if sentinel.leader().is_none() {
        return Err(Rejection(format!(
            "NOQUORUM {usable} usable Sentinels. They have no leader to authorize a failover{remarks}"
        )));
    }
    session
        .reply
        .status(format!("OK {usable} usable Sentinels. Quorum and failover authorization can be reached{remarks}"));
    Ok(())
}

/// Redis forgets what it has discovered. Here members are committed and not discovered, so this only counts.
pub fn reset(session: &mut Session, args: Args) -> Done {
    let topology = &session.sentinel.image().state.topology;
    session.reply.count(all(topology).filter(|(name, _)| glob::matches(&args[0], name.as_bytes())).count());
    Ok(())
}

pub fn my_id(session: &mut Session, _: Args) -> Done {
    session.reply.bulk(run_id(session.sentinel.id));
    Ok(())
}

pub fn role(session: &mut Session, _: Args) -> Done {
    let topology = &session.sentinel.image().state.topology;
    session.reply.array(2);
    session.reply.bulk("sentinel");
    session.reply.bulks(all(topology).map(|(name, _)| name).collect::<Vec<_>>());
    Ok(())
}

fn node_record(status: &Status, group: &Shard, node: NodeId, name: String) -> Record {
    let topology::Node { profile, down, .. } = &status.topology.nodes[&node];
    let is_primary = node == group.primary;
    let role = if is_primary { "master" } else { "slave" };
    let flags = [
        ("s_down", !status.is_reachable(node)),
        ("o_down", is_primary && *down),
        (role, true),
        ("disconnected", !status.is_reachable(node)),
        ("failover_in_progress", is_primary && group.election.is_some()),
    ];
    let silent_ms = status.nodes.get(&node).map_or(0, |seen| seen.silent_ms);
    Record::new(name, &profile.address, profile.run.to_string(), &flags, silent_ms)
        .with("down-after-milliseconds", Policy::of(&status.topology, Some(group)).down_after.as_millis())
        .with("role-reported", role)
}

fn primary_record(status: &Status, group: &Shard) -> Record {
    let voters = status.topology.voters().count();
    node_record(status, group, group.primary, group.name.clone().unwrap_or_default())
        .with("config-epoch", group.epoch)
        .with("num-slaves", group.replicas().count())
        .with("num-other-sentinels", voters.saturating_sub(1))
        .with("quorum", status.topology.quorum())
}

fn replica_record(status: &Status, group: &Shard, replica: NodeId) -> Record {
    let profile = &status.topology.nodes[&replica].profile;
    let upstream = &status.topology.primary_of(group).profile.address;
    let vitals = status.report(replica).map(|report| &report.vitals);
    let is_linked = status.is_reachable(replica) && vitals.is_some_and(|vitals| vitals.link_up);
    node_record(status, group, replica, profile.address.to_string())
        .with("master-link-status", if is_linked { "ok" } else { "err" })
        .with("master-host", &upstream.host)
        .with("master-port", upstream.port)
        .with("slave-priority", profile.priority)
        .with("slave-repl-offset", vitals.map_or(0, |vitals| vitals.position.offset))
        .with("replica-announced", 1)
        .with("in-sync", u8::from(status.topology.is_in_sync(replica)))
}

fn sentinel_record(status: &Status, peer: &topology::Sentinel) -> Record {
    let seen = status.sentinels.get(&peer.id).cloned().unwrap_or_default();
    let flags = [("s_down", seen.down), ("sentinel", true), ("disconnected", seen.down)];
    Record::new(run_id(peer.id), &peer.address, run_id(peer.id), &flags, seen.silent_ms)
}
