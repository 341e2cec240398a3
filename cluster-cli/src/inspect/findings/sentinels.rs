//! What is wrong with the sentinels themselves.

use picket_protocol::control::Status;

use super::{Finding, by_host, is_local};
use crate::output::{listed, units};

pub fn of(status: &Status) -> Vec<Finding> {
    let (sentinels, mut found) = (&status.topology.sentinels, Vec::new());
    if status.leader.is_none() {
        let cause = "the sentinels have no leader, so nothing can fail over".into();
        found.push(Finding::problem("no-leader", cause, "bring a majority of them back"));
    }
    for sentinel in sentinels.iter().filter(|it| status.sentinels.get(&it.id).is_some_and(|health| health.down)) {
        let cause = format!("the sentinel {} is down", sentinel.address);
        found.push(Finding::problem("sentinel-down", cause, "start it, or use `cluster-cli sentinel replace`"));
    }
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
