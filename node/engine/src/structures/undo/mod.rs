//! Lets a snapshot read a large value bit by bit, as it was at one instant, while that value goes on changing.
//!
//! The snapshot walks the value's parts in some order. **Before a part that it has not reached is changed, the old
//! part is copied to an undo**, where the walk looks first. So a writer pays only for the part that it touches, and the
//! copies are in proportion to the writes, whatever the value's size. A part that is removed is handed over, not copied.

mod bytes;
mod members;
mod ordered;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub use bytes::ByteUndo;
pub use members::{MemberUndo, TableUndo};
pub use ordered::OrderedUndo;

use super::garbage::Garbage;

/// What a structure holds only while a snapshot reads it. A clone of the structure is in no snapshot.
pub struct InSnapshot<S>(Option<Box<S>>);

impl<S: Send + 'static> InSnapshot<S> {
    pub const NONE: Self = Self(None);

    pub fn begin(&mut self, state: S) {
        assert!(self.0.replace(Box::new(state)).is_none(), "a value is in one snapshot at a time");
    }

    /// For writers.
    #[inline]
    pub fn running(&mut self) -> Option<&mut S> {
        self.0.as_deref_mut()
    }

    /// For the snapshot itself.
    #[inline]
    pub fn state(&mut self) -> &mut S {
        self.running().expect("the snapshot of this value has begun")
    }

    pub fn state_ref(&self) -> &S {
        self.0.as_deref().expect("the snapshot of this value has begun")
    }

    pub fn end(&mut self) -> Garbage {
        Garbage::whole(self.0.take())
    }
}

impl<S> Default for InSnapshot<S> {
    fn default() -> Self {
        Self(None)
    }
}

impl<S> Clone for InSnapshot<S> {
    fn clone(&self) -> Self {
        Self(None)
    }
}

/// What an undo keeps copies of.
pub trait Part {
    fn memory(&self) -> usize;
}

/// Counts the bytes in all the undos of one snapshot.
#[derive(Clone, Default)]
pub struct UndoMeter(Arc<AtomicUsize>);

impl UndoMeter {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

/// One undo's share of a meter, which it gives back when it is dropped.
struct Charge {
    meter: UndoMeter,
    bytes: usize,
}

impl Charge {
    /// About what it takes to keep track of one part.
    const OVERHEAD: usize = 48;

    fn new(meter: &UndoMeter) -> Self {
        Self { meter: meter.clone(), bytes: 0 }
    }

    fn add_part(&mut self, memory: usize) {
        self.add(memory + Self::OVERHEAD);
    }

    fn remove_part(&mut self, memory: usize) {
        self.remove(memory + Self::OVERHEAD);
    }

    #[inline]
    fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.meter.0.fetch_add(bytes, Relaxed);
    }

    #[inline]
    fn remove(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.meter.0.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Relaxed);
    }
}
