//! The events that Sentinel clients subscribe to, and the log lines that go with them.
//!
//! Each sentinel derives them from what changed in its own view, so followers publish the same as the leader.

use std::collections::BTreeSet;
use std::sync::Arc;

use picket_protocol::topology::{self, Address, NodeId, SentinelId, Shard, Topology};

use crate::Sentinel;
use crate::notice::Notice;
use crate::store::Image;

/// Remembers what was last announced.
pub struct EventPublisher(View);

struct View {
    image: Arc<Image>,
    suspected_nodes: BTreeSet<NodeId>,
    suspected_sentinels: BTreeSet<SentinelId>,
}

impl EventPublisher {
    pub fn new(sentinel: &Sentinel) -> Self {
        Self(View::of(sentinel))
    }

    pub fn publish_changes(&mut self, sentinel: &Sentinel) {
        let old = std::mem::replace(&mut self.0, View::of(sentinel));
        let new = &self.0;
        if old.topology().version == new.topology().version
            && old.suspected_nodes == new.suspected_nodes
            && old.suspected_sentinels == new.suspected_sentinels
        {
            return;
        }
        log_changes(&old, new);
        let mut builder = NoticeBuilder { old: &old, new, notices: Vec::new() };
        builder.compose();
        for notice in builder.notices {
            sentinel.notices.send(Arc::new(notice)).ok();
        }
    }
}

impl View {
    fn of(sentinel: &Sentinel) -> Self {
        let image = sentinel.image();
        let Topology { nodes, sentinels, .. } = &image.state.topology;
        let suspected_nodes = sentinel
            .consult(|watcher, _, _| nodes.keys().copied().filter(|&node| watcher.suspicion(node).is_some()).collect());
        let suspected_sentinels =
            sentinels.iter().map(|peer| peer.id).filter(|&id| sentinel.peers.is_down(id)).collect();
        Self { image, suspected_nodes, suspected_sentinels }
    }

    fn topology(&self) -> &Topology {
        &self.image.state.topology
    }

    fn address(&self, node: NodeId) -> &Address {
        &self.topology().nodes[&node].profile.address
    }

    /// `<name> <host> <port>`
    fn group(&self, group: &Shard) -> String {
        format!("{} {}", group.name.as_deref().unwrap_or_default(), spaced(self.address(group.primary)))
    }

    /// A member of a group, as Redis describes the subject of an event.
    fn member(&self, group: &Shard, node: NodeId) -> String {
        let address = self.address(node);
        match node == group.primary {
            true => format!("master {}", self.group(group)),
            false => format!("slave {address} {} @ {}", spaced(address), self.group(group)),
        }
    }

    fn sentinel(&self, group: &Shard, peer: &topology::Sentinel) -> String {
        format!("sentinel {} {} @ {}", run_id(peer.id), spaced(&peer.address), self.group(group))
    }
}

/// A sentinel's id in the form that Redis gives its own: 40 hexadecimal digits.
pub fn run_id(id: SentinelId) -> String {
    format!("{id:040x}")
}

fn spaced(address: &Address) -> String {
    format!("{} {}", address.host, address.port)
}

fn log_changes(old: &View, new: &View) {
    let last_logged = old.image.state.history.back().map_or(0, |decision| decision.number);
    for decision in new.image.state.history.iter().filter(|decision| decision.number > last_logged) {
        tracing::info!("{}", decision.summary);
    }
    for peer in &new.topology().sentinels {
        match (old.suspected_sentinels.contains(&peer.id), new.suspected_sentinels.contains(&peer.id)) {
            (false, true) => tracing::warn!("the sentinel at {} is down", peer.address),
            (true, false) => tracing::info!("the sentinel at {} is back", peer.address),
            _ => {}
        }
    }
}

/// The notices for the step from one view to the next, in the order in which Redis would publish them.
struct NoticeBuilder<'a> {
    old: &'a View,
    new: &'a View,
    notices: Vec<Notice>,
}

impl NoticeBuilder<'_> {
    fn compose(&mut self) {
        let old = self.old;
        let new = self.new;
        let is_group = |shard: &&Shard| shard.name.is_some();
        for gone in old.topology().shards.values().filter(is_group) {
            if !new.topology().shards.contains_key(&gone.id) {
                self.post("-monitor", old.member(gone, gone.primary));
            }
        }
        for group in new.topology().shards.values().filter(is_group) {
            let before = old.topology().shards.get(&group.id);
            match before {
                Some(before) => {
                    self.health(before);
                    self.failover(before, group);
                }
                None => self.post("+monitor", format!("{} quorum {}", new.member(group, group.primary), self.quorum())),
            }
            self.arrivals(before, group);
        }
    }

    fn health(&mut self, group: &Shard) {
        let old = self.old;
        let new = self.new;
        for &node in group.members.iter().filter(|node| new.topology().nodes.contains_key(node)) {
            let suspected = |view: &View| view.suspected_nodes.contains(&node);
            self.toggle(["+sdown", "-sdown"], suspected, old.member(group, node));
        }
        for peer in &new.topology().sentinels {
            let suspected = |view: &View| view.suspected_sentinels.contains(&peer.id);
            self.toggle(["+sdown", "-sdown"], suspected, old.sentinel(group, peer));
        }
        let is_down = |view: &View| view.topology().nodes.get(&group.primary).is_some_and(|node| node.down);
        let votes = if is_down(new) { format!(" #quorum {0}/{0}", self.quorum()) } else { String::new() };
        self.toggle(["+odown", "-odown"], is_down, old.member(group, group.primary) + &votes);
    }

    fn failover(&mut self, before: &Shard, after: &Shard) {
        let old = self.old;
        let new = self.new;
        let deposed = old.member(before, before.primary);
        let is_changing = |group: &Shard| group.election.is_some() || group.handover.is_some();
        let has_moved = old.address(before.primary) != new.address(after.primary);
        if after.epoch != before.epoch {
            self.post("+new-epoch", after.epoch.to_string());
        }
        if !is_changing(before) && (is_changing(after) || before.primary != after.primary) {
            self.post("+try-failover", deposed.clone());
            self.post("+elected-leader", deposed.clone());
        }
        if before.primary != after.primary {
            if before.members.contains(&after.primary) {
                self.post("+promoted-slave", old.member(before, after.primary));
            }
            self.post("+failover-end", deposed);
        }
        if has_moved {
            self.post("+switch-master", format!("{} {}", old.group(before), spaced(new.address(after.primary))));
        }
    }

    /// Some clients never see `+switch-master`, and look again only on `+slave`. So a new primary's replicas are all
    /// announced anew, as Redis does.
    fn arrivals(&mut self, before: Option<&Shard>, group: &Shard) {
        let old = self.old;
        let new = self.new;
        let is_as_before =
            |before: &Shard, node| before.members.contains(&node) && old.address(node) == new.address(node);
        let steady = before.filter(|before| before.primary == group.primary && is_as_before(before, group.primary));
        for replica in group.replicas().filter(|&node| !steady.is_some_and(|before| is_as_before(before, node))) {
            self.post("+slave", new.member(group, replica));
        }
        for peer in new.topology().voters().filter(|peer| !old.topology().sentinels.contains(peer)) {
            self.post("+sentinel", new.sentinel(group, peer));
        }
    }

    fn toggle(&mut self, [on, off]: [&'static str; 2], holds: impl Fn(&View) -> bool, text: String) {
        if holds(self.old) != holds(self.new) {
            self.post(if holds(self.new) { on } else { off }, text);
        }
    }

    fn quorum(&self) -> usize {
        self.new.topology().quorum()
    }

    fn post(&mut self, channel: &'static str, text: String) {
        self.notices.push(Notice { channel, text });
    }
}
