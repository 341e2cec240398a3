//! `acl`: users that the sentinels keep for all nodes, present and future.

use std::fmt;

use anyhow::{Context, Result, ensure};
use picket_protocol::control::Status;
use picket_protocol::resp::Value;
use picket_protocol::topology::{Node, Shared};
use serde::Serialize;

use super::Consent;
use super::shared::Audience;
use crate::access::{Access, Connection};
use crate::admin::Admin;
use crate::output::{Format, printable};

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
                let mut audience = Audience::gather(admin, None).await?;
                let line = vet(&admin.access, &status, &mut audience, &name, rules).await?;
                let line = line.context("no node is up that could check the rules; start one first")?;
                let plan = format!("Set for all nodes: {}", printable(&line));
                share(admin, consent.without_asking(), audience, &name, Some(line), plan).await
            }
            Self::Delete { name, consent } => {
                rules_of(&status, &name)?
                    .with_context(|| format!("the cluster has no user '{name}'; see `acl list`"))?;
                let mut audience = Audience::gather(admin, None).await?;
                vet(&admin.access, &status, &mut audience, &name, [].into_iter()).await?;
                let plan = format!("Remove the user '{}' from all nodes.", printable(&name));
                share(admin, consent, audience, &name, None, plan).await
            }
        }
    }
}

async fn share(
    admin: &mut Admin,
    consent: Consent,
    mut audience: Audience,
    name: &str,
    line: Option<String>,
    plan: String,
) -> Result<()> {
    if audience.submit(admin, consent, [(Shared::User.setting(name), line)].into(), plan).await? {
        audience.conclude()?;
    }
    Ok(())
}

fn rules_of<'a>(status: &'a Status, name: &str) -> Result<Option<&'a str>> {
    let Some(line) = status.topology.settings.get(&Shared::User.setting(name)) else { return Ok(None) };
    let rules = line.strip_prefix(&format!("user {name} "));
    ensure!(rules.is_some(), "the cluster has a user whose name differs from '{name}' only in letter case");
    Ok(rules)
}

/// Has the nodes check the rules and hash the passwords, and notes those that would ignore the user. Returns its line,
/// if any node is up.
async fn vet<'a>(
    access: &Access,
    status: &Status,
    audience: &mut Audience,
    name: &'a str,
    rules: impl Iterator<Item = &'a str>,
) -> Result<Option<String>> {
    let rules: Vec<_> = rules.collect();
    let mut line = None;
    for node in audience.up.clone() {
        let preview = preview(&mut access.connect(&node.profile.address).await?, name, &rules).await?;
        line = Some(preview.line);
        if name == "default" && has_shared_password(status, &node) {
            let remedy = "give this user a password, and then run `config unset requirepass`";
            audience.note(&node, format!("the cluster's requirepass wins; {remedy}"));
        } else if name == "default" && preview.is_own {
            audience.note(&node, "its own requirepass or default user wins; start it without that");
        } else if preview.is_own {
            audience.note(&node, "its own user of that name wins; change that with ACL SETUSER, or in its files");
        }
    }
    Ok(line)
}

struct Preview {
    /// The user that the rules make, as a line of an ACL file.
    line: String,
    /// Whether the node has a user of that name that hides the cluster's.
    is_own: bool,
}

async fn preview(connection: &mut Connection, name: &str, rules: &[&str]) -> Result<Preview> {
    let reply = connection.call(&[&["PICKET.USER", name], rules].concat()).await?;
    let Some([Value::Bulk(line), Value::Integer(is_own)]) = reply.as_array() else {
        return Err(connection.garbled());
    };
    Ok(Preview { line: String::from_utf8(line.clone())?, is_own: *is_own == 1 })
}

/// Whether `config set requirepass` binds the node.
fn has_shared_password(status: &Status, node: &Node) -> bool {
    let password = status.topology.setting(status.topology.shard_of(node.profile.id), "requirepass");
    password.is_some_and(|password| !password.is_empty())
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
