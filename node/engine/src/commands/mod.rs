//! The commands, a family to a file. Each file opens with its declarations.

mod absent;
mod bitmap;
mod bloom;
pub(crate) mod client;
mod connection;
mod counter;
mod database;
pub(crate) mod dump;
mod expire;
mod hash;
mod introspection;
mod keys;
mod lcs;
mod list;
pub(crate) mod random;
pub(crate) mod scan;
mod stream;
mod string;

pub(crate) use introspection::help;

use crate::command::Family;

pub(crate) const FAMILIES: &[Family] = &[
    // Keys and connections.
    crate::transaction::FAMILY,
    introspection::FAMILY,
    scan::FAMILY,
    keys::FAMILY,
    expire::FAMILY,
    database::FAMILY,
    connection::FAMILY,
    client::FAMILY,
    absent::FAMILY,
    crate::acl::FAMILY,
    dump::FAMILY,
    // Strings and what is kept in them.
    string::FAMILY,
    counter::FAMILY,
    bitmap::FAMILY,
    lcs::FAMILY,
    // Hashes, lists and streams.
    hash::FAMILY,
    hash::deadlines::FAMILY,
    list::FAMILY,
    stream::FAMILY,
    bloom::FAMILY,
    // Sets and sorted sets.

    // Scripts and messages.
    crate::scripting::SCRIPTS,
    crate::scripting::FUNCTIONS,
    crate::pubsub::FAMILY,
];
