//! Keeps a cancelled job from costing the last copy of the keys that it was moving.
//!
//! The target of a move that is rolled back drops what has arrived, unless the source is marked down. A silent source is
//! marked only after `down-after-milliseconds`, so it has to answer once more first. If it never does, marking it rolls the
//! move back, and the job can then be cancelled.

use picket_protocol::control::{Refusal, Request};

use crate::{Sentinel, nodes};

/// Passes any request that is about something else.
pub async fn check_sources_answer(sentinel: &Sentinel, request: &Request) -> Result<(), Refusal> {
    let Request::CancelJob { job } = request else { return Ok(()) };
    let topology = &sentinel.image().state.topology;
    for attempt in topology.moves.iter().filter(|attempt| attempt.job == *job) {
        let shard = &topology.shards[&attempt.from];
        let source = &topology.primary_of(shard).profile;
        let trouble = match nodes::ask_for_report(sentinel, &source.address).await {
            Ok(report) if (report.node, report.run) == (shard.primary, source.run) => continue,
            Ok(_) => "has restarted".to_owned(),
            Err(error) => format!("does not answer: {error}"),
        };
        let address = &source.address;
        return Err(Refusal::NotYet(format!(
            "the target may hold the last copy of some keys, since {address} {trouble}"
        )));
    }
    Ok(())
}
