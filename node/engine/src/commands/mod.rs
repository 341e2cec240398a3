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
mod geo;
mod hash;
mod hyperloglog;
mod introspection;
mod keys;
mod lcs;
mod list;
pub(crate) mod random;
pub(crate) mod scan;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod survey;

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
    survey::FAMILY,
    crate::hot_keys::FAMILY,
    // Strings and what is kept in them.
    string::FAMILY,
    counter::FAMILY,
    hyperloglog::FAMILY,
    bitmap::FAMILY,
    lcs::FAMILY,
    // Hashes, lists and streams.
    hash::FAMILY,
    hash::deadlines::FAMILY,
    list::FAMILY,
    stream::FAMILY,
    bloom::FAMILY,
    // Sets and sorted sets.
    set::FAMILY,
    sorted_set::FAMILY,
    sorted_set::range::FAMILY,
    sorted_set::pop::FAMILY,
    sorted_set::combine::FAMILY,
    geo::FAMILY,
    geo::search::FAMILY,
    sort::FAMILY,
    // Scripts and messages.
    crate::scripting::SCRIPTS,
    crate::scripting::FUNCTIONS,
    crate::pubsub::FAMILY,
];
