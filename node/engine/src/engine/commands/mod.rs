//! The commands that need a client or the engine, a family to a file. Those of scripts and of timings stand with their
//! subjects.

mod absent;
mod acl;
mod client;
mod connection;
mod introspection;
mod pubsub;
mod session;
mod tracking;
mod transaction;

pub(super) use introspection::help;

use super::call::Family;

pub(super) const FAMILIES: &[Family] = &[
    transaction::FAMILY,
    introspection::FAMILY,
    connection::FAMILY,
    client::FAMILY,
    session::FAMILY,
    absent::FAMILY,
    acl::FAMILY,
    pubsub::FAMILY,
];
