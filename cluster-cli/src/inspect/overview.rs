//! `status`: the whole cluster at a glance.

mod slot_map;

use std::fmt;

use console::{StyledObject, style};
use picket_protocol::control::{Refused, Status};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Address, Epoch, Node, NodeId, Sentinel, Shard, ShardId};
use serde::Serialize;

use super::databases::Database;
use super::findings::{self, Finding, Severity};
use super::gateway_view::GatewayView;
use super::job_view::JobView;
use crate::access::Access;
use crate::lookup;
use crate::output::{Table, listed, printable, units};

#[derive(Serialize)]
pub struct Overview {
    pub shards: Vec<ShardView>,
    pub spares: Vec<NodeView>,
    pub sentinels: Vec<SentinelView>,
    pub gateways: Vec<GatewayView>,
    pub databases: Vec<Database>,
    /// Those that are running.
    pub jobs: Vec<JobView>,
    pub problems: Vec<Finding>,
}

#[derive(Serialize)]
pub struct ShardView {
    pub id: ShardId,
    pub name: Option<String>,
    #[serde(skip)]
    pub label: String,
    pub epoch: Epoch,
    pub slots: SlotSet,
    pub slot_count: usize,
    pub serving: bool,
    /// Why it has no working primary.
    pub waiting: Option<String>,
    /// The primary first.
    pub members: Vec<NodeView>,
}

/// The figures are None for a node that cannot be reached.
#[derive(Serialize)]
pub struct NodeView {
    pub id: NodeId,
    pub address: Address,
    pub zone: Option<String>,
    pub role: &'static str,
    pub state: State,
    pub keys: Option<u64>,
    pub used_memory: Option<u64>,
    pub max_memory: Option<u64>,
    pub lag_ms: Option<u64>,
    pub lag_bytes: Option<u64>,
    pub clock_skew_ms: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Serving,
    InSync,
    /// A replica of priority 0, which is never in the in-sync set.
    Following,
    Idle,
    Syncing,
    /// A primary that refuses writes.
    ReadOnly,
    /// A member that has not begun to serve, or has stopped.
    Waiting,
    /// The sentinel that answered cannot reach it.
    Suspected,
    Down,
}

#[derive(Serialize)]
pub struct SentinelView {
    pub address: Address,
    pub role: &'static str,
    pub up: bool,
}

impl Overview {
    pub async fn with_databases(access: &Access, status: &Status) -> Self {
        Self { databases: Database::in_use(access, status).await, ..Self::of(status) }
    }

    /// What the sentinels know, which leaves out the databases.
    pub fn of(status: &Status) -> Self {
        let topology = &status.topology;
        let spares = topology.nodes.values().filter(|node| node.shard.is_none() && !node.retired);
        let mut overview = Self {
            shards: topology.shards.values().map(|shard| ShardView::of(status, shard)).collect(),
            spares: spares.map(|node| NodeView::of(status, node)).collect(),
            sentinels: topology.sentinels.iter().map(|sentinel| SentinelView::of(status, sentinel)).collect(),
            gateways: status.gateways.iter().map(GatewayView::of).collect(),
            databases: Vec::new(),
            jobs: status.jobs.iter().filter(|job| job.is_running()).map(|job| JobView::of(status, job)).collect(),
            problems: findings::of(status).into_iter().filter(|found| found.severity == Severity::Problem).collect(),
        };
        overview.spares.sort_by(|a, b| a.address.cmp(&b.address));
        overview.sentinels.sort_by(|a, b| a.address.cmp(&b.address));
        overview
    }

    fn table(&self) -> Table {
        let mut table = Table::new(&["SHARD", "SLOTS", "NODE", "ZONE", "ROLE", "STATE", ">KEYS", ">MEMORY", ">LAG"]);
        let mut add = |shard: &dyn fmt::Display, slots: &str, node: &NodeView| {
            let figure = |value: Option<u64>, unit: fn(u64) -> String| value.map(unit).unwrap_or_default();
            let keys = figure(node.keys, units::count);
            let memory = figure(node.used_memory, units::bytes);
            let zone = printable(node.zone.as_deref().unwrap_or(""));
            let lag = figure(node.lag_ms, units::millis);
            table.add(&[shard, &slots, &node.address, &zone, &node.role, &node.state.styled(), &keys, &memory, &lag]);
        };
        for (at, shard) in self.shards.iter().enumerate() {
            let slots = if shard.name.is_none() { units::slots(&shard.slots) } else { String::new() };
            add(&slot_map::colour(at).apply_to(&shard.label), &slots, &shard.members[0]);
            for replica in &shard.members[1..] {
                add(&"", "", replica);
            }
        }
        for spare in &self.spares {
            add(&"", "", spare);
        }
        table
    }

    fn write_databases(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Database { number, shard, keys, .. } in &self.databases {
            if let Some(keys) = *keys {
                writeln!(f, "{:<10} shard {shard}, {}", format!("DB {number}:"), units::counted(keys, "key"))?;
            }
        }
        // A shard that does not serve is among the problems already.
        let is_unknown = |shard: &&ShardView| {
            shard.serving && self.databases.iter().any(|database| database.shard == shard.id && database.keys.is_none())
        };
        let unknown = listed(self.shards.iter().filter(is_unknown).map(|shard| shard.id));
        if !unknown.is_empty() {
            writeln!(f, "Databases: not known for shard {unknown}; that takes a login at the primary")?;
        }
        Ok(())
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.shards.is_empty() && self.spares.is_empty() {
            writeln!(f, "No node has registered.\n")?;
        } else {
            writeln!(f, "{}\n", self.table())?;
        }
        if self.shards.iter().any(|shard| shard.slot_count > 0) {
            writeln!(f, "Slots:     {}", slot_map::draw(&self.shards))?;
        }
        self.write_databases(f)?;
        writeln!(f, "Sentinels: {}", listed(&self.sentinels))?;
        for gateway in &self.gateways {
            writeln!(f, "Gateway:   {gateway}")?;
        }
        for job in &self.jobs {
            writeln!(f, "{:<10} {}, {}% done", format!("Job {}:", job.id), job.title, job.percent)?;
        }
        self.problems.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

impl ShardView {
    fn of(status: &Status, shard: &Shard) -> Self {
        Self {
            id: shard.id,
            name: shard.name.clone(),
            label: lookup::label(shard),
            epoch: shard.epoch,
            slots: shard.slots.clone(),
            slot_count: shard.slots.len(),
            serving: status.takes_writes(shard.id),
            waiting: status.waiting.get(&shard.id).map(ToString::to_string),
            members: lookup::members(status, shard).into_iter().map(|node| NodeView::of(status, node)).collect(),
        }
    }
}

impl NodeView {
    fn of(status: &Status, node: &Node) -> Self {
        let id = node.profile.id;
        let shard = status.topology.shard_of(id);
        let vitals = lookup::vitals(status, id);
        let (role, state) = match shard {
            None => ("spare", State::Idle),
            Some(shard) if shard.primary == id && status.takes_writes(shard.id) => ("primary", State::Serving),
            Some(shard) if shard.primary == id && status.is_serving(shard.id) => ("primary", State::ReadOnly),
            Some(shard) if shard.primary == id => ("primary", State::Waiting),
            Some(_) if status.refused(id) == Refused::All => ("replica", State::Waiting),
            Some(_) if status.topology.is_in_sync(id) => ("replica", State::InSync),
            Some(_) if lookup::is_caught_up(status, node) => ("replica", State::Following),
            Some(_) => ("replica", State::Syncing),
        };
        let upstream = shard.and_then(|shard| lookup::vitals(status, shard.primary));
        let lag = upstream.and_then(|upstream| upstream.replicas.iter().find(|lag| lag.node == id));
        Self {
            id,
            address: node.profile.address.clone(),
            zone: node.profile.zone.clone(),
            role,
            state: match status.is_reachable(id) {
                _ if node.down => State::Down,
                true => state,
                false => State::Suspected,
            },
            keys: vitals.map(|vitals| vitals.keys),
            used_memory: vitals.map(|vitals| vitals.used_memory),
            max_memory: vitals.map(|vitals| vitals.max_memory),
            lag_ms: lag.map(|lag| lag.ms),
            lag_bytes: lag.map(|lag| lag.bytes),
            clock_skew_ms: status.nodes.get(&id).map_or(0, |node| node.clock_skew_ms),
        }
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Serving => "serving",
            Self::InSync => "in sync",
            Self::Following => "following",
            Self::Idle => "idle",
            Self::Syncing => "syncing",
            Self::ReadOnly => "read-only",
            Self::Waiting => "waiting",
            Self::Suspected => "suspected",
            Self::Down => "down",
        }
    }

    fn styled(self) -> StyledObject<&'static str> {
        match self {
            Self::Serving | Self::InSync | Self::Following => style(self.name()).green(),
            Self::Idle => style(self.name()),
            Self::Syncing | Self::Waiting | Self::Suspected => style(self.name()).yellow(),
            Self::ReadOnly | Self::Down => style(self.name()).red().bold(),
        }
    }
}

impl SentinelView {
    fn of(status: &Status, sentinel: &Sentinel) -> Self {
        let role = match sentinel.voter {
            true if status.leader == Some(sentinel.id) => "leader",
            true => "follower",
            false => "learner",
        };
        let up = status.sentinels.get(&sentinel.id).is_some_and(|health| !health.down);
        Self { address: sentinel.address.clone(), role, up }
    }
}

impl fmt::Display for SentinelView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { address, up: false, .. } => write!(f, "{address} ({})", State::Down.styled()),
            Self { address, role: "follower", .. } => write!(f, "{address}"),
            Self { address, role, .. } => write!(f, "{address} ({role})"),
        }
    }
}
