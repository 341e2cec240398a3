//! What a command is, apart from what it does: its arity, keys, flags and errors, and where a request for it must go.
//!
//! A [`Command`] is declared once, beside its handler. The [`CommandTable`] that is built from those rows names no
//! handler, so code that only checks or routes requests needs no engine at work.

mod command;
pub mod connection;
mod error;
mod flags;
mod group;
mod keys;
pub mod parse;
mod reach;
pub mod routes;
mod table;

pub use command::{Action, Command, Family, Spec};
pub use error::{Error, Misroute, Outcome, printable};
pub use flags::Flags;
pub use group::Group;
pub use keys::{KeyPositions, Keys};
pub use reach::{Merge, Reach};
pub use table::{CommandId, CommandTable, Listing, Resolved};

/// A time in Unix milliseconds, or a span of them.
pub type Millis = u64;
