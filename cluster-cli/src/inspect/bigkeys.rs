//! `bigkeys`: where the memory goes, by key, by slot and by type.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use futures_util::future::try_join_all;
use picket_protocol::slot::{Slot, slot_of};
use picket_protocol::topology::{Address, Shard};
use serde::Serialize;

use super::survey::{Large, Size, Survey};
use crate::access::Access;
use crate::admin::Admin;
use crate::lookup;
use crate::output::{Format, Table, escaped, printable, units};

const SLOTS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct BigKeys {
    /// How many keys to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    count: u16,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    keys: Vec<BigKey>,
    slots: Vec<BigSlot>,
    types: BTreeMap<String, Size>,
}

#[derive(Serialize)]
struct BigKey {
    key: String,
    db: u32,
    #[serde(rename = "type")]
    kind: String,
    bytes: u64,
    /// A string's bytes, or a collection's elements.
    length: Option<u64>,
    shard: String,
    slot: Option<Slot>,
}

#[derive(Serialize)]
struct BigSlot {
    slot: Slot,
    shard: String,
    #[serde(flatten)]
    size: Size,
}

impl BigKeys {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        let count = usize::from(self.count);
        let shards = status.topology.shards.values();
        let parts =
            shards.map(|shard| Report::of(&admin.access, shard, lookup::address(&status, shard.primary), count));
        let mut report = Report::default();
        for part in try_join_all(parts).await? {
            report.keys.extend(part.keys);
            report.slots.extend(part.slots);
            for (kind, size) in part.types {
                report.types.entry(kind).or_default().add(size);
            }
        }
        report.keys.sort_by_key(|key| Reverse(key.bytes));
        report.keys.truncate(count);
        report.slots.sort_by_key(|slot| Reverse(slot.size.bytes));
        report.slots.truncate(SLOTS_SHOWN);
        self.format.print(&report)
    }
}

impl Report {
    async fn of(access: &Access, shard: &Shard, primary: &Address, count: usize) -> Result<Self> {
        let Survey { slots, types, largest } = Survey::take(access, primary, count).await?;
        let mut connection = access.connect(primary).await?;
        let mut keys = Vec::new();
        let is_sharded = shard.name.is_none();
        for Large { db, key, kind, bytes } in largest {
            connection.select(db.into(), is_sharded).await?;
            connection.client.queue(&[length_command(&kind).as_bytes(), &key]);
            // The key may have changed or moved since.
            let length = connection.reply().await?.as_integer().and_then(|length| length.try_into().ok());
            let slot = is_sharded.then(|| slot_of(db as usize, &key));
            keys.push(BigKey { key: escaped(&key), db, kind, bytes, length, shard: lookup::label(shard), slot });
        }
        let slots = slots.into_iter().filter(|_| is_sharded);
        Ok(Self {
            keys,
            slots: slots.map(|(slot, size)| BigSlot { slot, shard: lookup::label(shard), size }).collect(),
            types,
        })
    }
}

fn length_command(kind: &str) -> &'static str {
    match kind {
        "string" => "STRLEN",
        "list" => "LLEN",
        "set" => "SCARD",
        "zset" => "ZCARD",
        "hash" => "HLEN",
        "stream" => "XLEN",
        _ => "BF.CARD",
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.keys.is_empty() {
            return f.write_str("There are no keys.");
        }
        let mut keys = Table::new(&[">MEMORY", "TYPE", ">LENGTH", "SHARD", ">SLOT", "DB", "KEY"]);
        for BigKey { key, db, kind, bytes, length, shard, slot } in &self.keys {
            let length = length.map(units::count).unwrap_or_default();
            let slot = slot.map(|it| it.to_string()).unwrap_or_default();
            keys.add(&[
                &units::bytes(*bytes),
                &printable(kind),
                &length,
                shard,
                &slot,
                &units::database(*db),
                &units::key(key),
            ]);
        }
        let mut types = Table::new(&[">MEMORY", "TYPE", ">KEYS"]);
        for (kind, size) in &self.types {
            types.add(&[&units::bytes(size.bytes), &printable(kind), &units::count(size.keys)]);
        }
        let mut slots = Table::new(&[">MEMORY", ">SLOT", "SHARD", ">KEYS"]);
        for BigSlot { slot, shard, size } in &self.slots {
            slots.add(&[&units::bytes(size.bytes), slot, shard, &units::count(size.keys)]);
        }
        write!(f, "{keys}\n\n{types}\n\n{slots}")
    }
}
