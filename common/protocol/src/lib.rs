//! What Picket's programs say to clients and to each other: RESP, frames, slots, the topology and control messages.
//!
//! It has no sockets and no async runtime, so the engine and the rules can depend on it. Those are in `picket-runtime`.

pub mod control;
pub mod frame;
pub mod gateway;
pub mod glob;
pub mod resp;
pub mod size;
pub mod slot;
pub mod text_file;
pub mod topology;

/// The release of Redis that Picket gives as its own, since clients choose their features by it.
pub const REDIS_VERSION: &str = "7.4.0";
