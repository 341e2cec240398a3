//! From the topology to what the engine does with each command: run it, hold it or redirect it.

use std::sync::Arc;

use picket_engine::LedShard;
use picket_engine::routes::{Route, Routes};
use picket_protocol::slot::{SLOT_COUNT, SlotSet};
use picket_protocol::topology::{Address, Incarnation, Shard, Topology};
use picket_rules::member::LocalRouting;

use super::Cluster;
use crate::replication::Role;

/// Where the node stands.
#[derive(Clone)]
pub struct Placement {
    pub topology: Arc<Topology>,
    pub me: Incarnation,
    pub local_routing: LocalRouting,
}

/// What the node does with its own shard's commands.
#[derive(Clone, Copy, PartialEq)]
enum RoutingMode {
    Lead,
    Follow,
    Wait,
    /// It has no shard.
    Spare,
}

/// Sentinel clients are not redirected. When the node's role changes they are hung up on, and so ask the sentinels again.
#[derive(Clone, Copy, PartialEq)]
pub enum SentinelClients {
    Keep,
    HangUp,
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

    fn routing_mode(&self) -> RoutingMode {
        match self.shard() {
            _ if !self.topology.is_current(self.me) => RoutingMode::Wait,
            None => RoutingMode::Spare,
            Some(_) if self.local_routing.leads => RoutingMode::Lead,
            Some(shard) if shard.primary == self.me.node || shard.election.is_some() => RoutingMode::Wait,
            // The successor must not send clients back to a primary that is about to send them here.
            Some(shard) if shard.handover.as_ref().is_some_and(|handover| handover.to == self.me.node) => {
                RoutingMode::Wait
            }
            Some(_) => RoutingMode::Follow,
        }
    }

    fn routes(&self, mode: RoutingMode, needs_full_coverage: bool) -> Routes {
        let topology = &*self.topology;
        let address = |shard| Arc::<str>::from(endpoint(&topology.primary_of(shard).profile.address));
        let mut routes = Routes::default();
        topology.shards.values().for_each(|shard| routes.set(&shard.slots, Route::Moved(address(shard))));
        match (self.shard(), mode) {
            (Some(shard), RoutingMode::Lead) => routes.set(&shard.slots, Route::Serve),
            (Some(shard), RoutingMode::Follow) => routes.set(&shard.slots, Route::Replica(address(shard))),
            (Some(shard), _) => routes.set(&shard.slots, Route::Hold),
            (None, _) if topology.cluster.is_none() => routes.set(&SlotSet::all(), Route::Hold),
            (None, _) => {}
        }
        routes.set(&self.local_routing.held, Route::Hold);
        routes.is_down =
            needs_full_coverage && topology.cluster.is_some() && topology.assigned_slots().len() < SLOT_COUNT;
        routes
    }
}

/// Holds all data commands until the first topology comes.
pub fn await_role(cluster: &Cluster) {
    apply(
        cluster,
        &Placement {
            topology: Arc::default(),
            me: cluster.shard.membership.me,
            local_routing: LocalRouting::default(),
        },
        SentinelClients::Keep,
    );
}

pub fn apply(cluster: &Cluster, placement: &Placement, clients: SentinelClients) {
    let shard = &cluster.shard;
    let settings = shard.config.get();
    // Commands keep waiting until the data plane has left the role that the topology has taken away.
    let mode = match (placement.routing_mode(), cluster.replication.role()) {
        (RoutingMode::Follow, Role::Primary(_) | Role::Fenced) | (RoutingMode::Spare, Role::Primary(Some(_))) => {
            RoutingMode::Wait
        }
        (mode, _) => mode,
    };
    let is_idle = mode == RoutingMode::Wait || mode == RoutingMode::Spare && !settings.cluster_enabled;
    let awaits_role = is_idle && shard.membership.is_watched();
    let routes = settings.cluster_enabled.then(|| placement.routes(mode, settings.cluster_require_full_coverage));
    let led = placement.topology.cluster.zip(placement.shard()).filter(|_| mode == RoutingMode::Lead);
    let led = led.map(|(cluster, shard)| LedShard { cluster, id: shard.id, slots_revision: shard.slots_revision });
    shard.with_lock(|engine, locked| {
        engine.set_led_shard(led);
        if clients == SentinelClients::HangUp && !settings.cluster_enabled {
            engine.clients.iter_mut().for_each(|client| client.close());
        }
        engine.change_conditions(|conditions| conditions.awaits_role = awaits_role);
        if let Some(routes) = routes {
            engine.set_routes(routes);
        }
        shard.membership.set_topology(locked, placement.topology.clone());
        shard.hold_if_log_is_ahead(engine);
    });
}

/// As in `MOVED`. Clients split it at the last colon, and expect no brackets around an IPv6 address.
pub fn endpoint(address: &Address) -> String {
    format!("{}:{}", address.host, address.port)
}
