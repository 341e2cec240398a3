//! The engine's work that no client asks for: expiring, evicting down to a lowered limit, and closing idle clients.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use picket_engine::Engine;

use crate::node::Node;

const PERIOD: Duration = Duration::from_millis(100);
/// How many keys one hold of the lock examines.
const SLICE: usize = 500;
/// How long each period may search while it finds little to expire.
const IDLE_SEARCH: Duration = Duration::from_millis(2);

pub async fn run(node: Arc<Node>) {
    let mut counted_at = u64::MAX;
    loop {
        node.memory.invalidate();
        let timeout = node.config.get().timeout;
        node.batch(|engine| {
            close_idle_clients(engine, timeout);
            if std::mem::replace(&mut counted_at, engine.change_count()) != counted_at || engine.db.is_cluster() {
                node.key_count.store(engine.db.total_keys() as u64, Relaxed);
            }
        })
        .await;
        node.traffic.sample_rates();

        let start = Instant::now();
        while start.elapsed() < PERIOD {
            let ((sweep, evicts), _) = node.batch(|engine| (engine.expire_some(SLICE), evict_some(engine))).await;
            node.log.try_flush();
            let is_fruitful = sweep.expired * 10 > sweep.examined;
            if !evicts && (sweep.is_complete || !is_fruitful && start.elapsed() > IDLE_SEARCH) {
                tokio::time::sleep(PERIOD).await;
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Says whether there is more to evict.
fn evict_some(engine: &mut Engine) -> bool {
    engine.make_room() && engine.is_over_memory()
}

fn close_idle_clients(engine: &mut Engine, timeout: Duration) {
    if !timeout.is_zero() {
        let oldest = engine.db.now().saturating_sub(timeout.as_millis() as u64);
        let clients = engine.clients.iter_mut().filter(|client| !client.is_stalled() && !client.is_subscriber());
        clients.filter(|client| client.active_at < oldest).for_each(|client| client.close());
    }
}
