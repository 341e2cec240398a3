//! `script`: Lua scripts that the sentinels keep for all nodes, so that EVALSHA finds them anywhere.

use std::path::PathBuf;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use picket_protocol::resp::Value;
use picket_protocol::topology::Shared;
use serde::Serialize;

use super::Consent;
use super::shared::Audience;
use crate::admin::Admin;
use crate::output::{Format, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the scripts
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Keep a script on every node, and print its SHA-1
    Load {
        /// Its bytes are the script, with any last line break
        file: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// Stop keeping a script. Nodes that have it keep it until SCRIPT FLUSH or a restart
    Delete {
        sha: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        match self {
            Self::List { format } => format
                .print(&Listing(status.topology.shared(Shared::Script).map(|(sha, body)| Row { sha, body }).collect())),
            Self::Load { file, consent } => {
                let body = fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?;
                load(admin, consent, body).await
            }
            Self::Delete { sha, consent } => {
                let setting = Shared::Script.setting(&sha);
                ensure!(
                    status.topology.settings.contains_key(&setting),
                    "the cluster has no script {sha}; see `script list`"
                );
                let mut audience = Audience::gather(admin, None).await?;
                audience.excuse_absent_nodes();
                let plan = format!("Stop keeping the script {sha}.");
                if audience.submit(admin, consent, [(setting, None)].into(), plan).await? {
                    audience.conclude()?;
                }
                Ok(())
            }
        }
    }
}

async fn load(admin: &mut Admin, consent: Consent, body: String) -> Result<()> {
    let mut audience = Audience::gather(admin, None).await?;
    let node = audience.up.first().context("no node is up that could compile it; start one first")?;
    let mut connection = admin.access.connect(&node.profile.address).await?;
    let reply = connection.call(&["SCRIPT", "LOAD", &body]).await?;
    let sha = reply.as_str().ok_or_else(|| connection.garbled())?;
    let plan = format!("Keep the script {} on all nodes.", printable(sha));
    let settings = [(Shared::Script.setting(sha), Some(body))].into();
    if !audience.submit(admin, consent.without_asking(), settings, plan).await? {
        return Ok(());
    }
    for node in audience.up.clone() {
        let ask = async { admin.access.connect(&node.profile.address).await?.call(&["SCRIPT", "EXISTS", sha]).await };
        match ask.await {
            Ok(reply) if reply == Value::Array(vec![Value::Integer(1)]) => {}
            Ok(_) => audience.note(&node, "it did not take the script; its log says why"),
            Err(error) => audience.note(&node, format!("it could not be checked: {}", error.root_cause())),
        }
    }
    audience.conclude()
}

#[derive(Serialize)]
struct Listing<'a>(Vec<Row<'a>>);

#[derive(Serialize)]
struct Row<'a> {
    sha: &'a str,
    body: &'a str,
}

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return f.write_str("The cluster keeps no scripts. `script load` adds one.");
        }
        let line = |Row { sha, body }: &Row| {
            let start: String = body.split_whitespace().flat_map(|word| word.chars().chain([' '])).take(60).collect();
            printable(format!("{sha}  {start}").trim_end())
        };
        f.write_str(&self.0.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}
