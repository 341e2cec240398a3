//! The commands, a family to a file. Each file opens with its declarations.

mod absent;
mod assemble;
mod bitfield;
mod bitmap;
mod bloom;
mod client;
pub(crate) mod client_line;
mod connection;
mod counter;
pub(crate) mod database;
pub(crate) mod dump;
mod expire;
mod geo;
mod hash;
mod hyperloglog;
mod introspection;
mod keys;
mod lcs;
mod list;
mod piece;
mod popping;
mod random;
mod scan;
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
    piece::FAMILY,
    assemble::FAMILY,
    survey::FAMILY,
    crate::hot_keys::FAMILY,
    // Strings and what is kept in them.
    string::FAMILY,
    counter::FAMILY,
    hyperloglog::FAMILY,
    bitmap::FAMILY,
    bitfield::FAMILY,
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
