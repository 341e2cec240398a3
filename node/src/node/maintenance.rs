//! The engine's work that no client asks for: expiring, evicting down to a lowered limit, and closing idle clients.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_engine::Engine;
use picket_engine::keyspace::Millis;

use super::Node;
use crate::shard::client_memory;
use crate::system::clock::Instant;
use crate::system::{memory, task, timer};

const PERIOD: Duration = Duration::from_millis(100);
/// How many keys one hold of the lock examines.
const SLICE: usize = 500;
/// How long each period may search while it finds little to expire.
const IDLE_SEARCH: Duration = Duration::from_millis(2);
/// Keys can also appear without a change, as those of a slot that has moved in. So no rest lasts longer than this.
const LONGEST_REST: Millis = 1000;

/// A time in which no key changes or falls due. It spares an idle cluster node the walks through its 16384 slots.
#[derive(Default)]
struct Rest {
    change_count: u64,
    time: Range<Millis>,
}

impl Rest {
    /// If not, it starts the next one if it can.
    fn goes_on(&mut self, engine: &Engine) -> bool {
        let now = engine.keyspace.now();
        let change_count = engine.change_count();
        let is_unchanged = std::mem::replace(&mut self.change_count, change_count) == change_count;
        let goes_on = is_unchanged && self.time.contains(&now);
        if !goes_on {
            let may_rest = is_unchanged && !engine.keyspace.may_be_due_by(now + LONGEST_REST);
            self.time = now..if may_rest { now + LONGEST_REST } else { now };
        }
        goes_on
    }
}

pub async fn run(node: Arc<Node>) {
    let shard = &node.shard;
    let mut rest = Rest::default();
    let mut was_idle = false;
    loop {
        shard.memory.invalidate();
        let timeout = shard.config.get().timeout;
        let review = |engine: &mut Engine| {
            close_idle_clients(engine, timeout);
            engine.end_overdue_sessions();
            client_memory::review(shard, engine);
            let spare = shard.memory.system_limit().is_cgroup.then(|| shard.memory.spare(|| shard.uncounted_buffers()));
            shard.fanout.limit_to_spare_memory(spare);
            node.health.note_out_of_memory(!engine.reclaimer().make_room() && shard.gate.has_lease());
            engine.reclaimer().review_excess();
            if rest.goes_on(engine) {
                return !engine.reclaimer().is_over_memory();
            }
            shard.key_count.store(engine.keyspace.stored_keys() as u64, Relaxed);
            false
        };
        let (is_idle, _) = shard.batch(review).await;
        node.connections.traffic.sample_rates();
        if is_idle && !was_idle {
            // The allocator trims a thread's cache only as that thread allocates.
            memory::empty_thread_cache();
        }
        was_idle = is_idle;
        if is_idle {
            // Sessions may have ended.
            shard.log.try_flush();
            timer::sleep(PERIOD).await;
            continue;
        }

        let start = Instant::now();
        while start.elapsed() < PERIOD {
            let ((sweep, evicts), _) =
                shard.batch(|engine| (engine.reclaimer().expire_some(SLICE), evict_some(engine))).await;
            shard.log.try_flush();
            if !evicts && (sweep.is_complete || !sweep.is_fruitful() && start.elapsed() > IDLE_SEARCH) {
                timer::sleep(PERIOD).await;
            }
            task::yield_now().await;
        }
    }
}

/// Says whether there is more to evict.
fn evict_some(engine: &mut Engine) -> bool {
    engine.reclaimer().evict_excess() && engine.reclaimer().is_over_memory()
}

fn close_idle_clients(engine: &mut Engine, timeout: Duration) {
    if !timeout.is_zero() {
        let oldest = engine.keyspace.now().saturating_sub(timeout.as_millis() as u64);
        let clients = engine.clients.iter_mut().filter(|client| !client.is_stalled() && !client.is_subscriber());
        clients.filter(|client| client.active_at < oldest).for_each(|client| client.close());
    }
}
