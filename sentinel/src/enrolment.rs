//! Keeps a node from losing keys by being enrolled.
//!
//! It takes the shared settings as soon as it has registered, and would evict what is over their `maxmemory`. Every way
//! to enrol one ends in [`Request::Meet`], so that is where it is checked.

use picket_protocol::control::{Refusal, Report, Request};
use picket_protocol::size;
use picket_protocol::topology::Address;
use picket_runtime::link::DialError;

use crate::{Sentinel, nodes};

/// Passes any request that is about something else.
pub async fn check_room(sentinel: &Sentinel, request: &Request) -> Result<(), Refusal> {
    let Some(address) = candidate(request) else { return Ok(()) };
    let topology = &sentinel.image().state.topology;
    let limit = topology.setting(None, "maxmemory").and_then(size::parse);
    let Some(limit) = limit.filter(|&limit| limit > 0) else { return Ok(()) };

    let report = nodes::ask_for_report(sentinel, address).await;
    let Report { node, serial, vitals, .. } = report.map_err(|error| out_of_reach(address, &error))?;
    if serial == 0 {
        return Err(Refusal::NotYet(format!("{address} is still loading its data")));
    }
    let is_member = topology.shard_of(node).is_some();
    if is_member || vitals.has_own_max_memory || vitals.used_memory <= limit {
        return Ok(());
    }
    Err(Refusal::Invalid(format!(
        "{address} uses {} bytes, and the sentinels would give it a maxmemory of {limit}; raise that with \
         `cluster-cli config set`, or give the node its own",
        vitals.used_memory
    )))
}

pub fn out_of_reach(address: &Address, error: &DialError) -> Refusal {
    Refusal::NotYet(format!("cannot reach a node at {address}: {error}"))
}

fn candidate(request: &Request) -> Option<&Address> {
    match request {
        Request::Meet { address } => Some(address),
        Request::DryRun(request) => candidate(request),
        _ => None,
    }
}
