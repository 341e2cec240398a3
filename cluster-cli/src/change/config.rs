//! `config`: settings that the sentinels keep for all nodes, present and future, or for one shard's.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail, ensure};
use picket_protocol::control::{Request, Status};
use picket_protocol::glob;
use picket_protocol::resp::Value;
use picket_protocol::topology::{Address, Settings, Shard};
use picket_rules::Policy;
use serde::Serialize;

use super::Consent;
use super::shared::{spread, up_nodes};
use crate::access::{Access, is_refusal};
use crate::admin::Admin;
use crate::lookup::{self, ShardName};
use crate::output::{Format, Table, listed, printable};

const SECRETS: [&str; 2] = ["requirepass", "masterauth"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what has been set. `call CONFIG GET` shows what each node uses
    Get {
        /// Only the names that match, such as 'maxmemory*'
        #[arg(default_value = "*")]
        pattern: String,
        #[command(flatten)]
        format: Format,
    },
    /// Set a node setting that CONFIG SET takes, or one of the sentinels' failover settings
    Set {
        #[arg(required = true, value_names = ["NAME", "VALUE"], num_args = 2.., allow_negative_numbers = true)]
        pairs: Vec<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Go back to the default
    Unset {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub struct Scope {
    /// Only for this shard: its number, its group's name, or a member
    #[arg(long)]
    shard: Option<ShardName>,
    #[command(flatten)]
    consent: Consent,
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        match self {
            Self::Get { pattern, format } => format.print(&Listing::of(&status, &pattern.to_lowercase())),
            Self::Set { pairs, scope } => {
                let (pairs, odd) = pairs.as_chunks::<2>();
                ensure!(odd.is_empty(), "'{}' has no value; quote a value that has spaces", odd[0]);
                let changes = pairs.iter().map(|[name, value]| (name.to_lowercase(), Some(value.clone())));
                scope.change(admin, &status, changes.collect()).await
            }
            Self::Unset { names, scope } => {
                scope.change(admin, &status, names.iter().map(|name| (name.to_lowercase(), None)).collect()).await
            }
        }
    }
}

impl Scope {
    async fn change(self, admin: &mut Admin, status: &Status, changes: Vec<(String, Option<String>)>) -> Result<()> {
        let shard = match &self.shard {
            Some(name) => Some(name.find(&admin.access, status).await?),
            None => None,
        };
        let scope = shard.map_or("all nodes".to_owned(), Shard::to_string);
        let current = shard.map_or(&status.topology.settings, |shard| &shard.settings);
        let (mut settings, mut plan) = (BTreeMap::new(), Vec::new());
        for (name, value) in changes {
            let needs_vetting = !Policy::owns(&name) && (value.is_some() || !current.contains_key(&name));
            let Verdict { name, overriders } = match needs_vetting {
                true => vet(&admin.access, status, shard, &name, value.as_deref()).await?,
                false => Verdict { name, overriders: Vec::new() },
            };
            plan.push(match &value {
                Some(value) => format!("Set {name} to '{}' for {scope}.", printable(shown(&name, value))),
                None => format!("Unset {name} for {scope}."),
            });
            if !overriders.is_empty() {
                plan.push(format!("These have a {name} of their own, which wins: {}.", listed(overriders)));
            }
            settings.insert(name, value);
        }
        let request = Request::Configure { shard: shard.map(|shard| shard.id), settings };
        spread(admin, self.consent, request, plan.join("\n")).await
    }
}

struct Verdict {
    /// The setting's first name, so that no alias is stored beside it.
    name: String,
    /// The nodes that were given the setting themselves.
    overriders: Vec<Address>,
}

/// Asks the nodes, since only they know their settings and would ignore a wrong one.
async fn vet(
    access: &Access,
    status: &Status,
    shard: Option<&Shard>,
    name: &str,
    value: Option<&str>,
) -> Result<Verdict> {
    let words: Vec<_> = ["PICKET.SHARABLE", name].into_iter().chain(value).collect();
    let mut verdict = None;
    for node in up_nodes(status).filter(|node| shard.is_none_or(|shard| node.shard == Some(shard.id))) {
        let mut connection = access.connect(&node.profile.address).await?;
        let reply = match connection.call(&words).await {
            Err(error) if is_refusal(&error) && error.root_cause().to_string().starts_with("ERR ") => {
                bail!("{}", &error.root_cause().to_string()["ERR ".len()..])
            }
            reply => reply?,
        };
        let Some([Value::Bulk(name), Value::Integer(is_own)]) = reply.as_array() else {
            return Err(connection.garbled());
        };
        let name = String::from_utf8_lossy(name).into_owned();
        let verdict = verdict.get_or_insert(Verdict { name, overriders: Vec::new() });
        verdict.overriders.extend((*is_own == 1).then_some(connection.address));
    }
    verdict.ok_or_else(|| anyhow::anyhow!("no node is up that could check {name}; start one first"))
}

fn shown<'a>(name: &str, value: &'a str) -> &'a str {
    if SECRETS.contains(&name) && !value.is_empty() { "(secret)" } else { value }
}

#[derive(Serialize)]
struct Listing(Vec<Row>);

#[derive(Serialize)]
struct Row {
    name: String,
    value: String,
    /// None for all nodes.
    shard: Option<String>,
}

impl Listing {
    fn of(status: &Status, pattern: &str) -> Self {
        let own = status.topology.shards.values().map(|shard| (Some(lookup::label(shard)), &shard.settings));
        let rows = |(shard, settings): (Option<String>, &Settings)| {
            let plain = settings.iter().filter(|(name, _)| !name.contains(':'));
            let wanted = plain.filter(|(name, _)| glob::matches(pattern.as_bytes(), name.as_bytes()));
            let row = |(name, value): (&String, &String)| Row {
                name: name.clone(),
                value: shown(name, value).into(),
                shard: shard.clone(),
            };
            wanted.map(row).collect::<Vec<_>>()
        };
        Self([(None, &status.topology.settings)].into_iter().chain(own).flat_map(rows).collect())
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["NAME", "VALUE", "SHARD"]);
        for Row { name, value, shard } in &self.0 {
            table.add(&[&printable(name), &printable(value), &shard.as_deref().unwrap_or("")]);
        }
        if self.0.is_empty() { f.write_str("No such setting is shared.") } else { table.fmt(f) }
    }
}
