//! The links that other Picket processes open here: which are let in, and who serves each kind.

use std::net::SocketAddr;
use std::sync::Arc;

use picket_protocol::topology::Address;
use picket_runtime::link::{Admission, Caller, Destination, Guard, Kind, Opening, Refusal, Secret};
use picket_runtime::net::Stream;

use crate::config::Settings;
use crate::node::Node;
use crate::{broadcast, cluster, moves, replication};

const SERVED: &[Kind] = &[Kind::Control, Kind::Replication, Kind::Acks, Kind::Move, Kind::PubSub];

/// Judges the arguments of the command that opens a link, on a connection that was accepted at `own`.
pub async fn admit(
    node: &Arc<Node>,
    arguments: &[&[u8]],
    own: SocketAddr,
    peer: SocketAddr,
) -> Result<Admission, Refusal> {
    let (opening, mut guard, caller) = (Opening::parse(arguments)?, node.guard(), Caller::of(own, peer));
    // Without a secret, a replica that no sentinel has sent logs in, as in Redis.
    let is_replica = matches!(opening.kind, Some(Kind::Replication | Kind::Acks));
    let may_be_sent = node.cluster.is_watched() && opening.login.is_none();
    let has_no_secret = guard.secret.is_none() && opening.challenge.is_none();
    if has_no_secret && guard.is_restricted && is_replica && !may_be_sent {
        guard = Guard { has_password: false, is_restricted: false, ..guard };
        guard.trust_without_proof(caller)?;
        let login = opening.login.unwrap_or(b"default ").to_vec();
        node.off_thread(move |node| may_replicate(node, &login)).await.then_some(()).ok_or(Refusal::Login)?;
    }
    guard.admit(opening, caller, SERVED, |dialled| {
        dialled.is_direct(own) || is_announced(&node.config.get(), dialled, own)
    })
}

fn is_announced(settings: &Settings, dialled: &Destination, own: SocketAddr) -> bool {
    let host = settings.cluster_announce_ip.clone().unwrap_or_else(|| Address::from(own).host);
    let is_own_host = [&dialled.name.host, &dialled.socket.host].contains(&&host)
        || settings.cluster_announce_hostname.as_ref() == Some(&dialled.name.host);
    is_own_host && dialled.name.port == settings.announced_port()
}

/// What a replica offers in place of a cluster secret: a user's name, which has no blank, then a blank and the password.
pub fn replica_login(settings: &Settings) -> Option<Secret> {
    let password = settings.masterauth.as_ref().map_or("", Secret::expose);
    Secret::new(&format!("{} {password}", settings.masteruser.as_deref().unwrap_or("default")))
}

fn may_replicate(node: &Node, login: &[u8]) -> bool {
    let Some(blank) = login.iter().position(|&byte| byte == b' ') else { return false };
    node.with_engine(|engine| engine.may_replicate(&login[..blank], &login[blank + 1..]))
}

/// Runs on the control runtime. The link has been accepted.
pub async fn serve(node: Arc<Node>, kind: Kind, socket: Stream) {
    let ending = match kind {
        Kind::Control => cluster::serve(node, socket).await,
        Kind::Replication => replication::serve_data(node, socket).await,
        Kind::Acks => replication::serve_acks(node, socket).await,
        Kind::Move => moves::serve(node, socket).await,
        Kind::PubSub => broadcast::serve(node, socket).await,
        _ => unreachable!("{kind} links are not admitted"),
    };
    if let Err(error) = ending {
        tracing::debug!("a {kind} link has ended: {error}");
    }
}
