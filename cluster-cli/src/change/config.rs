//! `config`: settings that the sentinels keep for all nodes, present and future, or for one shard's.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use picket_protocol::control::Status;
use picket_protocol::glob;
use picket_protocol::resp::Value;
use picket_protocol::topology::{Settings, Shard, Shared};
use picket_rules::Policy;
use picket_runtime::client::ErrorCode;
use serde::Serialize;

use super::Consent;
use super::shared::Audience;
use crate::access::{Access, Connection, is_refusal, refusal_code};
use crate::admin::Admin;
use crate::lookup::{self, ShardName};
use crate::output::{Format, Table, printable};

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
        let mut audience = Audience::gather(admin, shard.map(|shard| shard.id)).await?;
        if changes.iter().all(|(name, _)| Policy::owns(name)) {
            audience.excuse_absent_nodes();
        }
        let mut settings = BTreeMap::new();
        let mut plan = Vec::new();
        for (name, value) in changes {
            let needs_vetting = !Policy::owns(&name) && (value.is_some() || !current.contains_key(&name));
            let name =
                if needs_vetting { vet(&admin.access, &mut audience, &name, value.as_deref()).await? } else { name };
            match &value {
                Some(value) => {
                    plan.push(format!("Set {name} to '{}' for {scope}.", printable(shown(&name, value))));
                    if shard.is_none() {
                        note_shards_own(status, &mut audience, &name, value);
                    }
                }
                None => plan.push(format!("Unset {name} for {scope}.")),
            }
            settings.insert(name, value);
        }
        let password = settings.get("requirepass").cloned().flatten();
        // It would hide that user, with its limits and its passwords.
        ensure!(
            password.is_none() || !status.topology.settings.contains_key(&Shared::User.setting("default")),
            "nothing was changed, as the cluster has a default user; change its password with \
             `acl set default resetpass '>PASSWORD'`"
        );
        if !audience.submit(admin, self.consent, settings, plan.join("\n")).await? {
            return Ok(());
        }
        if let Some(password) = password {
            try_password(&admin.access, &mut audience, &password).await;
        }
        audience.conclude()
    }
}

/// Asks the nodes, since only they know their settings and would ignore a wrong one, and notes those that would keep
/// another value. Returns the setting's first name, so that no alias is stored beside it.
async fn vet(access: &Access, audience: &mut Audience, name: &str, value: Option<&str>) -> Result<String> {
    let mut first_name = None;
    for node in audience.up.clone() {
        let verdict = sharable(&mut access.connect(&node.profile.address).await?, name, value).await?;
        if verdict.is_overridden && value.is_some() {
            let name = &verdict.name;
            audience.note(&node, format!("its own {name} wins; change that with CONFIG SET, or start it without"));
        }
        first_name = Some(verdict.name);
    }
    first_name.with_context(|| format!("no node is up that could check {name}; start one first"))
}

struct Verdict {
    name: String,
    /// The node was given a value itself, and not this one.
    is_overridden: bool,
}

async fn sharable(connection: &mut Connection, name: &str, value: Option<&str>) -> Result<Verdict> {
    let words: Vec<_> = ["PICKET.SHARABLE", name].into_iter().chain(value).collect();
    let reply = match connection.call(&words).await {
        Err(error) if refusal_code(&error) == Some(ErrorCode::Generic) => {
            bail!("{}", error.root_cause().to_string().trim_start_matches("ERR "))
        }
        reply => reply?,
    };
    let Some([Value::Bulk(name), _, Value::Integer(is_overridden)]) = reply.as_array() else {
        return Err(connection.garbled());
    };
    Ok(Verdict { name: String::from_utf8_lossy(name).into_owned(), is_overridden: *is_overridden == 1 })
}

fn note_shards_own(status: &Status, audience: &mut Audience, name: &str, value: &str) {
    for (shard, node) in lookup::all_members(status) {
        if shard.settings.get(name).is_some_and(|own| own != value) {
            let remedy = format!("`config unset {name} --shard {}`", lookup::label(shard));
            audience.note(node, format!("the {name} of {shard} wins; take it away with {remedy}"));
        }
    }
}

/// Judges by the effect: a stranger is kept out, and the password lets one in.
async fn try_password(access: &Access, audience: &mut Audience, password: &str) {
    let stranger = Access { password: None, ..access.clone() };
    for node in audience.up.clone() {
        if audience.is_noted(&node) {
            continue;
        }
        let has_effect = async {
            let mut connection = stranger.connect(&node.profile.address).await?;
            let is_locked = match connection.call(&["PING"]).await {
                Err(error) if !is_refusal(&error) => return Err(error),
                reply => reply.is_err_and(|error| refusal_code(&error) == Some(ErrorCode::NoAuth)),
            };
            if password.is_empty() {
                return Ok(!is_locked);
            }
            access.verify(&node.profile.address).await?;
            match connection.call(&["AUTH", "default", password]).await {
                Err(error) if !is_refusal(&error) => Err(error),
                reply => Ok(is_locked && reply.is_ok()),
            }
        };
        match has_effect.await {
            Ok(true) => {}
            Ok(false) => {
                audience.note(&node, "its own default user wins; change that with ACL SETUSER, or in its files")
            }
            Err(error) => audience.note(&node, format!("it could not be checked: {}", error.root_cause())),
        }
    }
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
