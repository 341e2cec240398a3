//! Reads and writes Redis's RDB format, without touching a file or a socket.
//!
//! A file is a header, a run of records and a checksummed end. A key's record is an optional
//! deadline, a [`ValueType`], the key and the value's body. [`write`] appends each of these to a
//! buffer. A [`Reader`] turns every encoding that Redis and Valkey have used into one neutral [`Value`].

mod checksum;
mod error;
mod format;
mod read;
mod value;
pub mod write;

pub use checksum::Checksum;
pub use error::{Error, Fault};
pub use format::{BlobType, ValueType, Version};
pub use read::{
    DatabaseSize, Decoder, Extent, PayloadReader, Piece, Reader, Record, Seal, has_header, read_fragment,
    read_libraries, selected_database,
};
pub use value::{
    Blob, Bloom, BloomLayer, Consumer, Elements, Field, Fields, Group, Key, Members, Pairs, PendingEntry, Stream,
    StreamEntries, StreamId, StreamSummary, Value,
};
