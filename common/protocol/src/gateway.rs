//! What a gateway says to nodes and to sentinels. It is all RESP, on the ports that clients use.

mod bundle;
mod shard_map;

pub use bundle::{Bounce, Header, SessionId, Terms};
pub use shard_map::{GatewayReport, MapRequest, ShardEntry, ShardMap};
