//! `maxmemory-clients`: bounds the memory that clients hold together, by closing those that hold the most.
//!
//! A size or a percentage is one limit, as in Redis. But any one limit is either too low for a client that reads a large
//! value, or too high to protect a cache from clients that do not read. So `auto` tells the two apart: see [`Bounds`].

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use picket_engine::Engine;
use picket_engine::clients::MemoryTotal;

use super::LocalShard;
use crate::config::{ClientsLimit, Settings};

/// A client that holds no more than this has nothing to give back, and is never evicted.
pub const NEGLIGIBLE: usize = 4 * 1024;
/// Only a client that holds this much is evicted to keep the process from being killed.
pub const LARGE: usize = 1 << 20;
/// As in Redis.
const LOWEST_LIMIT: usize = 128 * 1024;
/// What `auto` allows a client that keeps up, however small `maxmemory` is.
const LOWEST_AUTO_LIMIT: usize = 64 << 20;

/// In bytes.
#[derive(Debug, PartialEq, Eq)]
struct Bounds {
    /// What stalled clients may hold together. Others do not count, since no stalled one is to blame for them.
    stalled: usize,
    /// What one client may hold.
    one: usize,
    /// What all may hold together.
    any: usize,
    /// No more than this counts against `maxmemory`, and so evicts keys.
    counted: usize,
    /// Whether a pipeline waits while its client is behind with reading.
    has_backpressure: bool,
}

impl Bounds {
    const NONE: Self =
        Self { stalled: usize::MAX, one: usize::MAX, any: usize::MAX, counted: usize::MAX, has_backpressure: false };

    fn new(settings: &Settings, cgroup_limit: Option<usize>) -> Self {
        let fixed = |limit: usize| match limit {
            0 => Self::NONE,
            _ => {
                let limit = limit.max(LOWEST_LIMIT);
                Self { one: limit, any: limit, counted: limit, ..Self::NONE }
            }
        };
        let automatic = |memory: usize| Self {
            stalled: memory / 10,
            one: memory.max(LOWEST_AUTO_LIMIT),
            any: memory.max(LOWEST_AUTO_LIMIT).saturating_mul(3),
            counted: memory / 5,
            has_backpressure: true,
        };
        match settings.maxmemory_clients {
            ClientsLimit::Bytes(bytes) => fixed(bytes),
            ClientsLimit::Percent(percent) => fixed(settings.maxmemory.div_ceil(100) * percent),
            ClientsLimit::Auto if settings.maxmemory == 0 => cgroup_limit.map_or(Self::NONE, automatic),
            ClientsLimit::Auto => automatic(settings.maxmemory),
        }
    }

    fn lowest(&self) -> usize {
        self.stalled.min(self.one)
    }
}

/// The total, and what the last [`review`] made of the bounds, for connections to read without a lock.
pub struct ClientMemory {
    total: Arc<MemoryTotal>,
    review_at: AtomicUsize,
    scarce_at: AtomicUsize,
    counted: AtomicUsize,
    most_for_one: AtomicUsize,
    has_backpressure: AtomicBool,
}

impl ClientMemory {
    pub fn new(engine: &Engine) -> Self {
        Self {
            total: engine.clients.memory_total(),
            review_at: AtomicUsize::new(0),
            scarce_at: AtomicUsize::new(usize::MAX),
            counted: AtomicUsize::new(usize::MAX),
            most_for_one: AtomicUsize::new(usize::MAX),
            has_backpressure: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.total.bytes()
    }

    /// The part that does not count against `maxmemory`.
    pub fn uncounted(&self) -> usize {
        self.bytes().saturating_sub(self.counted.load(Relaxed))
    }

    #[inline]
    pub fn is_review_due(&self) -> bool {
        self.bytes() > self.review_at.load(Relaxed)
    }

    pub fn ask_for_review(&self) {
        self.review_at.store(0, Relaxed);
    }

    /// Whether empty buffers should be given back at once.
    #[inline]
    pub fn is_scarce(&self) -> bool {
        self.bytes() > self.scarce_at.load(Relaxed)
    }

    pub fn most_for_one(&self) -> usize {
        self.most_for_one.load(Relaxed)
    }

    pub fn is_over_ceiling(&self) -> bool {
        !self.total.has_room_for(0)
    }

    pub fn has_backpressure(&self) -> bool {
        self.has_backpressure.load(Relaxed)
    }
}

/// Evicts clients until the rest are within the bounds. Maintenance calls it, and so does a connection that finds the
/// total grown.
pub fn review(shard: &LocalShard, engine: &mut Engine) {
    review_before(shard, engine, 0);
}

/// The same before an allocation of `growth` bytes, which might get the process killed if it came first.
pub fn review_before(shard: &LocalShard, engine: &mut Engine, growth: usize) {
    let settings = shard.config.get();
    let memory = &shard.client_memory;
    let system = shard.memory.system_limit();
    let bounds = Bounds::new(&settings, system.of_cgroup());
    memory.counted.store(bounds.counted, Relaxed);
    memory.most_for_one.store(bounds.one, Relaxed);
    memory.scarce_at.store(bounds.lowest() / 2, Relaxed);
    memory.has_backpressure.store(bounds.has_backpressure, Relaxed);

    let total = memory.bytes();
    let is_off = matches!(settings.maxmemory_clients, ClientsLimit::Bytes(0) | ClientsLimit::Percent(0));
    // Asking the allocator is too slow for a node that is far from any limit.
    let may_be_killed = !is_off && (system.is_cgroup || total >= LARGE);
    let measure =
        || total.saturating_add_signed(shard.memory.spare(|| shard.uncounted_buffers())).saturating_sub(growth);
    let mut fitting = if may_be_killed { measure() } else { usize::MAX };
    let mut tolerance = 0;
    if total > fitting {
        // No client is closed for memory that is about to be free, while the node can afford to wait for it.
        if release_memory(shard, engine) {
            tolerance = system.last_margin() / 2;
        }
        fitting = measure();
    }
    if total > bounds.lowest().min(fitting) {
        evict(engine, &bounds, fitting + tolerance);
    }

    let ceiling = fitting.max(LARGE).saturating_add(system.last_margin() / 2);
    memory.total.set_ceiling(ceiling.min(bounds.one.saturating_mul(4)));
    memory.review_at.store(total + (bounds.lowest() / 32).clamp(NEGLIGIBLE, LARGE), Relaxed);
}

/// Frees what is due to be freed, and says whether more is on its way out.
pub fn release_memory(shard: &LocalShard, engine: &mut Engine) -> bool {
    engine.reclaimer().release_memory() || shard.log.holds_large_records()
}

/// `fitting` is how much clients can hold before the kernel would kill the process.
fn evict(engine: &mut Engine, bounds: &Bounds, fitting: usize) {
    let mut held = 0;
    let mut held_by_stalled = 0;
    let mut candidates = Vec::new();
    for client in engine.clients.iter_mut().filter(|client| !client.memory.is_evicted()) {
        let bytes = client.memory.bytes();
        let is_stalled = client.memory.is_stalled() && !client.no_evict;
        held += bytes;
        held_by_stalled += if is_stalled { bytes } else { 0 };
        if bytes > NEGLIGIBLE && !client.no_evict {
            candidates.push((bytes, is_stalled, client));
        }
    }
    candidates.sort_unstable_by_key(|&(bytes, ..)| Reverse(bytes));
    for (bytes, is_stalled, client) in candidates {
        if bytes > bounds.one
            || held > bounds.any
            || is_stalled && held_by_stalled > bounds.stalled
            || bytes >= LARGE && held > fitting
        {
            client.evict();
            held -= bytes;
            held_by_stalled -= if is_stalled { bytes } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    fn bounds(maxmemory_clients: ClientsLimit, maxmemory: usize, cgroup_limit: Option<usize>) -> Bounds {
        Bounds::new(&Settings { maxmemory_clients, maxmemory, ..Settings::default() }, cgroup_limit)
    }

    #[test]
    fn a_percentage_is_of_maxmemory_alone() {
        assert_eq!(bounds(ClientsLimit::Percent(10), 100 * MB, None).any, 10 * MB);
        assert_eq!(bounds(ClientsLimit::Percent(10), 0, Some(100 * MB)), Bounds::NONE);
        assert_eq!(bounds(ClientsLimit::Bytes(1), 0, None).any, LOWEST_LIMIT);
    }

    #[test]
    fn auto_follows_maxmemory_or_else_the_cgroup() {
        assert_eq!(bounds(ClientsLimit::Auto, 100 * MB, Some(500 * MB)).stalled, 10 * MB);
        assert_eq!(bounds(ClientsLimit::Auto, 0, Some(500 * MB)).stalled, 50 * MB);
        assert_eq!(bounds(ClientsLimit::Auto, 0, None), Bounds::NONE);
    }
}
