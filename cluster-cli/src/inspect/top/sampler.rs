//! Turns the nodes' counters into rates, shard by shard.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use picket_protocol::topology::{Address, Decision, NodeId, ShardId};
use serde::Serialize;
use tokio::time::timeout;

use crate::access::{Access, Connection};
use crate::admin::Admin;
use crate::inspect::gateway_view::GatewayView;
use crate::inspect::overview::{NodeView, Overview, ShardView, State};
use crate::output::{Table, units};

const PROBE_TIMEOUT: Duration = Duration::from_millis(800);
const EVENTS_KEPT: usize = 50;
const HISTORY_KEPT: usize = 400;

/// What a probe itself adds to a node's count of commands.
const PROBE_COMMANDS: u64 = 2;

pub const HEADINGS: [&str; 9] =
    ["SHARD", "PRIMARY", "STATE", ">OPS/S", ">LATENCY", ">HITS", ">KEYS", ">MEMORY", ">LAG"];

#[derive(Serialize)]
pub struct Picture {
    pub shards: Vec<Activity>,
    pub gateways: Vec<GatewayView>,
    #[serde(skip)]
    pub overview: Overview,
    #[serde(skip)]
    pub events: Vec<Decision>,
    /// Why figures are missing or old.
    #[serde(skip)]
    pub trouble: Option<String>,
}

/// One shard, over the last interval.
#[derive(Serialize)]
pub struct Activity {
    pub shard: String,
    primary: Address,
    pub state: &'static str,
    /// The primary's. A replica's count would be mostly the same writes again.
    pub commands_per_second: Option<u64>,
    /// The round trip of a command that queues with the clients' own.
    latency_us: Option<u64>,
    /// From 0 to 1, over all members.
    hit_rate: Option<f64>,
    pub clients: u64,
    pub keys: Option<u64>,
    pub used_memory: Option<u64>,
    /// Of the replica that is furthest behind.
    lag_ms: Option<u64>,
    /// Commands a second, the latest first.
    #[serde(skip)]
    pub history: VecDeque<u64>,
}

#[derive(Default)]
pub struct Sampler {
    probes: BTreeMap<NodeId, Probe>,
    histories: BTreeMap<ShardId, VecDeque<u64>>,
}

struct Probe {
    connection: Connection,
    latest: Counters,
    previous: Option<Counters>,
}

struct Counters {
    at: Instant,
    round_trip: Duration,
    commands: u64,
    hits: u64,
    misses: u64,
    clients: u64,
}

impl Sampler {
    pub async fn sample(&mut self, admin: &mut Admin) -> Result<Picture> {
        let overview = Overview::of(&admin.status().await?);
        let events = admin.events(0, EVENTS_KEPT).await?;
        let mut old = std::mem::take(&mut self.probes);
        let mut trouble = None;
        let nodes = overview.shards.iter().flat_map(|shard| &shard.members).filter(|node| node.keys.is_some());
        let probes = nodes.map(|node| {
            let probe = timeout(PROBE_TIMEOUT, Probe::renew(&admin.access, &node.address, old.remove(&node.id)));
            async move { (node, probe.await) }
        });
        for (node, probe) in join_all(probes).await {
            match probe {
                Ok(Ok(probe)) => _ = self.probes.insert(node.id, probe),
                Ok(Err(error)) => trouble = Some(format!("{error:#}")),
                Err(_) => trouble = Some(format!("{} is slow to answer", node.address)),
            }
        }
        Ok(Picture {
            shards: overview.shards.iter().map(|shard| self.activity(shard)).collect(),
            gateways: overview.gateways.clone(),
            overview,
            events,
            trouble,
        })
    }

    fn activity(&mut self, shard: &ShardView) -> Activity {
        let primary = &shard.members[0];
        let replicas = &shard.members[1..];
        let probes = || shard.members.iter().filter_map(|node| self.probes.get(&node.id));
        let sum = |counter: fn(&Counters) -> u64| probes().filter_map(|it| it.rise(counter)).sum::<u64>();
        let hits = sum(|counters| counters.hits);
        let misses = sum(|counters| counters.misses);
        let commands_per_second = self.probes.get(&primary.id).and_then(Probe::commands_per_second);
        let history = self.histories.entry(shard.id).or_default();
        history.truncate(HISTORY_KEPT);
        history.push_front(commands_per_second.unwrap_or(0));
        let is_behind = |replica: &NodeView| !matches!(replica.state, State::InSync | State::Following);
        Activity {
            shard: shard.label.clone(),
            primary: primary.address.clone(),
            state: if shard.serving && replicas.iter().any(is_behind) { "degraded" } else { primary.state.name() },
            commands_per_second,
            latency_us: self.probes.get(&primary.id).map(|probe| probe.latest.round_trip.as_micros() as u64),
            hit_rate: (hits + misses > 0).then(|| hits as f64 / (hits + misses) as f64),
            clients: probes().map(|probe| probe.latest.clients.saturating_sub(1)).sum(),
            keys: primary.keys,
            used_memory: primary.used_memory,
            lag_ms: replicas.iter().filter_map(|replica| replica.lag_ms).max(),
            history: history.clone(),
        }
    }
}

impl Probe {
    async fn renew(access: &Access, address: &Address, old: Option<Self>) -> Result<Self> {
        let (mut connection, previous) = match old {
            Some(old) => (old.connection, Some(old.latest)),
            None => (access.connect(address).await?, None),
        };
        let at = Instant::now();
        connection.call(&["PING"]).await?;
        let round_trip = at.elapsed();
        let info = connection.info(&["stats", "clients"]).await?;
        let latest = Counters {
            at,
            round_trip,
            commands: info.number("total_commands_processed"),
            hits: info.number("keyspace_hits"),
            misses: info.number("keyspace_misses"),
            clients: info.number("connected_clients"),
        };
        Ok(Self { connection, latest, previous })
    }

    /// None at first, and after the counter was reset.
    fn rise(&self, counter: fn(&Counters) -> u64) -> Option<u64> {
        counter(&self.latest).checked_sub(counter(self.previous.as_ref()?))
    }

    fn commands_per_second(&self) -> Option<u64> {
        let commands = self.rise(|counters| counters.commands)?.saturating_sub(PROBE_COMMANDS);
        Some((commands as f64 / (self.latest.at - self.previous.as_ref()?.at).as_secs_f64()).round() as u64)
    }
}

impl Activity {
    /// One for each of the [`HEADINGS`].
    pub fn cells(&self) -> [String; HEADINGS.len()] {
        let figure = |value: Option<u64>, unit: fn(u64) -> String| value.map_or("-".to_owned(), unit);
        [
            self.shard.clone(),
            self.primary.to_string(),
            self.state.to_owned(),
            figure(self.commands_per_second, units::brief),
            figure(self.latency_us, |us| format!("{:.*} ms", if us < 10_000 { 2 } else { 0 }, us as f64 / 1000.0)),
            self.hit_rate.map_or("-".to_owned(), |rate| format!("{:.0}%", rate * 100.0)),
            figure(self.keys, units::brief),
            figure(self.used_memory, units::bytes),
            figure(self.lag_ms, units::millis),
        ]
    }
}

impl fmt::Display for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&HEADINGS);
        for shard in &self.shards {
            table.add(&shard.cells().each_ref().map(|cell| cell as &dyn fmt::Display));
        }
        writeln!(f, "{table}")?;
        self.gateways.iter().try_for_each(|gateway| writeln!(f, "Gateway: {gateway}"))?;
        writeln!(f, "{}", crate::output::printable(self.trouble.as_deref().unwrap_or("")))
    }
}
