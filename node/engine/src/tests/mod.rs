//! Tests of what spans the engine's parts. Each command's own tests stand beside it.

mod aliasing;
mod allocator;
mod blocking;
mod bundles;
mod claims;
mod copies;
mod defragmentation;
mod eviction;
mod expiry;
mod hostile;
mod memory;
mod pieces;
mod pubsub;
mod replay;
mod room;
mod routes;
mod snapshot;
mod tracking;
mod transaction;
