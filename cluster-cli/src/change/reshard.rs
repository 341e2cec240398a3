//! `reshard` and `rebalance`: moving slots between shards.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use clap::value_parser;
use futures_util::future::try_join_all;
use picket_protocol::control::{Request, Status};
use picket_protocol::slot::{CLUSTER_DATABASES, SLOT_COUNT, SlotSet, database_slot};
use picket_protocol::topology::{ShardId, Transfer};

use super::progress::JobOptions;
use crate::access::Access;
use crate::admin::Admin;
use crate::inspect::databases::Database;
use crate::inspect::job_view::slot_count;
use crate::inspect::survey::Survey;
use crate::lookup::{self, ShardName};
use crate::output::{Table, listed, units};
use crate::plan::balance::{self, Holdings, Weights};

#[derive(clap::Args)]
pub struct Reshard {
    /// The slots to move, such as 0-4095,8000
    #[arg(long, value_name = "RANGES", required_unless_present_any = ["count", "database"])]
    #[arg(conflicts_with_all = ["count", "from"])]
    slots: Option<SlotSet>,
    /// Move the slot that this whole database lives in instead
    #[arg(long, value_name = "N", conflicts_with_all = ["slots", "count", "from"])]
    #[arg(value_parser = value_parser!(u8).range(1..CLUSTER_DATABASES as i64))]
    database: Option<u8>,
    /// Move this many slots instead
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=SLOT_COUNT as i64))]
    count: Option<u16>,
    /// The shards to take that many from [default: all the others]
    #[arg(long, value_name = "SHARD,...", value_delimiter = ',')]
    from: Vec<ShardName>,
    /// The shard that takes them: its number, or a member's address
    #[arg(long, value_name = "SHARD")]
    to: ShardName,
    #[command(flatten)]
    job: JobOptions,
}

impl Reshard {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.leaders_status().await?;
        let mut sources = holdings(&status)?;
        let to = find_all(&admin.access, &status, &[self.to]).await?[0];
        let named = find_all(&admin.access, &status, &self.from).await?;
        ensure!(!named.contains(&to), "shard {to} cannot take slots from itself; leave it out of --from");
        sources.retain(|shard, _| *shard != to && (named.is_empty() || named.contains(shard)));

        let wanted = self.database.map(|database| SlotSet::from_iter([database_slot(database.into())])).or(self.slots);
        let transfers = if let Some(wanted) = &wanted {
            ensure!(!wanted.is_empty(), "--slots names no slot; write ranges such as 0-4095");
            check_obtainable(&status, wanted, to)?;
            let transfer = |(from, slots): (_, SlotSet)| Transfer { slots: slots.intersection(wanted), from, to };
            sources.into_iter().map(transfer).filter(|transfer| !transfer.slots.is_empty()).collect()
        } else {
            let count = usize::from(self.count.expect("it is required without --slots and --database"));
            let held: usize = sources.values().map(SlotSet::len).sum();
            ensure!(count <= held, "those shards have only {}; lower --count", units::counted(held, "slot"));
            balance::take(&sources, count, to)
        };
        if transfers.is_empty() {
            let what = if self.database.is_some() { "that database" } else { "those slots" };
            say!("There is nothing to move: shard {to} has {what} already.");
            return Ok(());
        }
        check_room(&admin.access, &status, &transfers).await?;
        let plan = describe(&status, &transfers, &Database::in_use(&admin.access, &status).await);
        self.job.run(admin, Request::Reshard { transfers }, plan).await
    }
}

/// The slots that need no transfer never come before the sentinels, so they are checked here.
fn check_obtainable(status: &Status, wanted: &SlotSet, to: ShardId) -> Result<()> {
    let unowned = wanted.difference(&status.topology.assigned_slots());
    ensure!(unowned.is_empty(), "no shard has the slots {unowned}; see `cluster-cli check`");
    for job in status.jobs.iter().filter(|job| job.is_running()) {
        for transfer in job.pending.iter().filter(|transfer| transfer.from == to) {
            let leaving = transfer.slots.intersection(wanted);
            ensure!(leaving.is_empty(), "job {} is moving slots {leaving} away; let it end, or cancel it", job.id);
        }
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Rebalance {
    /// What to even out
    #[arg(long, value_enum, default_value = "slots")]
    by: Measure,
    /// Take every slot away from these shards, so that they can be removed
    #[arg(long, value_name = "SHARD,...", value_delimiter = ',')]
    drain: Vec<ShardName>,
    /// Leave alone a difference of up to this share of the mean [default: 0 by slots, else 2]
    #[arg(long, value_name = "PERCENT", value_parser = value_parser!(u8).range(..=100))]
    threshold: Option<u8>,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Measure {
    Slots,
    Keys,
    Memory,
}

impl Rebalance {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.leaders_status().await?;
        let before = holdings(&status)?;
        let leaving = find_all(&admin.access, &status, &self.drain).await?;
        ensure!(before.keys().any(|shard| !leaving.contains(shard)), "some shard has to keep the slots; drain fewer");
        if let Some(job) = status.jobs.iter().find(|job| job.is_running() && !job.pending.is_empty()) {
            bail!("job {} is moving slots; let it end, or cancel it", job.id);
        }
        let (measure, weights) = match self.by.weigh(&admin.access, &status, before.keys().copied()).await? {
            weights if weights.total(&SlotSet::all()) == 0 => (Measure::Slots, Weights::all(1)),
            weights => (self.by, weights),
        };
        let threshold = self.threshold.unwrap_or(if measure == Measure::Slots { 0 } else { 2 });
        let mut transfers = balance::rebalance(&before, &weights, &leaving, f64::from(threshold) / 100.0);
        if transfers.is_empty() {
            say!("There is nothing to move: the shards are as even as they can be.");
            return Ok(());
        }
        let databases = Database::in_use(&admin.access, &status).await;
        if measure == Measure::Slots {
            transfers = spread(&before, &transfers, &databases);
        }
        check_room(&admin.access, &status, &transfers).await?;

        let mut effect = Table::new(&["SHARD", ">NOW", ">AFTER"]);
        for (shard, slots) in balance::after(&before, &transfers) {
            effect.add(&[&shard, &measure.show(weights.total(&before[&shard])), &measure.show(weights.total(&slots))]);
        }
        let plan = format!("{}\n\n{effect}", describe(&status, &transfers, &databases));
        self.job.run(admin, Request::Reshard { transfers }, plan).await
    }
}

impl Measure {
    async fn weigh(
        self,
        access: &Access,
        status: &Status,
        shards: impl IntoIterator<Item = ShardId>,
    ) -> Result<Weights> {
        if self == Self::Slots {
            return Ok(Weights::all(1));
        }
        let primaries = shards.into_iter().map(|id| lookup::address(status, status.topology.shards[&id].primary));
        let mut weights = Weights::all(0);
        for survey in try_join_all(primaries.map(|primary| Survey::take(access, primary, 0))).await? {
            for (slot, size) in survey.slots {
                weights.0[usize::from(slot)] += if self == Self::Keys { size.keys } else { size.bytes };
            }
        }
        Ok(weights)
    }

    fn show(self, weight: u64) -> String {
        match self {
            Self::Slots => units::counted(weight, "slot"),
            Self::Keys => units::counted(weight, "key"),
            Self::Memory => units::bytes(weight),
        }
    }
}

/// Weighs the slots that go to shards with a memory limit. The sentinels can only take all slots to be alike.
pub async fn check_room(access: &Access, status: &Status, transfers: &[Transfer]) -> Result<()> {
    let primary = |shard| status.topology.shards[&shard].primary;
    let limited = |shard| lookup::vitals(status, primary(shard)).filter(|vitals| vitals.max_memory > 0);
    let at_risk = || transfers.iter().filter(|transfer| limited(transfer.to).is_some());
    let weights = Measure::Memory.weigh(access, status, at_risk().map(|it| it.from).collect::<BTreeSet<_>>()).await?;
    for (to, vitals) in transfers.iter().filter_map(|transfer| Some((transfer.to, limited(transfer.to)?))) {
        let needed: u64 = at_risk().filter(|it| it.to == to).map(|it| weights.total(&it.slots)).sum();
        let free = vitals.max_memory.saturating_sub(vitals.used_memory);
        ensure!(
            needed <= free,
            "{} has {} of memory free and the slots need {}; raise its maxmemory or move fewer",
            lookup::address(status, primary(to)),
            units::bytes(free),
            units::bytes(needed)
        );
    }
    Ok(())
}

pub fn holdings(status: &Status) -> Result<Holdings> {
    Ok(lookup::cluster_shards(status)?.into_iter().map(|shard| (shard.id, shard.slots.clone())).collect())
}

async fn find_all(access: &Access, status: &Status, names: &[ShardName]) -> Result<Vec<ShardId>> {
    let mut ids = Vec::new();
    for name in names {
        let shard = name.find(access, status).await?;
        ensure!(shard.name.is_none(), "{shard} is not part of the cluster, and has no slots");
        ids.push(shard.id);
    }
    Ok(ids)
}

/// Keeps apart the databases that are known to hold keys.
pub fn spread(holdings: &Holdings, transfers: &[Transfer], databases: &[Database]) -> Vec<Transfer> {
    let slots = databases.iter().filter(|database| database.keys.is_some()).map(|database| database.slot).collect();
    balance::spread(holdings, transfers, &slots)
}

pub fn describe(status: &Status, transfers: &[Transfer], databases: &[Database]) -> String {
    let named = |id| format!("shard {id} ({})", lookup::address(status, status.topology.shards[&id].primary));
    let mut table = Table::new(&["FROM", "TO", ">COUNT", "SLOTS"]);
    for Transfer { slots, from, to } in transfers {
        table.add(&[&named(*from), &named(*to), &slots.len(), &units::slots(slots)]);
    }
    let slots = format!("Move {}:\n{table}", units::counted(slot_count(transfers), "slot"));
    [vec![slots], describe_databases(transfers, databases)].concat().join("\n")
}

/// A line for each database that moves, which names those that it will share a shard with.
fn describe_databases(transfers: &[Transfer], databases: &[Database]) -> Vec<String> {
    let target = |database: &Database| transfers.iter().find(|it| it.slots.contains(database.slot)).map(|it| it.to);
    let mut lines = Vec::new();
    let mut unknown = Vec::new();
    for database @ Database { number, shard, keys, .. } in databases {
        let Some(to) = target(database) else { continue };
        let Some(keys) = *keys else {
            unknown.push(number);
            continue;
        };
        let joined = databases.iter().filter(|other| other.number != *number && other.keys.is_some());
        let joined: Vec<_> =
            joined.filter(|other| target(other).unwrap_or(other.shard) == to).map(|it| it.number).collect();
        let company = match joined.as_slice() {
            [] => String::new(),
            [other] => format!(", which it will share with database {other}"),
            others => format!(", which it will share with databases {}", listed(others)),
        };
        let keys = units::counted(keys, "key");
        lines.push(format!("Database {number} ({keys}) moves from shard {shard} to shard {to}{company}."));
    }
    if !unknown.is_empty() {
        let cause = "their primary is down, or needs a login";
        lines.push(format!("These databases move too, and may hold keys ({cause}): {}.", listed(unknown)));
    }
    lines
}
