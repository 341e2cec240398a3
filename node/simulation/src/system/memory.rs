//! Memory that is never short. All nodes share one real heap, so none can measure its own.

#[path = "../../../src/system/memory/system_limit.rs"]
pub mod system_limit;

use std::sync::Arc;

use picket_protocol::resp::MemoryBudget;
use system_limit::SystemLimit;

pub struct Memory;

pub struct Usage {
    pub allocated: usize,
}

impl Usage {
    pub fn charged(self) -> usize {
        self.allocated
    }
}

impl Memory {
    pub fn start() -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn usage(&self) -> Usage {
        Usage { allocated: 0 }
    }

    pub fn system_limit(&self) -> SystemLimit {
        SystemLimit::UNKNOWN
    }

    pub fn counted(&self, _buffers: impl FnOnce() -> usize) -> usize {
        0
    }

    pub fn spare(&self, _buffers: impl FnOnce() -> usize) -> isize {
        isize::MAX / 2
    }

    pub fn is_full(&self, _buffers: impl FnOnce() -> usize) -> bool {
        false
    }

    pub fn set_system_limit(&self, _: SystemLimit) {}

    pub fn invalidate(&self) {}

    pub fn begin_batch(&self, _limit: usize) {}

    pub fn end_batch(&self) {}
}

impl MemoryBudget for Memory {
    fn available(&self, _wanted: usize) -> usize {
        usize::MAX / 2
    }
}

pub fn empty_thread_cache() {}
