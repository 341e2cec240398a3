//! `PICKET.SHARDS`: how gateways follow the topology.

use std::time::{Duration, Instant};

use picket_protocol::gateway::{MapRequest, ShardMap};
use picket_protocol::resp::Args;
use tokio::time::timeout;

use super::rejection::{Done, Rejection};
use super::session::Session;

/// A gateway takes a longer silence for a broken connection.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The map may be out of date, since a gateway asks every sentinel and takes the newest.
pub async fn shards(session: &mut Session, args: Args<'_>) -> Done {
    let request: MapRequest =
        serde_json::from_slice(&args[0]).map_err(|_| Rejection::from("ERR the argument is not a gateway's request"))?;
    session.sentinel.gateways.note(Instant::now(), session.peer.ip().to_canonical(), &request);
    let mut committed = session.sentinel.committed.clone();
    let has_news = committed.wait_for(|image| Some(image.state.topology.version) != request.known_version);
    if timeout(LONGEST_WAIT, has_news).await.is_ok_and(|news| news.is_ok()) {
        let map = ShardMap::of(&session.sentinel.image().state.topology, request.group.as_deref());
        session.reply.bulk(serde_json::to_vec(&map).expect("a map is plain data"));
    } else {
        session.reply.null();
    }
    Ok(())
}
