//! The sentinel's port: Redis's Sentinel protocol for clients, and the way in for links.

mod commands;
mod connection;
mod groups;
mod info;
mod orders;
mod session;
mod subscriptions;

use std::{sync::Arc, time::Duration};

use tokio::net::TcpListener;

use crate::Sentinel;

/// Accepting fails when file descriptors run out, which only waiting can cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs for as long as the sentinel does.
pub async fn accept(sentinel: Arc<Sentinel>, listener: TcpListener) {
    for id in 1.. {
        match listener.accept().await {
            Ok((socket, peer)) => drop(tokio::spawn(connection::serve(Arc::clone(&sentinel), socket, peer, id))),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}
