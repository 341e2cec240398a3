//! The sentinel's port: Redis's Sentinel protocol for clients, and the way in for links.

mod commands;
mod connection;
mod gateways;
mod groups;
mod info;
mod orders;
mod peer_calls;
mod rejection;
mod session;
mod subscriptions;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use picket_runtime::link::{Admission, Caller, Destination, Guard, Kind, Opening, Refusal};
use picket_runtime::net::Stream;
use picket_runtime::server::{Accepted, ClientSettings, Service, Traffic};

use crate::{Sentinel, admin};

/// As in Redis. Subscribers never speak, so nothing else would free the permit of one whose host has vanished.
const KEEPALIVE: Duration = Duration::from_secs(300);

impl Service for Sentinel {
    fn traffic(&self) -> &Arc<Traffic> {
        &self.traffic
    }

    fn guard(&self) -> Guard {
        self.guard.clone()
    }

    fn client_settings(&self) -> ClientSettings {
        ClientSettings {
            maxclients: self.settings.maxclients as usize,
            tcp_keepalive: KEEPALIVE,
            timeout: Duration::ZERO,
        }
    }

    async fn admit_link(&self, opening: Opening<'_>, own: SocketAddr, peer: SocketAddr) -> Result<Admission, Refusal> {
        let caller = Caller::of(own, peer);
        let is_own = |dialled: &Destination| dialled.is_direct(own) || self.answers_to(&dialled.name);
        self.guard_against(caller).admit(opening, caller, &[Kind::Peer, Kind::Admin], is_own)
    }

    fn spawn_link(self: Arc<Self>, kind: Kind, socket: Stream) -> io::Result<()> {
        tokio::spawn(async move {
            match kind {
                Kind::Peer => peer_calls::serve(&self, socket).await,
                Kind::Admin => admin::serve(&self, socket).await,
                _ => unreachable!("{kind} links are not admitted"),
            }
        });
        Ok(())
    }

    fn spawn_client(self: Arc<Self>, client: Accepted) -> io::Result<()> {
        tokio::spawn(connection::serve(self, client));
        Ok(())
    }
}
