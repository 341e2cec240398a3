//! Comparing each replica's data with its primary's, while writes go on.
//!
//! Every member is armed with a token, and the primary then writes that token into its log. Each member digests a
//! snapshot that is cut where it meets the token, so all of them describe the same instant.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use picket_protocol::control::Status;
use picket_protocol::resp::Value;
use picket_protocol::slot::{Slot, SlotSet};
use picket_protocol::topology::{Address, RunId, Shard};
use serde::Serialize;
use tokio::time::sleep;

use super::findings::Finding;
use crate::access::{Access, Connection};
use crate::lookup;
use crate::output::units;

const POLL_PERIOD: Duration = Duration::from_millis(50);

/// A replica that holds exactly what its primary holds.
#[derive(Serialize)]
pub struct Comparison {
    replica: Address,
    primary: Address,
    keys: u64,
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} has the same {} as {}", self.replica, units::counted(self.keys, "key"), self.primary)
    }
}

/// The number of keys and their digest, for each slot that has any.
type Digests = BTreeMap<Slot, (u64, i64)>;

/// A result for each replica, unless the shard does not serve, which is a finding of the status already.
pub async fn shard(access: &Access, status: &Status, shard: &Shard) -> Vec<Result<Comparison, Finding>> {
    if !status.is_serving(shard.id) {
        return Vec::new();
    }
    let mut members = Vec::new();
    let mut results = Vec::new();
    for node in lookup::members(status, shard) {
        if lookup::is_caught_up(status, node) {
            members.push(&node.profile.address);
        } else {
            let cause = format!("{} was not compared, as it has not caught up", node.profile.address);
            results.push(Err(Finding::problem("not-compared", cause, "try again once it has")));
        }
    }
    if members.len() > 1 {
        results.extend(compare(access, shard, &members).await);
    }
    results
}

/// The primary comes first.
async fn compare(access: &Access, shard: &Shard, members: &[&Address]) -> Vec<Result<Comparison, Finding>> {
    let digests = match digest_together(access, members).await {
        Ok(digests) => digests,
        Err(error) => {
            let cause = format!("the data of {shard} could not be compared: {error:#}");
            return vec![Err(Finding::problem("not-compared", cause, "try again"))];
        }
    };
    let primary = members[0];
    let original = &digests[0];
    let judge = |(&replica, copy): (&&Address, &Digests)| {
        let differing = original.keys().chain(copy.keys()).filter(|slot| original.get(slot) != copy.get(slot));
        let slots: SlotSet = differing.copied().collect();
        if slots.is_empty() {
            let keys = copy.values().map(|(keys, _)| keys).sum();
            return Ok(Comparison { replica: replica.clone(), primary: primary.clone(), keys });
        }
        let cause = format!("{replica} differs from {primary} in the keys of slots {}", units::slots(&slots));
        Err(Finding::problem("data-differs", cause, "keep its data folder for study, and restart it with an empty one"))
    };
    members.iter().zip(&digests).skip(1).map(judge).collect()
}

/// The primary comes first.
async fn digest_together(access: &Access, members: &[&Address]) -> Result<Vec<Digests>> {
    let token = RunId::random().to_string();
    let mut connections = try_join_all(members.iter().map(|member| access.connect(member))).await?;
    try_join_all(connections.iter_mut().map(|connection| poll(connection, "ARM", &token))).await?;
    connections[0].call(&["PICKET.DIGEST", "MARK", &token]).await?;
    let results = connections.iter_mut().map(async |connection| {
        let reply = poll(connection, "RESULT", &token).await?;
        parse(&reply).ok_or_else(|| connection.garbled())
    });
    join_all(results).await.into_iter().collect()
}

/// Repeats a step for as long as the node answers that it is not there yet.
async fn poll(connection: &mut Connection, step: &str, token: &str) -> Result<Value> {
    loop {
        match connection.call(&["PICKET.DIGEST", step, token]).await? {
            Value::Null => sleep(POLL_PERIOD).await,
            reply => return Ok(reply),
        }
    }
}

fn parse(reply: &Value) -> Option<Digests> {
    let row = |[slot, keys, digest]: &[Value; 3]| {
        Some((lookup::slot(slot)?, (keys.as_integer()?.try_into().ok()?, digest.as_integer()?)))
    };
    reply.as_array()?.as_chunks().0.iter().map(row).collect()
}
