//! The commands that work on keys and can reach nothing else, a family to a file. Each file opens with its declarations.

mod assemble;
mod bitfield;
mod bitmap;
mod bloom;
mod counter;
pub(crate) mod database;
pub(crate) mod dump;
mod expire;
mod geo;
mod hash;
mod hyperloglog;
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

use picket_commands::{Error, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::StoreError;
use super::keyspace::Db;

pub(crate) type DataHandler = fn(&mut Db, Args, &mut Reply) -> Outcome;
type Command = picket_commands::Command<DataHandler>;
type Family = picket_commands::Family<DataHandler>;

pub(crate) const FAMILIES: &[Family] = &[
    // Keys of any type.
    scan::FAMILY,
    keys::FAMILY,
    expire::FAMILY,
    database::FAMILY,
    dump::FAMILY,
    piece::FAMILY,
    assemble::FAMILY,
    survey::FAMILY,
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
];

impl From<StoreError> for Error {
    #[inline]
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::WrongType => Self::WRONG_TYPE,
            StoreError::StringTooLong => Self::STRING_TOO_LONG,
            StoreError::NoRoomForWork => Self::WORK_TOO_LARGE,
            StoreError::NoRoomForReply => Self::REPLY_TOO_LARGE,
        }
    }
}
