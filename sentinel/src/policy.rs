//! Commits this sentinel's policy flags as shared settings, where those have no value yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use picket_protocol::control::{Answer, Refusal, Request};

use crate::Sentinel;
use crate::admin::{RETRY_PAUSE, handle};

pub async fn share(sentinel: Arc<Sentinel>) {
    while sentinel.settings.policy().next().is_some() && fill_in(&sentinel).await.is_err() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn fill_in(sentinel: &Arc<Sentinel>) -> Result<(), Refusal> {
    // Only the leader can say what has no value. A sentinel that is catching up would undo an operator's changes.
    let topology = match handle(sentinel, Request::Status).await? {
        Answer::Status(status) if status.leader == Some(status.answered_by) => status.topology,
        _ => return Err(Refusal::NoLeader),
    };
    let unset = sentinel.settings.policy().filter(|(name, _)| topology.setting(None, name).is_none());
    let settings: BTreeMap<_, _> = unset.map(|(name, value)| (name.to_owned(), Some(value.to_owned()))).collect();
    if !settings.is_empty() {
        handle(sentinel, Request::Configure { shard: None, settings }).await?;
    }
    Ok(())
}
