//! The links that other Picket processes open here: which are let in, and who serves each kind.

use std::net::SocketAddr;
use std::sync::Arc;

use picket_protocol::topology::Address;
use picket_runtime::link::{Admission, Caller, Destination, Guard, Kind, Opening, Refusal};
use picket_runtime::net::Stream;

use super::Connections;
use crate::cluster::broadcast;
use crate::config::Settings;
use crate::shard::LocalShard;
use crate::{cluster, replication};

const SERVED: &[Kind] = &[Kind::Control, Kind::Replication, Kind::Acks, Kind::Move, Kind::PubSub];

/// Judges the opening of a link, on a connection that was accepted at `own`.
pub async fn admit(
    shard: &Arc<LocalShard>,
    opening: Opening<'_>,
    own: SocketAddr,
    peer: SocketAddr,
) -> Result<Admission, Refusal> {
    let mut guard = shard.guard();
    let caller = Caller::of(own, peer);
    // Without a secret, a replica that no sentinel has sent logs in, as in Redis.
    let is_replica = matches!(opening.kind, Some(Kind::Replication | Kind::Acks));
    let may_be_sent = shard.membership.is_watched() && opening.login.is_none();
    let has_no_secret = guard.secret.is_none() && opening.challenge.is_none();
    if has_no_secret && guard.is_restricted && is_replica && !may_be_sent {
        guard = Guard { has_password: false, is_restricted: false, ..guard };
        guard.trust_without_proof(caller)?;
        let login = opening.login.unwrap_or(b"default ").to_vec();
        if !shard.off_thread(move |shard| may_replicate(shard, &login)).await {
            return Err(Refusal::Login);
        }
    }
    guard.admit(opening, caller, SERVED, |dialled| {
        dialled.is_direct(own) || is_announced(&shard.config.get(), dialled, own)
    })
}

fn is_announced(settings: &Settings, dialled: &Destination, own: SocketAddr) -> bool {
    let host = settings.cluster_announce_ip.clone().unwrap_or_else(|| Address::from(own).host);
    let is_own_host = [&dialled.name.host, &dialled.socket.host].contains(&&host)
        || settings.cluster_announce_hostname.as_ref() == Some(&dialled.name.host);
    is_own_host && dialled.name.port == settings.announced_port()
}

fn may_replicate(shard: &LocalShard, login: &[u8]) -> bool {
    let Some(blank) = login.iter().position(|&byte| byte == b' ') else { return false };
    shard.with_engine(|engine| engine.acl.may_replicate(&login[..blank], &login[blank + 1..]))
}

/// Runs on the control runtime. The link has been accepted.
pub async fn serve(connections: Arc<Connections>, kind: Kind, socket: Stream) {
    let ending = match kind {
        Kind::Control => cluster::serve(connections.cluster.clone(), socket).await,
        Kind::Replication => replication::serve_data(connections.replication.clone(), socket).await,
        Kind::Acks => replication::serve_acks(connections.replication.clone(), socket).await,
        Kind::Move => connections.moves.clone().serve(socket).await,
        Kind::PubSub => broadcast::serve(connections.shard.clone(), socket).await,
        _ => unreachable!("{kind} links are not admitted"),
    };
    if let Err(error) = ending {
        tracing::debug!("a {kind} link has ended: {error}");
    }
}
