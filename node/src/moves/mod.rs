//! The data path of slot moves. When a move starts, flips or aborts is decided by the sentinels.
//!
//! The source sends log records: the slots' keys at one instant, then every later change to them. The target applies
//! and logs them like any others, so its replicas get them too. Between the records go the requests of [`wire`].

mod code;
mod export;
mod flushes;
mod import;
mod pieces;
mod tail;
mod wire;

use std::{io, sync::Arc};

pub use export::{Export, Exporter, Progress, export};
pub use import::{Imports, end_import, expect_import, serve};
use picket_engine::journal::Journal;
use picket_protocol::resp::OwnedArgs;
use picket_protocol::slot::SlotSet;
use picket_runtime::net::Stream;

use crate::log::record::{Kind, Record};
use crate::log::recovery;
use crate::{Node, clock};

const DROP_SLOTS: &str = "picket.dropslots";
/// The command by which a huge value arrives. Its first argument is the key.
pub const PIECE: &[u8] = b"PICKET.PIECE";

/// Removes the keys of `slots`, here and on the replicas. Does nothing unless the node is a primary.
pub async fn drop_slots(node: &Arc<Node>, slots: SlotSet) {
    node.off_thread(move |node| {
        let _ = log_drop(node, &slots);
        node.log.flush();
    })
    .await;
}

fn log_drop(node: &Node, slots: &SlotSet) -> io::Result<()> {
    let command = OwnedArgs::new([DROP_SLOTS, &slots.to_string()]);
    let body = &Journal::new(command.args().encoded()).encode();
    recovery::adopt(node, [Record { kind: Kind::Journal, time_ms: clock::unix_ms(), body }])
}

/// Both ends work on threads of their own.
fn into_blocking(socket: Stream) -> io::Result<Stream<std::net::TcpStream>> {
    let stream = socket.convert(tokio::net::TcpStream::into_std)?;
    stream.socket().set_nonblocking(false).and(Ok(stream))
}
