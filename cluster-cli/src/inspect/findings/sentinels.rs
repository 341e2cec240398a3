//! What is wrong with the sentinels themselves.

use picket_protocol::control::{SentinelFault, SentinelStatus, Status};
use picket_protocol::topology::Address;

use super::{Finding, by_host, is_local};
use crate::output::{listed, units};

pub fn of(status: &Status) -> Vec<Finding> {
    let sentinels = &status.topology.sentinels;
    let mut found = Vec::new();
    if status.leader.is_none() {
        let cause = "the sentinels have no leader, so nothing can fail over".into();
        found.push(Finding::problem("no-leader", cause, "bring a majority of them back"));
    }
    found
        .extend(sentinels.iter().filter_map(|sentinel| of_one(&sentinel.address, status.sentinels.get(&sentinel.id)?)));
    let voters: Vec<_> = sentinels.iter().filter(|it| it.voter).map(|it| &it.address).collect();
    if voters.len() < 3 {
        let cause = format!("with {}, the loss of one stops all failovers", units::counted(voters.len(), "sentinel"));
        found.push(Finding::warning("few-sentinels", cause, "make it three with `cluster-cli sentinel add`"));
    } else if let Some(together) = by_host(&voters).find(|it| it.len() * 2 >= voters.len() && !is_local(status)) {
        let cause = format!("the sentinels {} share a host, and its loss stops all failovers", listed(together));
        found.push(Finding::problem("shared-host", cause, "move one with `cluster-cli sentinel replace`"));
    }
    found
}

fn of_one(address: &Address, health: &SentinelStatus) -> Option<Finding> {
    if let Some(fault) = health.fault {
        let (kind, remedy) = match fault {
            SentinelFault::Blank => {
                ("sentinel-blank", "it rejoins once a majority of the sentinels is up; if it does not, read its log")
            }
            SentinelFault::Reverted => ("sentinel-behind", "it catches up once the sentinels have a leader"),
            SentinelFault::CannotWrite => ("sentinel-disk", "see whether the disk of its --dir is full or has hung"),
            SentinelFault::Stalled => ("sentinel-behind", "check the sentinels' disks and the network between them"),
        };
        return Some(Finding::problem(kind, format!("the sentinel {address} {fault}"), remedy));
    }
    if health.down {
        let cause = format!("the sentinel {address} is down");
        return Some(Finding::problem("sentinel-down", cause, "start it, or use `cluster-cli sentinel replace`"));
    }
    health.is_too_far().then(|| {
        let cause = format!("the round trip to the sentinel {address} takes {} ms", health.round_trip_ms);
        Finding::warning(
            "sentinel-far",
            cause,
            "keep the sentinels within 300 ms of each other; at a second they cannot fail over",
        )
    })
}
