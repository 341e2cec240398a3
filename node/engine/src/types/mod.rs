//! The data types, and what the keyspace needs to know of each.
//!
//! A value is either **packed** into its key's own allocation, in a layout that its type chooses, or **large**: a
//! structure of its own, which can be saved and loaded [in pieces](InPieces).

pub(crate) mod algebra;
pub(crate) mod bloom;
pub(crate) mod hash;
pub(crate) mod list;
mod pieces;
pub(crate) mod sampler;
pub(crate) mod set;
pub(crate) mod sorted_set;
pub(crate) mod stream;
pub(crate) mod string;

use picket_rdb::{self as rdb, ValueType};
pub use pieces::{InPieces, load_first_piece};

use crate::keyspace::{Entry, EventClass, Millis};
use crate::settings::Packing;
use crate::structures::garbage::Garbage;
use crate::structures::packed::same;
use crate::structures::table::Fetch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
    Bloom,
}

/// Evaluates `$body` with `$type` standing for the [`DataType`] of `$kind`.
macro_rules! for_kind {
    ($kind:expr, $type:ident => $body:expr) => {
        match $kind {
            $crate::types::Kind::String => {
                type $type = $crate::types::string::Str;
                $body
            }
            $crate::types::Kind::List => {
                type $type = $crate::types::list::List;
                $body
            }
            $crate::types::Kind::Set => {
                type $type = $crate::types::set::Set;
                $body
            }
            $crate::types::Kind::SortedSet => {
                type $type = $crate::types::sorted_set::SortedSet;
                $body
            }
            $crate::types::Kind::Hash => {
                type $type = $crate::types::hash::Hash;
                $body
            }
            $crate::types::Kind::Stream => {
                type $type = $crate::types::stream::Stream;
                $body
            }
            $crate::types::Kind::Bloom => {
                type $type = $crate::types::bloom::Bloom;
                $body
            }
        }
    };
}
pub(crate) use for_kind;

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::String, Self::List, Self::Set, Self::SortedSet, Self::Hash, Self::Stream, Self::Bloom];

    pub fn of(saved: &rdb::Value) -> Self {
        match saved {
            rdb::Value::String(_) => Self::String,
            rdb::Value::List(_) => Self::List,
            rdb::Value::Set(_) => Self::Set,
            rdb::Value::SortedSet(_) => Self::SortedSet,
            rdb::Value::Hash(_) => Self::Hash,
            rdb::Value::Stream(_) => Self::Stream,
            rdb::Value::Bloom(_) => Self::Bloom,
        }
    }

    /// As TYPE gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
            Self::Bloom => "MBbloom--",
        }
    }

    #[inline]
    pub fn event_class(self) -> EventClass {
        match self {
            Self::String => EventClass::String,
            Self::List => EventClass::List,
            Self::Set => EventClass::Set,
            Self::SortedSet => EventClass::SortedSet,
            Self::Hash => EventClass::Hash,
            Self::Stream => EventClass::Stream,
            Self::Bloom => EventClass::Module,
        }
    }
}

pub enum Value<'a, T> {
    Packed(&'a [u8]),
    Large(&'a T),
}

impl<T> Value<'_, T> {
    /// What a new key starts with, and so what a missing collection reads as.
    pub const EMPTY: Self = Self::Packed(&[]);
}

impl<T> Clone for Value<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Value<'_, T> {}

/// A value on its way into the keyspace.
pub enum NewValue<'a, T> {
    Packed(std::borrow::Cow<'a, [u8]>),
    Large(T),
}

impl<T> NewValue<'_, T> {
    pub fn as_value(&self) -> Value<'_, T> {
        match self {
            Self::Packed(bytes) => Value::Packed(bytes),
            Self::Large(large) => Value::Large(large),
        }
    }
}

/// Implemented by a type's large form. No bytes at all are a valid packed value: the one that a new key starts with.
pub trait DataType: InPieces + Clone + Send + Sync + 'static {
    const KIND: Kind;

    /// Whether a key that holds this value ceases to exist.
    fn is_empty(value: Value<Self>) -> bool;

    /// What a record's check sees of the value. It takes constant time, and is the same in every encoding.
    fn fingerprint(value: Value<Self>) -> u64;

    /// As OBJECT ENCODING gives it.
    fn encoding(value: Value<Self>) -> &'static str;

    /// An estimate in bytes, in constant time. It takes no samples, since one part may outweigh all the others.
    fn memory(&self) -> usize;

    fn into_garbage(self) -> Garbage {
        Garbage::whole(self)
    }

    fn rdb_type(value: Value<Self>) -> ValueType;

    /// Writes the body that [`rdb_type`](Self::rdb_type) announced.
    fn save(value: Value<Self>, out: &mut Vec<u8>);

    /// The earliest deadline of any part of the value. It is asked after each change, so it must be quick.
    fn next_deadline(_value: Value<Self>) -> Option<Millis> {
        None
    }

    /// Moves a piece of the value, of at most a thousand allocations or so, to new ones. Pieces count from zero, and
    /// the value may change between them. Says whether another follows.
    fn reallocate(&mut self, _piece: usize) -> bool {
        false
    }

    /// Starts loading what a command that names `member` will need.
    fn prefetch(&self, _member: &[u8], _fetch: Fetch) {}

    /// The same for a packed value, whose first bytes are on their way already.
    fn prefetch_packed(_bytes: &[u8]) {}

    /// Whether every part has a deadline before `horizon`.
    fn is_all_expired(_value: Value<Self>, _horizon: Millis) -> bool {
        false
    }

    /// Removes and logs up to [`PARTS_AT_ONCE`](crate::keyspace::PARTS_AT_ONCE) of the parts that have expired, and
    /// says how many.
    fn expire_parts(_edit: &mut crate::keyspace::Edit<Self>) -> usize {
        0
    }
}

/// A value that was read well but makes no sense, such as a set that repeats a member.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidValue(pub &'static str);

/// Whether a name comes twice, among the few of a packed value.
fn repeats<'a>(mut names: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> bool {
    if names.len() > 16 {
        let mut seen = ahash::AHashSet::with_capacity(names.len());
        return !names.all(|name| seen.insert(name));
    }
    std::iter::from_fn(|| names.next().map(|name| names.clone().any(|later| same(later, name)))).any(|repeats| repeats)
}

/// Builds an entry from what an RDB file or a DUMP payload holds. It needs no engine, and so no lock.
pub fn load(key: &[u8], value: rdb::Value, deadline: Option<Millis>, packing: &Packing) -> Result<Entry, InvalidValue> {
    Ok(match value {
        rdb::Value::String(bytes) => Entry::new(key, string::Str::new(bytes), deadline),
        rdb::Value::List(elements) => Entry::new(key, list::List::load(elements, packing), deadline),
        rdb::Value::Set(members) => Entry::new(key, set::Set::load(members, packing)?, deadline),
        rdb::Value::SortedSet(members) => Entry::new(key, sorted_set::SortedSet::load(members, packing)?, deadline),
        rdb::Value::Hash(fields) => Entry::new(key, hash::Hash::load(fields, packing)?, deadline),
        rdb::Value::Stream(saved) => Entry::new(key, stream::Stream::load(saved, packing), deadline),
        rdb::Value::Bloom(_) => Entry::new(key, bloom::Bloom::load(value, packing)?, deadline),
    })
}
