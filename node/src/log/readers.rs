//! Where the log goes besides its file.

use super::Pending;

/// Those who read the flushed log from memory. They hold [`Marks::handed`](super::marks::Marks::handed) and
/// [`Marks::acked`](super::marks::Marks::acked) back; the log does not know who they are.
pub trait Readers: Send + Sync {
    /// Takes the records of one flush. The log then notifies those who wait for the marks.
    fn publish_records(&self, records: &Pending);

    /// Ends every reader and forgets the past, because the log now continues another history at `offset`.
    fn restart_at(&self, offset: u64);

    /// From now on, keeps enough for readers that have yet to come.
    fn retain(&self);

    /// The bytes that are kept for them.
    fn memory(&self) -> usize;
}
