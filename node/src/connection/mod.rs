//! The node's side of [the RESP server](picket_runtime::server): who is let in, and where clients and links are served.
//!
//! Accepting runs on a thread of its own. So a sentinel or a replica gets in however busy the node is, and a storm of
//! handshakes delays no heartbeat.

mod links;
mod session;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use picket_runtime::link::{Admission, Guard, Kind, Opening, Refusal};
use picket_runtime::net::Stream;
pub use picket_runtime::server::accept;
use picket_runtime::server::{Accepted, ClientSettings, Service, Traffic};
pub use session::Successor;

use crate::cluster::Cluster;
use crate::health::Health;
use crate::moves::Moves;
use crate::replication::Replication;
use crate::shard::LocalShard;
use crate::shard::conditions::DISK_HUNG;

/// What all connections share.
pub struct Connections {
    shard: Arc<LocalShard>,
    replication: Arc<Replication>,
    moves: Arc<Moves>,
    health: Arc<Health>,
    cluster: Arc<Cluster>,
    pub traffic: Arc<Traffic>,
}

impl Connections {
    pub fn new(
        shard: Arc<LocalShard>,
        replication: Arc<Replication>,
        moves: Arc<Moves>,
        health: Arc<Health>,
        cluster: Arc<Cluster>,
    ) -> Self {
        Self { shard, replication, moves, health, cluster, traffic: Arc::default() }
    }
}

impl Service for Connections {
    fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    fn guard(&self) -> Guard {
        self.shard.guard()
    }

    fn client_settings(&self) -> ClientSettings {
        let settings = self.shard.config.get();
        ClientSettings {
            maxclients: settings.maxclients,
            tcp_keepalive: settings.tcp_keepalive,
            timeout: settings.timeout,
        }
    }

    fn outage(&self) -> Option<&'static str> {
        self.health.are_workers_stuck().then_some(DISK_HUNG)
    }

    async fn admit_link(&self, opening: Opening<'_>, own: SocketAddr, peer: SocketAddr) -> Result<Admission, Refusal> {
        links::admit(&self.shard, opening, own, peer).await
    }

    fn spawn_link(self: Arc<Self>, kind: Kind, socket: Stream) -> io::Result<()> {
        let control = &self.shard.runtimes.control;
        control.spawn(links::serve(self.clone(), kind, socket.move_to(control)?));
        Ok(())
    }

    fn spawn_client(self: Arc<Self>, Accepted { socket, first_bytes, permit }: Accepted) -> io::Result<()> {
        let workers = self.shard.runtimes.workers.clone();
        let socket = socket.move_to(&workers)?;
        // Here, since the workers may be stuck already.
        let registration = self.traffic.sockets.register(socket.socket());
        workers.spawn(async move {
            session::serve(self, socket, first_bytes, registration).await;
            drop(permit);
        });
        Ok(())
    }
}
