//! What a snapshot hands out.
//!
//! A snapshot is a series of *runs* of RDB records, each of which begins by selecting its database. A run is either one
//! slice of whole keys, or the slices of one heavy value. Several runs can be under way at once, so their slices come
//! out of order and say where they belong.

/// Slices that are sorted by this make the snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sequence {
    run: u64,
    index: u64,
}

impl Sequence {
    pub fn next_in_run(self) -> Self {
        Self { index: self.index + 1, ..self }
    }

    pub fn next_run(self) -> Self {
        Self { run: self.run + 1, index: 0 }
    }
}

#[derive(Clone)]
pub struct Slice {
    pub sequence: Sequence,
    pub bytes: Vec<u8>,
    /// In the last slice of a run, how many keys the run holds.
    pub keys: Option<u64>,
}
