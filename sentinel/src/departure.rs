//! Keeps a replica from leaving a shard whose primary has died unnoticed.
//!
//! The rules let a replica go unless its primary is marked down, and it then drops its keys as a mere copy. But a silent
//! primary is marked only after `down-after-milliseconds`, so it has to answer once more first.

use picket_protocol::control::{Refusal, Request};
use picket_protocol::topology::NodeId;

use crate::{Sentinel, nodes};

/// Passes any request that is about something else, and leaves a shard that is known to be in trouble to the rules.
pub async fn check_primary_answers(sentinel: &Sentinel, request: &Request) -> Result<(), Refusal> {
    let Some(leaver) = leaver(request) else { return Ok(()) };
    let topology = &sentinel.image().state.topology;
    // A spare may still have the keys of the shard that it was removed from.
    let logged = sentinel.consult(|watcher, _, _| watcher.report(leaver)?.role_state.assignment);
    let former = || topology.shards.get(&logged?.shard);
    let Some(shard) = topology.shard_of(leaver).or_else(former) else { return Ok(()) };
    let primary = topology.primary_of(shard);
    if shard.primary == leaver || shard.election.is_some() || primary.down {
        return Ok(());
    }
    let address = &primary.profile.address;
    let trouble = match nodes::ask_for_report(sentinel, address).await {
        Ok(report) if (report.node, report.run) == (shard.primary, primary.profile.run) => return Ok(()),
        Ok(_) => "has restarted".to_owned(),
        Err(error) => format!("does not answer: {error}"),
    };
    Err(Refusal::NotYet(format!("the node may hold the last copy of {shard}, whose primary {address} {trouble}")))
}

fn leaver(request: &Request) -> Option<NodeId> {
    match request {
        Request::Replicate { node, .. } | Request::RemoveNode { node, .. } | Request::Forget { node } => Some(*node),
        Request::DryRun(request) => leaver(request),
        _ => None,
    }
}
