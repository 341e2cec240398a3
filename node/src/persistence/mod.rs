//! Keeps the data on disk and brings it back: the log's rewrites and fsyncs, `dump.rdb`, and the start from either.

pub mod dump_file;
pub mod fsync;
pub mod import;
pub mod recovery;
pub mod replay;
pub mod rewriter;
pub mod saves;
pub mod schedule;
pub mod set_aside;
