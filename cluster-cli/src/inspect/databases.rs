//! Which of a cluster's whole databases hold keys. Only the primaries know, since the sentinels hear only of totals.

use std::time::Duration;

use futures_util::future::join_all;
use picket_protocol::control::Status;
use picket_protocol::slot::{Slot, database_slot};
use picket_protocol::topology::{Shard, ShardId};
use serde::Serialize;
use tokio::time::timeout;

use crate::access::Access;
use crate::lookup;

/// Reports and plans go on without the answer, so a primary that hangs must not hold them up for long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Database {
    #[serde(rename = "database")]
    pub number: usize,
    pub slot: Slot,
    pub shard: ShardId,
    /// None if the shard's primary is down or would not say.
    pub keys: Option<u64>,
}

impl Database {
    /// Those from 1 up that hold keys, or may, by number.
    pub async fn in_use(access: &Access, status: &Status) -> Vec<Self> {
        let parts = join_all(status.topology.cluster_shards().map(|shard| Self::of_shard(access, status, shard))).await;
        let mut databases: Vec<_> = parts.into_iter().flatten().filter(|database| database.keys != Some(0)).collect();
        databases.sort_by_key(|database| database.number);
        databases
    }

    async fn of_shard(access: &Access, status: &Status, shard: &Shard) -> Vec<Self> {
        let numbers: Vec<_> = shard.slots.databases().collect();
        let mut info = None;
        if !numbers.is_empty() && status.is_serving(shard.id) {
            let ask = async { access.connect(lookup::address(status, shard.primary)).await?.info(&["keyspace"]).await };
            info = timeout(ANSWER_TIMEOUT, ask).await.ok().and_then(Result::ok);
        }
        let keys = |number| info.as_ref().map(|info| info.keys_in(number));
        let database = |number| Self { number, slot: database_slot(number), shard: shard.id, keys: keys(number) };
        numbers.into_iter().map(database).collect()
    }
}
