//! What a log's base says of itself.

use std::io::BufReader;
use std::path::Path;

use picket_rdb::{Reader, Record};

use crate::system::fs::File;

/// In which a snapshot of all data states the log's offset at its instant, for a salvage that has no manifest.
pub const LOG_OFFSET_FIELD: &str = "picket-log-offset";

/// The offset up to which the file holds the log, if it says so. One of format 1 does not.
pub fn log_offset(path: &Path) -> Option<u64> {
    match Reader::new(BufReader::new(File::open(path).ok()?)).ok()?.next_record() {
        Ok(Some(Record::Aux { name, value })) if name == LOG_OFFSET_FIELD.as_bytes() => {
            str::from_utf8(&value).ok()?.parse().ok()
        }
        _ => None,
    }
}
