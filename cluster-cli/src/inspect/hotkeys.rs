//! `hotkeys`: the keys that were used most in the last seconds, from the samples that every node keeps.

use std::fmt;

use anyhow::Result;
use futures_util::future::try_join_all;
use picket_protocol::resp::Value;
use picket_protocol::topology::{Address, Shard};
use serde::Serialize;

use crate::access::Access;
use crate::admin::Admin;
use crate::lookup;
use crate::output::{Format, Table, escaped, units};

#[derive(clap::Args)]
pub struct HotKeys {
    /// How many keys to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    count: usize,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report(Vec<HotKey>);

#[derive(Serialize)]
struct HotKey {
    key: String,
    db: u32,
    commands_per_second: f64,
    /// Its part of the node's commands with keys, from 0 to 1.
    share: f64,
    shard: String,
    node: Address,
}

impl HotKeys {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        let nodes = lookup::all_members(&status).filter(|(_, node)| status.is_reachable(node.profile.id));
        let samples = try_join_all(nodes.map(|(shard, node)| ask(&admin.access, shard, &node.profile.address))).await?;
        let mut keys: Vec<_> = samples.into_iter().flatten().collect();
        keys.sort_by(|a, b| b.commands_per_second.total_cmp(&a.commands_per_second));
        keys.truncate(self.count);
        self.format.print(&Report(keys))
    }
}

async fn ask(access: &Access, shard: &Shard, node: &Address) -> Result<Vec<HotKey>> {
    let mut connection = access.connect(node).await?;
    let reply = connection.call(&["PICKET.HOTKEYS"]).await?;
    let Some([Value::Integer(span_ms), Value::Integer(total), Value::Array(keys)]) = reply.as_array() else {
        return Err(connection.garbled());
    };
    let hot_key = |[db, key, uses]: &[Value; 3]| {
        let uses = uses.as_integer()? as f64;
        Some(HotKey {
            key: escaped(key.as_bytes()?),
            db: db.as_integer()?.try_into().ok()?,
            commands_per_second: uses * 1000.0 / (*span_ms).max(1000) as f64,
            share: (uses / *total as f64).min(1.0),
            shard: lookup::label(shard),
            node: node.clone(),
        })
    };
    keys.as_chunks().0.iter().map(hot_key).collect::<Option<_>>().ok_or_else(|| connection.garbled())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&[">OPS/S", ">OF NODE", "SHARD", "NODE", "DB", "KEY"]);
        for HotKey { key, db, commands_per_second, share, shard, node } in &self.0 {
            let rate = units::count(commands_per_second.ceil() as u64);
            let share = format!("{:.1}%", share * 100.0);
            table.add(&[&rate, &share, shard, node, &units::database(*db), &units::key(key)]);
        }
        if self.0.is_empty() { f.write_str("No key stands out in the last seconds.") } else { table.fmt(f) }
    }
}
