//! How keys are written: in what batches, and at whose cost.

/// A batch is sent at this many keys or bytes. Its replies fit a socket's buffer, so neither side waits for the other.
pub const BATCH_KEYS: usize = 2048;
pub const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct Policy {
    pub existing: Existing,
    pub allows_eviction: bool,
    pub is_for_cluster: bool,
}

/// What to do with a key or a library that is there already.
#[derive(Clone, Copy)]
pub enum Existing {
    Keep,
    Replace,
}

impl Existing {
    pub fn restore_options(self) -> &'static [&'static [u8]] {
        match self {
            Self::Keep => &[b"ABSTTL"],
            Self::Replace => &[b"ABSTTL", b"REPLACE"],
        }
    }
}
