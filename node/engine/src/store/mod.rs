//! The data: keys, their values, and the commands that work on them. Nothing here knows of clients.
//!
//! `keyspace` holds values of any [`DataType`], `types` has one module for each, and `commands` uses both. A value is
//! either **packed** into its key's own allocation, in a layout that its type chooses, or **large**: a structure of its
//! own, which can be saved and loaded in pieces.

pub(crate) mod commands;
mod digest;
mod error;
pub mod keyspace;
pub(crate) mod types;
mod value;

pub use digest::ValueDigest;
pub use error::{InvalidValue, StoreError, StoreResult};
use keyspace::Edit;
use picket_commands::Millis;
use picket_rdb::{self as rdb, Extent, ValueType};
pub use value::{NewValue, Value};

use crate::event::EventClass;
use crate::settings::Packing;
use crate::structures::garbage::Garbage;
use crate::structures::table::Fetch;
use crate::structures::undo::UndoMeter;

/// Declares [`Kind`], and `for_kind!(kind, T => body)`, which evaluates `body` with `T` standing for the kind's type.
///
/// `$d` is a dollar sign, which a macro cannot otherwise write into the macro that it defines.
macro_rules! data_types {
    ($d:tt $($kind:ident => $module:ident::$type:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];
        }

        macro_rules! for_kind {
            ($d which:expr, $d alias:ident => $d body:expr) => {
                match $d which {
                    $($d crate::store::Kind::$kind => {
                        type $d alias = $d crate::store::types::$module::$type;
                        $d body
                    })*
                }
            };
        }
        pub(crate) use for_kind;
    };
}

// A kind's number enters the checks in the log, so a new one goes last.
data_types! { $
    String => string::Str,
    List => list::List,
    Set => set::Set,
    SortedSet => sorted_set::SortedSet,
    Hash => hash::Hash,
    Stream => stream::Stream,
    Bloom => bloom::Bloom,
}

impl Kind {
    pub fn of(saved: &rdb::Value) -> Result<Self, InvalidValue> {
        let kind = Self::ALL.iter().find(|&&kind| for_kind!(kind, T => T::is_saved_as(saved)));
        kind.copied().ok_or(InvalidValue("a value is of a type that only a later release has"))
    }

    pub fn name(self) -> &'static str {
        for_kind!(self, T => T::NAME)
    }

    pub fn event_class(self) -> EventClass {
        for_kind!(self, T => T::EVENT_CLASS)
    }
}

/// All that the keyspace, snapshots, slot moves and digests need of a type.
///
/// Its large form implements it. No bytes at all are a valid packed value: the one that a new key starts with.
pub trait DataType: Clone + Send + Sync + 'static {
    const KIND: Kind;
    /// As TYPE gives it.
    const NAME: &str;
    /// The letter of `notify-keyspace-events` that turns its events on.
    const EVENT_CLASS: EventClass;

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

    /// For a type that Redis does not have, this is [`ValueType::Module`], with a [`rdb::Blob`] as its body.
    fn rdb_type(value: Value<Self>) -> ValueType;

    /// Writes the body that [`rdb_type`](Self::rdb_type) announced.
    fn save(value: Value<Self>, out: &mut Vec<u8>);

    /// Writes the start of the body that [`save`](Self::save) would write now. Whatever is changed from here on goes
    /// to an [undo](crate::structures::undo) first.
    ///
    /// This default writes all of it, which holds up every client for as long as the value is large. A type whose
    /// values can be huge has its own, and its own [`save_step`](Self::save_step) and [`end_save`](Self::end_save).
    fn begin_save(&mut self, out: &mut Vec<u8>, _meter: &UndoMeter) {
        Self::save(Value::Large(self), out);
    }

    /// Writes a little more of that body: an element, or some kilobytes of them. Says whether it may go on.
    fn save_step(&mut self, _out: &mut Vec<u8>) -> bool {
        false
    }

    /// Gives up the undo, whether or not all was written.
    fn end_save(&mut self) -> Garbage {
        Garbage::whole(())
    }

    /// Whether this is what [`save`](Self::save) writes, as it is read again.
    fn is_saved_as(saved: &rdb::Value) -> bool;

    /// Builds a whole value. A type that has a packed form chooses between the two here.
    fn load<'a>(saved: rdb::Value<'a>, packing: &Packing) -> Result<NewValue<'a, Self>, InvalidValue> {
        let mut large = Self::empty(packing);
        large.add_piece(saved, Extent::default(), packing)?;
        Ok(NewValue::Large(large))
    }

    /// What the first piece of a large value is added to.
    fn empty(packing: &Packing) -> Self;

    fn add_piece(&mut self, piece: rdb::Value, extent: Extent, packing: &Packing) -> Result<(), InvalidValue>;

    /// Adds a saved value, or the next piece of one, to `digest`. Returns the digest of the contents so far, which
    /// must depend neither on the value's layout nor on where it was cut.
    fn digest(piece: rdb::Value, digest: &mut ValueDigest) -> u64;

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

    /// Removes and logs up to [`PARTS_AT_ONCE`](keyspace::PARTS_AT_ONCE) of the parts that have expired, and
    /// says how many.
    fn expire_parts(_edit: &mut Edit<Self>) -> usize {
        0
    }
}
