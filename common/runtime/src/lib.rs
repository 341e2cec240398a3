//! What Picket's programs need of the system: sockets, TLS, links, a RESP server and client, logging, metrics and start-up.

pub mod calendar;
pub mod client;
pub mod flags;
pub mod fsync;
pub mod link;
pub mod logging;
pub mod metrics;
pub mod net;
pub mod psync;
pub mod server;
pub mod startup;
