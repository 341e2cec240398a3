//! What the node needs of the operating system. It knows nothing of Picket's data.
//!
//! The layers up to `node` reach clocks, threads, files and sockets only through here. The simulation in
//! `node/simulation/` builds those layers a second time, over its own version of the first group of modules. So what is
//! added to one of them needs its counterpart there. Most of it is plain re-exports, which cost nothing.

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

// These are built on the ones above, and the simulation runs them as they are.
pub mod atomic;
pub mod durable;
pub mod freeing;
pub mod space;
pub mod spill;
pub mod writeback;
