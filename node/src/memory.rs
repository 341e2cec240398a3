//! The allocator: how much it holds.
//!
//! Its true total is too slow to read for each write. So that is read now and then, and in between the engine's own
//! allocations are added, from the counters of whichever thread runs the batch.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use tikv_jemalloc_ctl::thread::{ThreadLocal, allocatedp, deallocatedp, tcache_enabled};
use tikv_jemalloc_ctl::{epoch, stats};

/// The estimate is renewed once the engine has allocated this share of the limit, which bounds its error.
const RENEWALS_PER_LIMIT: usize = 256;
const LEAST_BETWEEN_RENEWALS: usize = 64 * 1024;

thread_local! {
    static COUNTERS: [ThreadLocal<u64>; 2] = [allocatedp::read(), deallocatedp::read()].map(|counter| counter.expect(HAS_STATS));
}
const HAS_STATS: &str = "the allocator is built with statistics";

pub struct Memory {
    /// Between batches the estimate; within one, the estimate less the thread's net allocation. It wraps.
    estimate: AtomicU64,
    /// Likewise for how much more may be allocated before a renewal, plus the thread's gross allocation.
    allowance: AtomicU64,
    limit: AtomicUsize,
    is_stale: AtomicBool,
    peak: AtomicUsize,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocated: usize,
    /// In pages that hold some allocation.
    pub active: usize,
    pub resident: usize,
    pub peak: usize,
}

impl Usage {
    /// What lies free between allocations.
    pub fn waste(self) -> usize {
        self.active.saturating_sub(self.allocated)
    }
}

impl Memory {
    pub fn start() -> Arc<Self> {
        let (estimate, allowance, limit, peak) = Default::default();
        Arc::new(Self { estimate, allowance, limit, is_stale: true.into(), peak })
    }

    pub fn usage(&self) -> Usage {
        epoch::advance().expect(HAS_STATS);
        let [allocated, active, resident] = [stats::allocated::read(), stats::active::read(), stats::resident::read()]
            .map(|total| total.expect(HAS_STATS));
        Usage { allocated, active, resident, peak: self.peak.fetch_max(allocated, Relaxed).max(allocated) }
    }

    /// Has the next estimate start from the true total.
    pub fn invalidate(&self) {
        self.is_stale.store(true, Relaxed);
    }

    /// What counts against `maxmemory`: all but the `buffers` of the log and of a snapshot. Only within a batch.
    pub fn counted(&self, buffers: impl FnOnce() -> usize) -> usize {
        let (gross, net) = thread_totals();
        if self.is_stale.load(Relaxed) || (self.allowance.load(Relaxed).wrapping_sub(gross) as i64) < 0 {
            self.is_stale.store(false, Relaxed);
            let counted = self.usage().allocated.saturating_sub(buffers());
            let allowance = (self.limit.load(Relaxed) / RENEWALS_PER_LIMIT).max(LEAST_BETWEEN_RENEWALS);
            self.estimate.store((counted as u64).wrapping_sub(net), Relaxed);
            self.allowance.store(gross + allowance as u64, Relaxed);
        }
        (self.estimate.load(Relaxed).wrapping_add(net) as i64).max(0) as usize
    }

    pub fn begin_batch(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
        let (gross, net) = thread_totals();
        self.shift(net.wrapping_neg(), gross);
    }

    pub fn end_batch(&self) {
        let (gross, net) = thread_totals();
        self.shift(net, gross.wrapping_neg());
    }

    /// The engine's lock orders these, so they need not be atomic as a whole.
    fn shift(&self, estimate: u64, allowance: u64) {
        self.estimate.store(self.estimate.load(Relaxed).wrapping_add(estimate), Relaxed);
        self.allowance.store(self.allowance.load(Relaxed).wrapping_add(allowance), Relaxed);
    }
}

/// Gives up the freed places that this thread keeps at hand, each of which may keep a whole slab from the system.
pub fn empty_thread_cache() {
    use_thread_cache(false);
    use_thread_cache(true);
}

/// Without its cache, this thread allocates straight from the shared pages.
#[allow(unsafe_code)]
pub fn use_thread_cache(is_used: bool) {
    // SAFETY: the thread is running its own code: no destructor of a thread-local, and no hook of the allocator.
    unsafe { tcache_enabled::write(is_used) }.expect("the allocator has thread caches");
}

/// All that this thread has allocated, and that less what it has freed.
#[allow(unsafe_code)]
fn thread_totals() -> (u64, u64) {
    // SAFETY: the counters are this thread's own, and the allocator keeps them for as long as the thread runs.
    let [allocated, freed] = COUNTERS.with(|counters| counters.each_ref().map(|counter| unsafe { counter.get() }));
    (allocated, allocated.wrapping_sub(freed))
}
