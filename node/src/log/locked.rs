//! Proof that the engine's lock is held.

use std::marker::PhantomData;

use picket_engine::Engine;

use crate::system::sync::MutexGuard;

/// Whatever must happen in the same order as the changes to the data asks for one, as appending to the log does.
#[derive(Clone, Copy)]
pub struct Locked<'a>(PhantomData<&'a Engine>);

impl<'a> Locked<'a> {
    /// For tests that have no engine.
    #[cfg(test)]
    pub const ASSUMED: Self = Self(PhantomData);

    /// The engine, and a proof that cannot outlast the guard.
    #[inline]
    pub fn split(guard: &'a mut MutexGuard<'_, Engine>) -> (&'a mut Engine, Self) {
        (guard, Self(PhantomData))
    }
}
