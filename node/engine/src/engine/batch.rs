//! The frame around what runs in one hold of the engine's lock.

use bytes::Bytes;
use picket_commands::Millis;

use super::Engine;
use crate::journal::Body;
use crate::store::keyspace::Recording;

/// The world as it is for one hold of the engine's lock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Batch {
    pub now: Millis,
    /// By [`Host::micros`](super::Host::micros).
    pub micros: u64,
    /// Where the batch's record will start. `None` if its changes go to no log.
    pub log_end: Option<u64>,
    /// Up to where the replicas have confirmed the log.
    pub confirmed: u64,
    /// A primary without its lease runs nothing that touches data.
    pub lease_has_lapsed: bool,
}

/// What a batch leaves for the node to do.
pub struct BatchEnd<'a> {
    /// The body of the record to log with the batch's time.
    pub journal: Body<'a>,
    /// How long its writes took, but for the quick ones. A replay will take as long.
    pub write_micros: u64,
    /// Whether any reply depends on data, and so on the log and the lease.
    pub touched_data: bool,
    /// The log offset that must be confirmed before the replies leave, or zero.
    pub claim: u64,
}

impl Engine {
    /// Everything else is called between this and [`end_batch`](Self::end_batch).
    #[inline]
    pub fn begin_batch(&mut self, batch: Batch) {
        self.keyspace.set_time(batch.now);
        self.observers.note_clock(batch.micros);
        let changes = &mut self.keyspace.changes;
        changes.journal.begin(if batch.log_end.is_some() { Recording::Commands } else { Recording::Nothing });
        match batch.log_end {
            Some(log_end) => changes.claims.begin_batch(log_end, batch.confirmed),
            None => changes.claims.begin_unlogged_batch(),
        }
        self.touched_data = false;
        self.availability.set_lease_lapsed(batch.lease_has_lapsed);
        if self.availability.pause().is_some_and(|pause| pause.until <= batch.now) {
            self.set_pause(None);
        }
        self.review_audience();
    }

    #[inline]
    pub fn end_batch(&mut self) -> BatchEnd<'_> {
        self.propagate_changes();
        self.tracking.broadcast(&mut self.clients);
        self.reclaimer().tend_garbage();
        let changes = &mut self.keyspace.changes;
        BatchEnd {
            journal: changes.journal.take_body(),
            write_micros: std::mem::take(&mut self.observers.write_micros),
            touched_data: self.touched_data,
            claim: changes.claims.needed(),
        }
    }

    /// Lets this batch's journal keep shares of the buffer that its requests lie in, in place of copies.
    pub fn share_with_journal(&mut self, input: Bytes) {
        self.keyspace.changes.journal.source = input;
    }

    /// For output that may tell of any change. It leaves only under the same conditions as the replies to those.
    pub(super) fn reveal_all_changes(&mut self) {
        self.touched_data = true;
        self.keyspace.changes.claims.see_all();
    }
}
