//! Who is on record: registration, health, replacement and removal.

use picket_protocol::control::{Orphaned, Refusal};
use picket_protocol::topology::{Address, Cause, ClusterId, DecisionKind, Incarnation, NodeId, Profile, Sentinel};

use super::{Checked, State, require, still};
use crate::listed;

impl State {
    pub(super) fn found(&mut self, cluster: ClusterId) -> Checked {
        still(self.topology.cluster.is_none())?;
        self.topology.cluster = Some(cluster);
        Ok(())
    }

    pub(super) fn list_sentinels(&mut self, sentinels: Vec<Sentinel>) -> Checked {
        still(self.topology.sentinels != sentinels)?;
        let voters = listed(sentinels.iter().filter(|each| each.voter).map(|each| &each.address));
        self.topology.sentinels = sentinels;
        self.record(DecisionKind::Membership, None, format!("the voting sentinels are {voters}"));
        Ok(())
    }

    pub(super) fn register(&mut self, cluster: Option<ClusterId>, profile: Profile) -> Checked {
        let ours = self.topology.cluster.ok_or(Refusal::NoLeader)?;
        let id = profile.id;
        let address = profile.address.clone();
        require!(
            cluster.is_none_or(|theirs| theirs == ours),
            "{address} belongs to another cluster; give it that cluster's sentinels, or start it on another data folder"
        );
        let known = self.topology.nodes.get(&id).map(|node| node.profile.clone());
        let shard = self.topology.shard_of(id);
        if let Some(shard) = shard {
            let wanted = if shard.name.is_none() { "yes" } else { "no" };
            require!(
                profile.cluster_enabled == shard.name.is_none(),
                "{address} is a member of {shard}; start it with --cluster-enabled {wanted}"
            );
        }
        let (shard, led) =
            (shard.map(|shard| shard.id), shard.filter(|shard| shard.is_led_by(id)).map(|shard| shard.id));
        let is_new_run = known.as_ref().is_none_or(|known| known.run != profile.run);

        let spares = self.topology.nodes.values().filter(|node| node.shard.is_none() && node.profile.id != id);
        let displaced = spares.filter(|node| node.profile.address == address).map(|node| node.profile.id);
        for spare in displaced.collect::<Vec<_>>() {
            self.drop_record(spare);
        }
        let node = self.edit_node(id);
        node.profile = profile;
        if !is_new_run {
            return Ok(());
        }
        // A member that was replaced must also be heard from: this may be an old request of a process that is gone.
        let is_replaced = node.retired && node.shard.is_some();
        (node.down, node.retired) = (is_replaced, is_replaced);
        let summary = match known {
            None => format!("{address} registered"),
            Some(known) if known.address == address => format!("{address} restarted"),
            Some(known) => format!("{} restarted as {address}", known.address),
        };
        self.record(DecisionKind::Membership, shard, summary);
        if let Some(shard) = led {
            self.call_election(shard, self.undisputed(Cause::Restarted, None));
        }
        Ok(())
    }

    /// Makes a removed node that is still running a spare again.
    pub(super) fn recall(&mut self, address: &Address) -> Checked {
        let removed = self.topology.node_at(address).filter(|node| node.retired && node.shard.is_none());
        if let Some(id) = removed.map(|node| node.profile.id) {
            self.edit_node(id).retired = false;
        }
        Ok(())
    }

    pub(super) fn mark_down(&mut self, who: Incarnation, cause: Cause, voters: Vec<Address>) -> Checked {
        still(self.topology.is_current(who) && !self.node(who.node)?.down)?;
        let node = self.edit_node(who.node);
        node.down = true;
        let shard = node.shard;
        let summary = format!("{} is down: {cause}", node.profile.address);
        self.record(DecisionKind::Down, shard, summary).voters = voters;
        if let Some(shard) = shard.filter(|shard| self.topology.shards[shard].primary == who.node) {
            self.interrupt_move(shard, "a primary went down");
        }
        Ok(())
    }

    pub(super) fn mark_up(&mut self, who: Incarnation) -> Checked {
        still(self.topology.is_current(who) && self.node(who.node)?.down)?;
        let node = self.edit_node(who.node);
        node.down = false;
        // A member that was replaced is alive after all.
        node.retired &= node.shard.is_none();
        let shard = node.shard;
        let summary = format!("{} is up again", node.profile.address);
        self.record(DecisionKind::Up, shard, summary);
        Ok(())
    }

    /// The dead member stays on record for as long as it may hold the only good copy.
    pub(super) fn replace(&mut self, dead: NodeId, by: Incarnation) -> Checked {
        let old = self.node(dead)?;
        let new = self.node(by.node)?;
        still(old.down && !old.retired && self.topology.is_current(by) && new.shard.is_none())?;
        let Some(shard) = old.shard else { return still(false) };
        let summary = format!("an empty node took the place of the dead one at {}", new.profile.address);
        self.edit_node(dead).retired = true;
        self.join(by.node, shard);
        self.record(DecisionKind::Membership, Some(shard), summary);
        Ok(())
    }

    pub(super) fn erase(&mut self, who: Incarnation) -> Checked {
        still(self.topology.is_current(who) && self.is_dispensable(who.node))?;
        self.leave(who.node);
        self.drop_record(who.node);
        Ok(())
    }

    /// Whether a node is dead, and no shard can still need it.
    pub(crate) fn is_dispensable(&self, id: NodeId) -> bool {
        let node = &self.topology.nodes[&id];
        let shard = self.topology.shard_of(id);
        node.down && shard.is_none_or(|shard| node.retired && !shard.in_sync.members.contains_key(&id))
    }

    pub(super) fn forget(&mut self, id: NodeId) -> Checked {
        self.check_may_leave(id)?;
        let shard = self.node(id)?.shard;
        let summary = format!("{} was removed", self.address(id));
        self.leave(id);
        self.edit_node(id).retired = true;
        self.record(DecisionKind::Membership, shard, summary);
        Ok(())
    }

    pub(super) fn note_orphaned(&mut self, id: NodeId, Orphaned { epoch, commands, file }: &Orphaned) -> Checked {
        let shard = self.node(id)?.shard;
        still(self.orphans_noted.get(&id) < Some(epoch))?;
        self.orphans_noted.insert(id, *epoch);
        let address = self.address(id);
        let file = file.escape_debug();
        let summary = match commands {
            0 => format!("{address} had keys of which it may hold the last copy, and keeps them in {file}"),
            _ => format!("{address} had {commands} writes that the shard never got, and keeps them in {file}"),
        };
        self.record(DecisionKind::Loss, shard, summary);
        Ok(())
    }

    fn drop_record(&mut self, id: NodeId) {
        self.topology.nodes.remove(&id);
        self.orphans_noted.remove(&id);
        self.topology.pruned = self.topology.version;
    }
}
