//! From the topology to what the engine does with each command: run it, hold it or redirect it.

use std::sync::Arc;

use picket_engine::Engine;
use picket_engine::routes::{Route, Routes};
use picket_protocol::slot::{SLOT_COUNT, SlotSet};
use picket_protocol::topology::{Incarnation, Shard, Topology};
use picket_rules::member::Duty;

use super::listings::endpoint;
use crate::Node;
use crate::replication::Role;

/// Where the node stands.
#[derive(Clone)]
pub struct Placement {
    pub topology: Arc<Topology>,
    pub me: Incarnation,
    pub duty: Duty,
}

/// What the node does with its own shard's commands.
#[derive(Clone, Copy, PartialEq)]
enum Stance {
    Lead,
    Follow,
    Wait,
    /// It has no shard.
    Spare,
}

impl Placement {
    pub fn shard(&self) -> Option<&Shard> {
        self.topology.shard_of(self.me.node)
    }

    /// Whether the node, or its whole group, has been removed.
    pub fn is_let_go(&self) -> bool {
        self.topology.nodes.get(&self.me.node).is_some_and(|node| node.retired && node.shard.is_none())
    }

    pub fn is_newcomer(&self) -> bool {
        self.shard().is_some_and(|shard| shard.newcomers.contains(&self.me.node))
    }

    fn stance(&self) -> Stance {
        match self.shard() {
            _ if !self.topology.is_current(self.me) => Stance::Wait,
            None => Stance::Spare,
            Some(_) if self.duty.leads => Stance::Lead,
            Some(shard) if shard.primary == self.me.node || shard.election.is_some() => Stance::Wait,
            // The successor must not send clients back to a primary that is about to send them here.
            Some(shard) if shard.handover.as_ref().is_some_and(|handover| handover.to == self.me.node) => Stance::Wait,
            Some(_) => Stance::Follow,
        }
    }

    fn routes(&self, stance: Stance, needs_full_coverage: bool) -> Routes {
        let topology = &*self.topology;
        let address = |shard| Arc::<str>::from(endpoint(&topology.primary_of(shard).profile.address));
        let mut routes = Routes::default();
        topology.shards.values().for_each(|shard| routes.set(&shard.slots, Route::Moved(address(shard))));
        match (self.shard(), stance) {
            (Some(shard), Stance::Lead) => routes.set(&shard.slots, Route::Serve),
            (Some(shard), Stance::Follow) => routes.set(&shard.slots, Route::Replica(address(shard))),
            (Some(shard), _) => routes.set(&shard.slots, Route::Hold),
            (None, _) if topology.cluster.is_none() => routes.set(&SlotSet::all(), Route::Hold),
            (None, _) => {}
        }
        routes.set(&self.duty.held, Route::Hold);
        routes.is_down =
            needs_full_coverage && topology.cluster.is_some() && topology.assigned_slots().len() < SLOT_COUNT;
        routes
    }
}

/// Holds all data commands until the first topology comes.
pub fn await_role(node: &Node) {
    apply(node, &Placement { topology: Arc::default(), me: node.cluster.me, duty: Duty::default() }, false);
}

/// Sentinel clients are not redirected: with `closes_clients` they are hung up on, and so ask the sentinels again.
pub fn apply(node: &Node, placement: &Placement, closes_clients: bool) {
    let settings = node.config.get();
    // Commands keep waiting until the data plane has left the role that the topology has taken away.
    let stance = match (placement.stance(), node.replication.role()) {
        (Stance::Follow, Role::Primary(_) | Role::Fenced) | (Stance::Spare, Role::Primary(Some(_))) => Stance::Wait,
        (stance, _) => stance,
    };
    let is_idle = stance == Stance::Wait || stance == Stance::Spare && !settings.cluster_enabled;
    let awaits_role = is_idle && node.cluster.is_watched();
    let routes = settings.cluster_enabled.then(|| placement.routes(stance, settings.cluster_require_full_coverage));
    node.with_engine(|engine| {
        if closes_clients && !settings.cluster_enabled {
            engine.clients.iter_mut().for_each(|client| client.close());
        }
        engine.change_conditions(|conditions| conditions.awaits_role = awaits_role);
        routes.into_iter().for_each(|routes| engine.set_routes(routes));
        node.cluster.routed.send_replace(placement.topology.clone());
        hold_if_log_is_ahead(node, engine);
    });
}

/// A replica may hear of a slot move through the log before the topology tells it. The keys are then about to go, and
/// until it knows where to, its readers wait rather than find them missing.
pub fn hold_if_log_is_ahead(node: &Node, engine: &mut Engine) {
    let topology = node.cluster.topology();
    let is_ahead = node.log.assignment().is_some_and(|logged| logged.is_ahead_of(&topology));
    if is_ahead && node.cluster.is_watched() && engine.db.is_cluster() {
        engine.change_conditions(|conditions| conditions.awaits_role = true);
    }
}
