//! What is wrong with a cluster, as far as the sentinels' status shows it, and what to do about it.

mod sentinels;

use std::collections::BTreeMap;
use std::fmt;

use console::style;
use picket_protocol::control::{Fault, Refused, Status, Wait};
use picket_protocol::topology::{Address, Cause, Node, NodeId, Shard};
use serde::Serialize;

use crate::lookup;
use crate::output::{listed, printable, units};

/// Keys expire by the clock of whichever node leads, so a skew shifts their deadlines at a failover.
const MOST_SKEW_MS: u64 = 1000;
/// Zones of one region are nearer than this. Every claim waits for the round trip to the furthest in-sync replica.
const NOTABLE_ROUND_TRIP_US: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Problem,
    Warning,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// A name for scripts to match.
    pub kind: &'static str,
    pub cause: String,
    pub remedy: String,
}

impl Finding {
    pub fn problem(kind: &'static str, cause: String, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, kind, cause, remedy: remedy.into() }
    }

    pub fn warning(kind: &'static str, cause: String, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::problem(kind, cause, remedy) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.severity {
            Severity::Problem => style("problem").red().bold(),
            Severity::Warning => style("warning").yellow().bold(),
        };
        write!(f, "{mark}: {}; {}", printable(&self.cause), printable(&self.remedy))
    }
}

pub fn of(status: &Status) -> Vec<Finding> {
    let mut found = sentinels::of(status);
    let uncovered = status.topology.assigned_slots().complement();
    if status.topology.shards.is_empty() {
        found.push(Finding::problem("no-shard", "there is no shard".into(), "make some with `cluster-cli create`"));
    } else if status.topology.cluster_shards().next().is_some() && !uncovered.is_empty() {
        let cause = format!("slots {uncovered} have no owner");
        let remedy = "create a new cluster, and fill it from these primaries with `cluster-cli import --partial`";
        found.push(Finding::problem("uncovered", cause, remedy));
    }
    for shard in status.topology.shards.values() {
        found.extend(of_copies(status, shard));
        found.extend(of_placement(status, shard));
        for replica in lookup::members(status, shard).into_iter().skip(1) {
            found.extend(of_distance(status, shard, replica.profile.id));
            found.extend(of_lag(status, shard, replica));
        }
    }
    found.extend(lookup::all_members(status).flat_map(|(_, node)| of_node(status, node)));
    // A spare may be what is left of a shard that restored sentinels have forgotten.
    let spares = status.topology.nodes.values().filter(|node| node.shard.is_none() && !node.retired);
    found.extend(spares.flat_map(|node| of_faults(&node.profile.address, status.faults(node.profile.id))));
    if is_local(status) {
        let cause = "everything runs on one machine".into();
        found.push(Finding::warning("local", cause, "for production, spread it over three hosts"));
    }
    found
}

fn of_copies(status: &Status, shard: &Shard) -> Option<Finding> {
    if let Some(wait) = status.waiting.get(&shard.id) {
        let cause = match shard.slots.is_empty() {
            true => format!("{shard} has no working primary"),
            false => format!("slots {} are not served, as {shard} has no working primary", shard.slots),
        };
        let kind = if *wait == Wait::Fencing { "failing-over" } else { "uncovered" };
        return Some(Finding::problem(kind, cause, wait.to_string()));
    }
    let has_explained =
        lookup::vitals(status, shard.primary).is_none() || status.refused(shard.primary) == Refused::All;
    if !status.is_serving(shard.id) && !has_explained {
        let cause = format!("{shard} is between two primaries, and holds its commands");
        return Some(Finding::problem("failing-over", cause, "if that lasts, read the log of its primary"));
    }
    if shard.name.is_none() && shard.slots.is_empty() {
        let remedy = "give it some with `cluster-cli rebalance`, or remove its nodes";
        return Some(Finding::warning("no-slots", format!("{shard} has no slots"), remedy));
    }
    if has_successor(status, shard) {
        return None;
    }
    let add = format!("add one with `cluster-cli add-node --replica-of {} HOST:PORT`", lookup::label(shard));
    let remedy = if shard.members.len() == 1 { add } else { format!("wait for one that is syncing, or {add}") };
    Some(Finding::problem("no-replica", format!("{shard} has no in-sync replica, so it cannot fail over"), remedy))
}

/// What keeps a replica from catching up until somebody mends it.
pub fn obstacle_to_sync(status: &Status, shard: &Shard, replica: NodeId) -> Option<Finding> {
    let is_of_disk = |fault: &&Fault| matches!(fault, Fault::DiskFailing { .. } | Fault::DiskHung | Fault::FsyncStuck);
    let faults: Vec<_> = status.faults(replica).iter().filter(is_of_disk).cloned().collect();
    let outage = of_copies(status, shard).filter(|_| status.waiting.contains_key(&shard.id));
    let distance = of_distance(status, shard, replica).filter(|found| found.severity == Severity::Problem);
    of_faults(lookup::address(status, replica), &faults).into_iter().chain(outage).chain(distance).next()
}

/// A replica that answers and has not caught up, where that is not the shard's only hope, which [`of_copies`] tells.
fn of_lag(status: &Status, shard: &Shard, replica: &Node) -> Option<Finding> {
    let is_behind = status.is_reachable(replica.profile.id) && !lookup::is_caught_up(status, replica);
    (is_behind && status.is_serving(shard.id) && has_successor(status, shard)).then(|| {
        let cause = format!("{} has not caught up with {shard}", replica.profile.address);
        Finding::warning("replica-behind", cause, "wait if it is syncing, or else read its log")
    })
}

fn has_successor(status: &Status, shard: &Shard) -> bool {
    shard.replicas().any(|replica| status.topology.is_in_sync(replica) && status.is_reachable(replica))
}

fn of_distance(status: &Status, shard: &Shard, id: NodeId) -> Option<Finding> {
    let lag = lookup::vitals(status, shard.primary)?.replicas.iter().find(|lag| lag.node == id)?;
    let replica = &status.topology.nodes.get(&id).filter(|node| node.profile.priority != 0)?.profile.address;
    let round_trip = units::millis(lag.round_trip_us / 1000);
    let distance = format!("{replica} is a round trip of {round_trip} from its primary");
    let exempt = format!("give {replica} `replica-priority 0`, with which it is never waited for or promoted");
    if lag.is_too_far() && !status.topology.is_in_sync(id) {
        let enough = (3 * lag.round_trip_us).div_ceil(100_000) * 100;
        let remedy = format!("run `cluster-cli config set replica-max-lag-ms {enough}`, or {exempt}");
        return Some(Finding::problem("replica-too-far", format!("{distance}, too far to be in sync"), remedy));
    }
    let cause = format!("{distance}, and every claim waits that long");
    (lag.round_trip_us >= NOTABLE_ROUND_TRIP_US)
        .then(|| Finding::warning("replica-far", cause, format!("move it nearer, or {exempt}")))
}

fn of_placement(status: &Status, shard: &Shard) -> Option<Finding> {
    const REMEDY: &str = "swap replicas between shards with `cluster-cli replicate`, or add a node elsewhere";
    let members = lookup::members(status, shard);
    let addresses: Vec<_> = members.iter().map(|node| &node.profile.address).collect();
    if let Some(together) = by_host(&addresses).find(|together| together.len() > 1 && !is_local(status)) {
        return Some(Finding::problem("shared-host", format!("{} of {shard} share a host", listed(together)), REMEDY));
    }
    let zone = members[0].profile.zone.as_ref().filter(|_| members.len() > 1)?;
    let is_elsewhere = |node: &Node| node.profile.zone.as_ref() != Some(zone);
    let could_spread = lookup::all_members(status).any(|(_, node)| is_elsewhere(node));
    (could_spread && !members.iter().copied().any(is_elsewhere))
        .then(|| Finding::warning("shared-zone", format!("all of {shard} is in the zone {zone}"), REMEDY))
}

fn of_faults(address: &Address, faults: &[Fault]) -> Vec<Finding> {
    faults.iter().map(|fault| Finding::problem(fault.kind(), format!("{address} {fault}"), fault.remedy())).collect()
}

fn of_node(status: &Status, node: &Node) -> Vec<Finding> {
    let id = node.profile.id;
    let address = &node.profile.address;
    let mut found = Vec::new();
    let Some(vitals) = lookup::vitals(status, id) else {
        // A node whose disk hangs counts as down, though it answers.
        let last_faults = status.report(id).map_or(&[][..], |report| &report.vitals.faults);
        if status.nodes.get(&id).is_some_and(|seen| seen.suspected == Some(Cause::DiskFault)) {
            return of_faults(address, last_faults);
        }
        let cause = format!("{address} {}", if node.down { "is down" } else { "does not answer the leading sentinel" });
        return vec![Finding::problem("node-down", cause, "start it again, or use `cluster-cli remove-node`")];
    };
    found.extend(of_faults(address, &vitals.faults));
    let skew = status.nodes[&id].clock_skew_ms;
    if skew.unsigned_abs() > MOST_SKEW_MS {
        let by = units::millis(skew.unsigned_abs());
        let side = if skew > 0 { "ahead of" } else { "behind" };
        let cause = format!("the clock of {address} is {by} {side} the sentinel's");
        found.push(Finding::problem("clock-skew", cause, "run NTP on every host"));
    }
    if vitals.max_memory > 0 && vitals.used_memory > vitals.max_memory / 10 * 9 {
        let cause =
            format!("{address} uses {} of {}", units::bytes(vitals.used_memory), units::bytes(vitals.max_memory));
        found.push(Finding::warning("memory", cause, "unless it is a cache, raise maxmemory or add a shard"));
    }
    found
}

fn by_host<'a>(addresses: &[&'a Address]) -> impl Iterator<Item = Vec<&'a Address>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for &address in addresses {
        hosts.entry(&address.host).or_default().push(address);
    }
    hosts.into_values()
}

/// A cluster on one loopback address is for trying things out, and is not told off for each shard.
fn is_local(status: &Status) -> bool {
    let nodes = status.topology.nodes.values().map(|node| &node.profile.address);
    let mut addresses = nodes.chain(status.topology.sentinels.iter().map(|sentinel| &sentinel.address));
    addresses.all(|address| matches!(address.host.as_str(), "127.0.0.1" | "::1" | "localhost"))
}

#[cfg(test)]
mod tests {
    use picket_protocol::control::{NodeStatus, Report};
    use picket_protocol::slot::SlotSet;
    use picket_protocol::topology::{Profile, Sentinel, ShardId};

    use super::*;

    const PRIMARY: NodeId = NodeId([1; 20]);
    const REPLICA: NodeId = NodeId([2; 20]);
    const SHARD: ShardId = ShardId(1);

    /// The kinds of finding once `spoil` has been at a healthy shard of two nodes.
    fn kinds(spoil: impl FnOnce(&mut Status)) -> Vec<&'static str> {
        let mut status = Status { leader: Some(1), ..Status::default() };
        let mut shard = Shard { id: SHARD, primary: PRIMARY, slots: SlotSet::all(), ..Shard::default() };
        for (id, host) in [(PRIMARY, "a"), (REPLICA, "b")] {
            let profile = Profile { id, address: Address::new(host, 7000), ..Profile::default() };
            shard.members.insert(id);
            shard.in_sync.members.insert(id, profile.run);
            status.topology.nodes.insert(id, Node { profile, shard: Some(SHARD), ..Node::default() });
            let mut report = Report::default();
            report.role_state.serving = (id == PRIMARY).then_some(shard.epoch);
            status.nodes.insert(id, NodeStatus { report: Some(report), ..NodeStatus::default() });
        }
        status.topology.shards.insert(SHARD, shard);
        let sentinel = |(id, host)| Sentinel { id, address: Address::new(host, 26379), voter: true };
        status.topology.sentinels = (1..).zip(["a", "b", "c"]).map(sentinel).collect();
        spoil(&mut status);
        of(&status).into_iter().map(|finding| finding.kind).collect()
    }

    fn shard(status: &mut Status) -> &mut Shard {
        status.topology.shards.get_mut(&SHARD).unwrap()
    }

    #[test]
    fn each_fault_is_found_and_nothing_else() {
        assert_eq!(kinds(|_| {}), [""; 0]);
        assert_eq!(kinds(|status| status.leader = None), ["no-leader"]);
        assert_eq!(kinds(|status| shard(status).slots = "0-99".parse().unwrap()), ["uncovered"]);
        assert_eq!(kinds(|status| _ = status.waiting.insert(SHARD, Wait::Stale)), ["uncovered"]);
        assert_eq!(kinds(|status| _ = shard(status).in_sync.members.remove(&REPLICA)), ["no-replica"]);
        assert_eq!(kinds(|status| _ = status.nodes.remove(&REPLICA)), ["no-replica", "node-down"]);
        assert_eq!(kinds(|status| status.nodes.get_mut(&REPLICA).unwrap().clock_skew_ms = -5000), ["clock-skew"]);
        assert_eq!(kinds(|status| status.topology.sentinels[2].address.host = "a".into()), ["shared-host"]);
        let move_replica =
            |status: &mut Status| status.topology.nodes.get_mut(&REPLICA).unwrap().profile.address.host = "a".into();
        assert_eq!(kinds(move_replica), ["shared-host"]);
        let add_stranded_spare = |status: &mut Status| {
            let id = NodeId([3; 20]);
            let mut report = Report::default();
            report.vitals.faults.push(Fault::OutdatedTopology);
            status.topology.nodes.insert(id, Node { profile: Profile { id, ..Profile::default() }, ..Node::default() });
            status.nodes.insert(id, NodeStatus { report: Some(report), ..NodeStatus::default() });
        };
        assert_eq!(kinds(add_stranded_spare), ["outdated-topology"]);
    }
}
