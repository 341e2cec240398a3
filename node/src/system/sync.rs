//! What makes one thread wait for another. Tasks wait with `tokio::sync`, which needs no system.

pub use std::sync::mpsc;

pub use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
