//! The allocator: how much it holds.
//!
//! Its true total is too slow to read for each write. So that is read now and then, and in between the engine's own
//! allocations are added, from the counters of whichever thread runs the batch.

mod huge_pages;
pub mod system_limit;

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use picket_protocol::resp::MemoryBudget;
use system_limit::SystemLimit;
use tikv_jemalloc_ctl::thread::{ThreadLocal, allocatedp, deallocatedp, tcache_enabled};
use tikv_jemalloc_ctl::{epoch, opt, raw, stats};

use super::platform;

/// The estimate is renewed once the engine has allocated this share of the limit, which bounds its error.
const RENEWALS_PER_LIMIT: usize = 256;
const LEAST_BETWEEN_RENEWALS: usize = 64 * 1024;
/// jemalloc keeps allocations of this size in an arena of their own, which it makes for the first.
const OVERSIZE: usize = 8 << 20;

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
    system_limit: Mutex<SystemLimit>,
    /// The estimate at which the process would take all that the system's limit allows for data.
    full_at: AtomicIsize,
    /// The estimate at which only that limit's last margin would be left.
    critical_at: AtomicIsize,
    /// How much the running batch is about to allocate, if that is known to be much.
    expected: AtomicUsize,
    peak: AtomicUsize,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocated: usize,
    /// In pages that hold some allocation.
    pub active: usize,
    pub resident: usize,
    /// The part of `resident` that is free, and will soon be given back.
    pub dirty: usize,
    pub peak: usize,
}

impl Usage {
    /// What a cgroup is or soon will be charged. Huge pages round large buffers up, which the allocator cannot see.
    pub fn charged(self) -> usize {
        self.resident.max(platform::anonymous_memory().unwrap_or(0))
    }

    /// What lies free between allocations.
    pub fn waste(self) -> usize {
        self.active.saturating_sub(self.allocated)
    }
}

impl Memory {
    pub fn start() -> Arc<Self> {
        Arc::new(Self {
            estimate: 0.into(),
            allowance: 0.into(),
            limit: 0.into(),
            is_stale: true.into(),
            system_limit: Mutex::new(SystemLimit::UNKNOWN),
            full_at: isize::MAX.into(),
            critical_at: isize::MAX.into(),
            expected: 0.into(),
            peak: 0.into(),
        })
    }

    pub fn usage(&self) -> Usage {
        epoch::advance().expect(HAS_STATS);
        let [allocated, active, resident] = [stats::allocated::read(), stats::active::read(), stats::resident::read()]
            .map(|total| total.expect(HAS_STATS));
        let dirty = resident.saturating_sub(active + stats::metadata::read().expect(HAS_STATS));
        Usage { allocated, active, resident, dirty, peak: self.peak.fetch_max(allocated, Relaxed).max(allocated) }
    }

    /// Has the next estimate start from the true total.
    pub fn invalidate(&self) {
        self.is_stale.store(true, Relaxed);
    }

    pub fn system_limit(&self) -> SystemLimit {
        *self.system_limit.lock()
    }

    pub fn set_system_limit(&self, limit: SystemLimit) {
        *self.system_limit.lock() = limit;
        self.invalidate();
    }

    /// What counts against `maxmemory`: all but some `buffers`. Only within a batch.
    pub fn counted(&self, buffers: impl FnOnce() -> usize) -> usize {
        let (gross, net) = thread_totals();
        if self.is_stale.load(Relaxed) || (self.allowance.load(Relaxed).wrapping_sub(gross) as i64) < 0 {
            self.is_stale.store(false, Relaxed);
            let system = self.system_limit();
            let usage = self.usage_within(system);
            let counted = usage.allocated.saturating_sub(buffers());
            self.place_thresholds(system, usage, counted);
            let limit = Some(self.limit.load(Relaxed)).filter(|&limit| limit != 0).unwrap_or(system.bytes);
            let allowance = (limit / RENEWALS_PER_LIMIT).max(LEAST_BETWEEN_RENEWALS);
            self.estimate.store((counted as u64).wrapping_sub(net), Relaxed);
            self.allowance.store(gross + allowance as u64, Relaxed);
        }
        (self.estimate.load(Relaxed).wrapping_add(net) as i64).max(0) as usize
    }

    /// How much more the process can take and be safe from the kernel; negative if it has more. Only within a batch.
    pub fn spare(&self, buffers: impl FnOnce() -> usize) -> isize {
        let counted = self.counted(buffers) as isize;
        self.critical_at.load(Relaxed) - counted
    }

    /// Whether the system's limit leaves no room for more data. Only within a batch.
    pub fn is_full(&self, buffers: impl FnOnce() -> usize) -> bool {
        let counted = self.counted(buffers) as isize;
        if self.limit.load(Relaxed) != 0 {
            // `maxmemory` bounds the data, but not the holes that eviction leaves until they are compacted.
            return counted > self.critical_at.load(Relaxed);
        }
        counted > self.full_at.load(Relaxed)
            || counted + self.expected.load(Relaxed) as isize > self.critical_at.load(Relaxed)
    }

    /// Says how much the rest of the batch will allocate, so that one large write cannot leap over the headroom.
    #[inline]
    pub fn expect(&self, bytes: usize) {
        self.expected.store(bytes, Relaxed);
    }

    /// Near the system's limit, free pages cannot wait for the allocator's own time.
    fn usage_within(&self, system: SystemLimit) -> Usage {
        let usage = self.usage();
        if usage.resident + system.taken_by_others < system.for_data() || usage.dirty < system.last_margin() / 4 {
            return usage;
        }
        purge();
        self.usage()
    }

    /// Turns the system's limit into terms of the estimate, by taking off all that the estimate leaves out.
    fn place_thresholds(&self, system: SystemLimit, usage: Usage, counted: usize) {
        let held = if system.is_cgroup { usage.charged() } else { usage.resident };
        let left_out = (held - usage.dirty + system.taken_by_others).saturating_sub(counted) as isize;
        // Deletions leave room between the survivors, which new keys can use.
        let reusable = usage.waste() as isize;
        self.full_at.store((system.for_data() as isize - left_out).saturating_add(reusable), Relaxed);
        self.critical_at.store((system.bytes - system.last_margin()) as isize - left_out, Relaxed);
    }

    pub fn begin_batch(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
        self.expect(0);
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

/// A reply or a command's work is soon gone, so it may take half of the last margin.
impl MemoryBudget for Memory {
    fn available(&self, wanted: usize) -> usize {
        let system = self.system_limit();
        let most = (system.bytes - system.last_margin() / 2).saturating_sub(system.taken_by_others);
        let measure = || most.saturating_sub(self.usage().charged());
        let available = measure();
        if available >= wanted {
            return available;
        }
        purge();
        measure()
    }
}

/// Sets what jemalloc's options cannot say. Call it early, since memory that is freed before may come back.
#[allow(unsafe_code)]
pub fn tune_allocator(allows_huge_pages: bool) {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(OVERSIZE)));
    let oversize_arena = opt::narenas::read().expect(HAS_STATS);
    // A few large buffers that wait to be given back would outweigh all the room above `maxmemory`.
    // SAFETY: the setting is an `ssize_t`.
    let is_eager = unsafe { raw::write(format!("arena.{oversize_arena}.dirty_decay_ms\0").as_bytes(), 0_isize) };
    if let Err(error) = is_eager {
        tracing::warn!("cannot have the allocator give large buffers back at once: {error}");
    }

    let uses_huge_pages = allows_huge_pages
        && platform::overcommits()
        && (0..=oversize_arena).all(|arena| huge_pages::watch(arena).is_ok());
    if !uses_huge_pages && let Err(error) = platform::disable_huge_pages() {
        tracing::warn!("cannot turn transparent huge pages off: {error}");
    }
}

/// Gives all free pages back to the system now.
#[allow(unsafe_code)]
fn purge() {
    // SAFETY: the command takes no value and gives none. 4096 stands for every arena.
    unsafe { tikv_jemalloc_sys::mallctl(c"arena.4096.purge".as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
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
