//! What the node needs of the operating system: clocks, files and memory. It knows nothing of Picket's data.

pub mod clock;
pub mod durable;
pub mod freeing;
pub mod memory;
pub mod platform;
pub mod space;
pub mod spill;
pub mod writeback;
