//! Stands in for the node's `connection` layer. It hands links to those who serve them, and serves gateways. Other
//! clients go straight to the shard.

mod session;

use std::sync::Arc;

use picket_runtime::link::Kind;

use crate::cluster::{self, Cluster};
use crate::health::Health;
use crate::moves::Moves;
use crate::replication::{self, Replication};
use crate::shard::LocalShard;
use crate::system::net::Stream;

pub struct Connections {
    shard: Arc<LocalShard>,
    replication: Arc<Replication>,
    moves: Arc<Moves>,
    cluster: Arc<Cluster>,
    pub traffic: Traffic,
}

impl Connections {
    pub fn new(
        shard: Arc<LocalShard>,
        replication: Arc<Replication>,
        moves: Arc<Moves>,
        _: Arc<Health>,
        cluster: Arc<Cluster>,
    ) -> Self {
        Self { shard, replication, moves, cluster, traffic: Traffic { sockets: Sockets } }
    }

    /// Runs on the control runtime, until the link ends.
    pub async fn serve(self: Arc<Self>, kind: Kind, socket: Stream) {
        _ = match kind {
            Kind::Control => cluster::serve(self.cluster.clone(), socket).await,
            Kind::Replication => replication::serve_data(self.replication.clone(), socket).await,
            Kind::Acks => replication::serve_acks(self.replication.clone(), socket).await,
            Kind::Move => self.moves.clone().serve(socket).await,
            _ => unreachable!("nobody opens a {kind} link to a simulated node"),
        };
    }

    /// Runs on a worker, until the connection ends.
    pub async fn serve_client(&self, socket: Stream) {
        session::serve(&self.shard, socket).await;
    }
}

pub struct Traffic {
    pub sockets: Sockets,
}

impl Traffic {
    pub fn sample_rates(&self) {}
}

pub struct Sockets;

impl Sockets {
    /// Simulated clients are never hung up on, so every reply that the gate releases is checked.
    pub fn shut_down_all(&self) {}
}
