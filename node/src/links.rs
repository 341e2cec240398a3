//! Who serves each kind of link that another Picket process opens here.

use std::sync::Arc;

use picket_protocol::link::Kind;
use picket_protocol::net::Stream;

use crate::node::Node;
use crate::{broadcast, cluster, moves, replication};

pub const SERVED: &[Kind] = &[Kind::Control, Kind::Replication, Kind::Acks, Kind::Move, Kind::PubSub];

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
