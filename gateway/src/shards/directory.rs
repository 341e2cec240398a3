//! What all the tasks that talk to shards share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use picket_protocol::topology::{Address, ClusterId, ShardId};
use picket_runtime::link::Redial;
use picket_runtime::server::Presence;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::routing::{Failure, Map};

/// How long the writers to a new primary wait for its subscribers.
const LONGEST_RESUBSCRIPTION: Duration = Duration::from_millis(100);

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// Even a client that hangs up right after its requests has them tried for this long.
const GRACE: Duration = Duration::from_millis(250);
/// A request that was away for this long was blocked, and not bounced all that time.
const FRESH_AFTER: Duration = Duration::from_secs(2);

pub struct Directory {
    pub map: watch::Sender<Arc<Map>>,
    /// `--shard-timeout`.
    pub timeout: Duration,
    pub counters: Counters,
    /// How many feeds of each shard are setting their subscriptions up again.
    resubscribing: watch::Sender<BTreeMap<ShardId, usize>>,
}

#[derive(Default)]
pub struct Counters {
    pub resent_bundles: AtomicU64,
    pub failed_requests: AtomicU64,
}

/// Counts a feed as resubscribing, until it is dropped.
pub(super) struct Resubscription(Arc<Directory>, ShardId);

impl Directory {
    pub fn new(is_cluster: bool, timeout: Duration) -> Self {
        Self {
            map: watch::Sender::new(Arc::new(Map::new(ClusterId::default(), Vec::new(), is_cluster))),
            timeout,
            counters: Counters::default(),
            resubscribing: watch::Sender::default(),
        }
    }

    pub fn map(&self) -> Arc<Map> {
        self.map.borrow().clone()
    }

    pub(super) fn primary_of(&self, shard: ShardId) -> Option<Address> {
        self.map.borrow().shard(shard).map(|shard| shard.primary.clone())
    }

    /// Waits until the shard's primary is another than `known`. A shard that has left the map keeps its last one.
    pub(super) async fn until_replaced(&self, shard: ShardId, known: &Address) {
        let is_replaced = |map: &Arc<Map>| map.shard(shard).is_some_and(|shard| shard.primary != *known);
        _ = self.map.subscribe().wait_for(is_replaced).await;
    }

    /// Waits until it is time to dial again, which news of the shards makes it at once.
    pub(super) async fn pace(&self, redial: &mut Redial) {
        let mut maps = self.map.subscribe();
        tokio::select! {
            biased;
            () = redial.wait() => {}
            _ = maps.changed() => redial.reset(),
        }
    }

    pub(super) fn begin_resubscription(self: &Arc<Self>, shard: ShardId) -> Resubscription {
        self.resubscribing.send_modify(|counts| *counts.entry(shard).or_default() += 1);
        Resubscription(self.clone(), shard)
    }

    /// So that the first keyspace notifications after a failover find their subscribers there.
    pub(super) async fn until_resubscribed(&self, shard: ShardId) {
        let mut counts = self.resubscribing.subscribe();
        let is_over = counts.wait_for(|counts| counts.get(&shard).is_none_or(|&count| count == 0));
        _ = timeout(LONGEST_RESUBSCRIPTION, is_over).await;
    }
}

impl Drop for Resubscription {
    fn drop(&mut self) {
        self.0.resubscribing.send_modify(|counts| *counts.entry(self.1).or_default() -= 1);
    }
}

/// Paces the attempts at requests that are bounced, and ends them.
#[derive(Default)]
pub struct Retry(Option<Attempts>);

struct Attempts {
    first: Instant,
    last: Instant,
    pause: Duration,
}

impl Retry {
    /// Waits for a newer map than `tried`, or for a moment, since it may be the node that has yet to learn.
    pub async fn wait(&mut self, directory: &Directory, tried: &Arc<Map>, client: &Presence) -> Result<(), Failure> {
        let now = Instant::now();
        self.0.take_if(|attempts| now - attempts.last > FRESH_AFTER);
        let attempts = self.0.get_or_insert(Attempts { first: now, last: now, pause: FIRST_PAUSE });
        if now - attempts.first >= directory.timeout {
            return Err(Failure::Down);
        }
        _ = timeout(attempts.pause, directory.map.subscribe().wait_for(|map| !Arc::ptr_eq(map, tried))).await;
        attempts.pause = LONGEST_PAUSE.min(2 * attempts.pause);
        attempts.last = Instant::now();
        if attempts.last - attempts.first > GRACE && client.has_hung_up() { Err(Failure::Down) } else { Ok(()) }
    }
}
