//! Who serves each kind of link that another Picket process opens here.

use std::sync::Arc;

use picket_protocol::link::Kind;
use tokio::net::TcpStream;

use crate::node::Node;

pub const SERVED: &[Kind] = &[];

/// Runs on the control runtime. The link has been accepted.
pub async fn serve(_node: Arc<Node>, kind: Kind, _socket: TcpStream) {
    unreachable!("{kind} links are not admitted")
}
