//! Making and dissolving shards, and changing their members.

use std::collections::BTreeSet;

use picket_protocol::control::{Refusal, ShardPlan};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{DecisionKind, NodeId, ShardId};

use super::{Checked, State, invalid, require};
use crate::listed;

const MAX_NAME_LENGTH: usize = 200;

impl State {
    pub(super) fn create_cluster(&mut self, plans: &[ShardPlan]) -> Checked {
        require!(
            self.topology.cluster_shards().next().is_none(),
            "these sentinels already have a cluster; use add-node to grow it"
        );
        require!(!plans.is_empty(), "a cluster needs at least one shard");
        self.check_spares(plans.iter().flat_map(|plan| plan.replicas.iter().chain([&plan.primary])), true)?;
        check_disjoint(plans.iter().map(|plan| &plan.slots))?;
        for plan in plans {
            self.create(None, plan.primary, &plan.replicas, plan.slots.clone());
        }
        Ok(())
    }

    pub(super) fn add_shard(&mut self, primary: NodeId, replicas: &[NodeId]) -> Checked {
        require!(self.topology.cluster_shards().next().is_some(), "there is no cluster yet; use create");
        self.check_spares(replicas.iter().chain([&primary]), true)?;
        self.create(None, primary, replicas, SlotSet::default());
        Ok(())
    }

    pub(super) fn create_group(&mut self, name: String, primary: NodeId, replicas: &[NodeId]) -> Checked {
        // Names are printed in events whose fields are split at spaces.
        let is_plain = name.chars().all(|letter| letter.is_ascii_graphic() && !matches!(letter, '"' | '\'' | '\\'));
        require!(
            is_plain && (1..=MAX_NAME_LENGTH).contains(&name.len()),
            "a group's name has 1 to {MAX_NAME_LENGTH} printable ASCII characters, without spaces or quotes"
        );
        require!(self.topology.group(&name).is_none(), "there already is a group named {name}");
        self.check_spares(replicas.iter().chain([&primary]), false)?;
        self.create(Some(name), primary, replicas, SlotSet::default());
        Ok(())
    }

    pub(super) fn remove_group(&mut self, name: &str) -> Checked {
        let group = self.topology.group(name);
        let group = group.ok_or_else(|| invalid(format!("there is no group named {}", name.escape_debug())))?;
        let id = group.id;
        let members = group.members.clone();
        self.dissolve(id);
        for member in members {
            self.edit_node(member).retired = true;
        }
        Ok(())
    }

    pub(super) fn replicate(&mut self, id: NodeId, shard: ShardId) -> Checked {
        let node = self.node(id)?;
        let target = self.shard(shard)?;
        if node.shard == Some(shard) {
            require!(target.primary != id, "{} is the primary of {target}", node.profile.address);
            return Ok(());
        }
        self.check_mode(id, target.name.is_none())?;
        self.check_may_leave(id)?;
        let summary = format!("{} joined {target} as a replica", node.profile.address);
        self.leave(id);
        self.join(id, shard);
        self.record(DecisionKind::Membership, Some(shard), summary);
        Ok(())
    }

    /// Refuses unless the node's shard, if it has one, loses nothing by its going.
    pub(super) fn check_may_leave(&self, id: NodeId) -> Checked {
        let address = &self.node(id)?.profile.address;
        let Some(shard) = self.topology.shard_of(id) else { return Ok(()) };
        if shard.members.len() == 1 {
            require!(
                shard.name.is_none() && shard.slots.is_empty(),
                "{address} holds the last copy of {shard}; add a replica or move its data first"
            );
            let is_awaited = self.pending_transfers().any(|transfer| transfer.to == shard.id);
            require!(!is_awaited, "slots are on their way to {address}; cancel that job first");
            return Ok(());
        }
        require!(shard.primary != id, "{address} is the primary of {shard}; fail it over first, or use remove-node");
        let is_troubled = shard.election.is_some() || self.topology.primary_of(shard).down;
        let is_seated = shard.in_sync.members.contains_key(&id);
        require!(
            !(is_troubled && is_seated),
            "{address} may hold the last good copy of {shard}, which has no working primary"
        );
        // Until a successor has written what it was handed, its predecessor's is the only copy on disk.
        if is_seated && (shard.handover.is_some() || shard.in_sync.lineage.is_none()) {
            return Err(Refusal::NotYet(format!("{shard} is in the middle of a handover")));
        }
        Ok(())
    }

    pub(super) fn join(&mut self, id: NodeId, shard: ShardId) {
        let node = self.edit_node(id);
        (node.shard, node.retired) = (Some(shard), false);
        let shard = self.edit_shard(shard);
        shard.members.insert(id);
        shard.newcomers.insert(id);
    }

    /// Makes a node a spare.
    pub(super) fn leave(&mut self, id: NodeId) {
        let Some(shard) = self.edit_node(id).shard.take() else { return };
        let shard = self.edit_shard(shard);
        shard.members.remove(&id);
        shard.newcomers.remove(&id);
        shard.in_sync.members.remove(&id);
        // Also voids a proposal to admit it.
        shard.in_sync.revision += 1;
        if let Some(election) = &mut shard.election {
            election.forced.take_if(|forced| *forced == id);
        }
        if shard.members.is_empty() {
            let emptied = shard.id;
            self.dissolve(emptied);
        }
    }

    fn create(&mut self, name: Option<String>, primary: NodeId, replicas: &[NodeId], slots: SlotSet) {
        let id = self.last_shard.advance();
        let epoch = self.topology.epoch.advance();
        for &member in replicas.iter().chain([&primary]) {
            self.join(member, id);
        }
        let profile = self.topology.nodes[&primary].profile.clone();
        let addresses = listed([&primary].into_iter().chain(replicas).map(|&member| self.address(member)));
        let shard = self.edit_shard(id);
        (shard.id, shard.name, shard.epoch, shard.primary, shard.slots) = (id, name, epoch, primary, slots);
        shard.newcomers.remove(&primary);
        shard.in_sync.members.insert(primary, profile.run);
        shard.in_sync.lineage = Some(profile.lineage);
        shard.add_term(shard.term());
        let summary = format!("{shard} was created from {addresses}");
        self.record(DecisionKind::Membership, Some(id), summary);
    }

    fn dissolve(&mut self, id: ShardId) {
        let Some(shard) = self.topology.shards.remove(&id) else { return };
        for &member in &shard.members {
            self.edit_node(member).shard = None;
        }
        self.unresumed.remove(&id);
        self.topology.pruned = self.topology.version;
        self.record(DecisionKind::Membership, Some(id), format!("{shard} was dissolved"));
    }

    fn check_spares<'a>(&self, ids: impl Iterator<Item = &'a NodeId>, for_cluster: bool) -> Checked {
        let mut seen = BTreeSet::new();
        for &id in ids {
            let address = &self.node(id)?.profile.address;
            require!(seen.insert(id), "{address} is named twice");
            if let Some(shard) = self.topology.shard_of(id) {
                return Err(invalid(format!("{address} is already a member of {shard}")));
            }
            self.check_mode(id, for_cluster)?;
        }
        Ok(())
    }

    fn check_mode(&self, id: NodeId, for_cluster: bool) -> Checked {
        let profile = &self.node(id)?.profile;
        let (place, flag) = if for_cluster { ("a cluster", "yes") } else { ("a sentinel group", "no") };
        require!(
            profile.cluster_enabled == for_cluster,
            "{} cannot join {place}; start it with --cluster-enabled {flag}",
            profile.address
        );
        Ok(())
    }
}

pub(super) fn check_disjoint<'a>(sets: impl Iterator<Item = &'a SlotSet>) -> Checked {
    let mut seen = SlotSet::default();
    for slots in sets {
        let twice = seen.intersection(slots);
        require!(twice.is_empty(), "slots {twice} are named twice");
        seen = seen.union(slots);
    }
    Ok(())
}
