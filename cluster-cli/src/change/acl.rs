//! `acl`: users that the sentinels keep for all nodes, present and future.

use std::fmt;

use anyhow::{Context, Result, ensure};
use picket_protocol::control::Status;
use picket_protocol::resp::Value;
use picket_protocol::topology::{Address, Shared};
use serde::Serialize;

use super::Consent;
use super::shared::{share, up_nodes};
use crate::access::Access;
use crate::admin::Admin;
use crate::output::{Format, listed, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the users, as the lines of an ACL file
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Add a user or change one, with the rules of ACL SETUSER
    ///
    /// Options go before the name: acl set --dry-run app on '>password' '~app:*' +@all -@dangerous
    Set {
        #[command(flatten)]
        consent: Consent,
        name: String,
        #[arg(required = true, value_name = "RULE", allow_hyphen_values = true)]
        rules: Vec<String>,
    },
    /// Remove a user, and close its connections. The default user goes back to needing no password
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        match self {
            Self::List { format } => {
                format.print(&Listing(status.topology.shared(Shared::User).map(|(_, line)| line).collect()))
            }
            Self::Set { consent, name, rules } => {
                let before = rules_of(&status, &name)?.or((name == "default").then_some("on nopass ~* &* +@all"));
                let rules =
                    before.into_iter().flat_map(str::split_ascii_whitespace).chain(rules.iter().map(String::as_str));
                let (line, overriders) = vet(&admin.access, &status, &name, rules).await?;
                let mut plan = format!("Set for all nodes: {}", printable(&line));
                if !overriders.is_empty() {
                    plan +=
                        &format!("\nThese have a user of that name of their own, which wins: {}.", listed(overriders));
                }
                share(admin, consent.only_if(false), Shared::User.setting(&name), Some(line), plan).await
            }
            Self::Delete { name, consent } => {
                rules_of(&status, &name)?
                    .with_context(|| format!("the cluster has no user '{name}'; see `acl list`"))?;
                let plan = format!("Remove the user '{}' from all nodes.", printable(&name));
                share(admin, consent, Shared::User.setting(&name), None, plan).await
            }
        }
    }
}

fn rules_of<'a>(status: &'a Status, name: &str) -> Result<Option<&'a str>> {
    let Some(line) = status.topology.settings.get(&Shared::User.setting(name)) else { return Ok(None) };
    let rules = line.strip_prefix(&format!("user {name} "));
    ensure!(rules.is_some(), "the cluster has a user whose name differs from '{name}' only in letter case");
    Ok(rules)
}

/// Has the nodes check the rules and hash the passwords. Returns the user's line, and the nodes that would ignore it.
async fn vet<'a>(
    access: &Access,
    status: &Status,
    name: &'a str,
    rules: impl Iterator<Item = &'a str>,
) -> Result<(String, Vec<Address>)> {
    let words: Vec<_> = ["PICKET.USER", name].into_iter().chain(rules).collect();
    let (mut line, mut overriders) = (None, Vec::new());
    for node in up_nodes(status) {
        let mut connection = access.connect(&node.profile.address).await?;
        let reply = connection.call(&words).await?;
        let Some([Value::Bulk(described), Value::Integer(is_own)]) = reply.as_array() else {
            return Err(connection.garbled());
        };
        line = Some(String::from_utf8(described.clone())?);
        overriders.extend((*is_own == 1).then_some(connection.address));
    }
    Ok((line.context("no node is up that could check the rules; start one first")?, overriders))
}

#[derive(Serialize)]
struct Listing<'a>(Vec<&'a str>);

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("The cluster has no users of its own. `acl set` adds one.");
        }
        f.write_str(&self.0.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n"))
    }
}
