//! The node's `system` layer, over the simulated [kernel](crate::kernel).
//!
//! Each module has the names and the meaning of its namesake in `node/src/system/`, as far as the node uses them.

pub mod clock;
pub mod fs;
pub mod memory;
pub mod net;
pub mod platform;
pub mod sync;
pub mod task;
pub mod thread;
pub mod timer;
pub mod witness;

#[path = "../../../src/system/atomic.rs"]
pub mod atomic;
#[path = "../../../src/system/durable.rs"]
pub mod durable;
#[path = "../../../src/system/freeing.rs"]
pub mod freeing;
#[path = "../../../src/system/space.rs"]
pub mod space;
#[path = "../../../src/system/spill.rs"]
pub mod spill;
#[path = "../../../src/system/writeback.rs"]
pub mod writeback;
