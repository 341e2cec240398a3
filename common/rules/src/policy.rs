//! The shared settings that the sentinels themselves act on.

use std::time::Duration;

use picket_protocol::topology::{Shard, Topology};

const DOWN_AFTER: &str = "down-after-milliseconds";
const BUSY_AFTER: &str = "busy-after-milliseconds";
const ACCEPT_LOSS: &str = "failover-accept-loss";

/// Anything shorter would take one late ping for a death.
const SHORTEST_LIMIT_MS: u32 = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// A node that is silent for this long is down.
    pub down_after: Duration,
    /// So is one that answers pings, but whose engine has been stuck for this long.
    pub busy_after: Duration,
    /// Promote the best copy there is, rather than wait for one that is up to date.
    pub accept_loss: bool,
}

impl Policy {
    pub fn of(topology: &Topology, shard: Option<&Shard>) -> Self {
        let limit = |name, default| topology.setting(shard, name).and_then(parse_limit).unwrap_or(default);
        Self {
            down_after: limit(DOWN_AFTER, Duration::from_secs(1)),
            busy_after: limit(BUSY_AFTER, Duration::from_secs(30)),
            accept_loss: topology.setting(shard, ACCEPT_LOSS).and_then(parse_switch).unwrap_or(false),
        }
    }

    /// Whether a setting is for the sentinels, and not for the nodes.
    pub fn owns(name: &str) -> bool {
        [DOWN_AFTER, BUSY_AFTER, ACCEPT_LOSS].contains(&name)
    }

    /// Why the value does not suit the setting, if it does not.
    pub fn check(name: &str, value: &str) -> Result<(), String> {
        match name {
            DOWN_AFTER | BUSY_AFTER if parse_limit(value).is_none() => {
                Err(format!("{name} takes a number of milliseconds, at least {SHORTEST_LIMIT_MS}"))
            }
            ACCEPT_LOSS if parse_switch(value).is_none() => Err(format!("{name} takes yes or no")),
            _ => Ok(()),
        }
    }
}

fn parse_limit(text: &str) -> Option<Duration> {
    text.parse::<u32>().ok().filter(|&ms| ms >= SHORTEST_LIMIT_MS).map(|ms| Duration::from_millis(ms.into()))
}

fn parse_switch(text: &str) -> Option<bool> {
    ["no", "yes"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|index| index == 1)
}
