//! Free disk space. Whatever writes a large file asks first, so that it is never the log that finds the disk full.

use std::io;

/// A file is checked in steps of this size. A smaller one is always let through, since it may replace a large one.
pub const CHECK_STEP: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it needs {:.1} MB of free disk space, and there are {:.1} MB", tenths_of_mb(*needed).ceil() / 10.0, tenths_of_mb(*available).floor() / 10.0)]
pub struct Shortage {
    pub needed: u64,
    pub available: u64,
}

impl From<Shortage> for io::Error {
    fn from(shortage: Shortage) -> Self {
        Self::new(io::ErrorKind::StorageFull, shortage)
    }
}

pub fn check(needed: u64, available: u64) -> Result<(), Shortage> {
    if needed <= available { Ok(()) } else { Err(Shortage { needed, available }) }
}

/// Whether deleting something would cure the error.
pub fn is_lacking(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn tenths_of_mb(bytes: u64) -> f64 {
    10.0 * bytes as f64 / f64::from(1 << 20)
}
