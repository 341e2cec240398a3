//! The sentinel's port: Redis's Sentinel protocol for clients, and the way in for links.

mod commands;
mod connection;
mod groups;
mod info;
mod orders;
mod peer_calls;
mod rejection;
mod session;
mod subscriptions;

use std::sync::Arc;

use picket_runtime::lobby::Lobby;
use picket_runtime::startup::next_connection;
use tokio::net::TcpListener;

use crate::Sentinel;

/// Runs for as long as the sentinel does.
pub async fn accept(sentinel: Arc<Sentinel>, listener: TcpListener) {
    let lobby = Lobby::default();
    for id in 1.. {
        let (socket, peer) = next_connection(&listener).await;
        let permit = connection::take_permit(&sentinel, peer);
        let place = if permit.is_ok() { None } else { Some(lobby.enter().await) };
        tokio::spawn(connection::serve(Arc::clone(&sentinel), socket, peer, id, permit, place));
    }
}
