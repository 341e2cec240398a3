//! `call`: one command on every node.

use std::ffi::OsString;
use std::fmt;

use anyhow::{Result, ensure};
use console::style;
use futures_util::future::join_all;
use picket_protocol::resp::Value;
use picket_protocol::topology::Address;
use serde::Serialize;
use serde_json::json;

use crate::admin::Admin;
use crate::lookup::{self, ShardName};
use crate::output::{Format, escaped, printable, units};

#[derive(clap::Args)]
pub struct Call {
    /// Only on the primaries
    #[arg(long, conflicts_with = "replicas")]
    primaries: bool,
    /// Only on the replicas
    #[arg(long)]
    replicas: bool,
    /// Only in this shard: its number, its group's name, or a member
    #[arg(long)]
    shard: Option<ShardName>,
    #[command(flatten)]
    format: Format,
    /// The command and its arguments, after all options
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

#[derive(Serialize)]
struct Report(Vec<Response>);

#[derive(Serialize)]
struct Response {
    node: Address,
    #[serde(serialize_with = "serialize")]
    reply: Value,
    error: Option<String>,
}

impl Call {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        let access = &admin.access;
        let only = match &self.shard {
            Some(name) => Some(name.find(access, &status).await?.id),
            None => None,
        };
        let nodes = lookup::all_members(&status).filter(|(shard, node)| {
            let is_left_out = if shard.primary == node.profile.id { self.replicas } else { self.primaries };
            !is_left_out && only.is_none_or(|only| only == shard.id)
        });
        let words: Vec<_> = self.words.iter().map(|word| word.as_encoded_bytes()).collect();
        let responses = join_all(nodes.map(async |(_, node)| {
            let node = node.profile.address.clone();
            match async { access.connect(&node).await?.call(&words).await }.await {
                Ok(reply) => Response { node, reply, error: None },
                Err(error) => Response { node, reply: Value::Null, error: Some(error.root_cause().to_string()) },
            }
        }));
        let report = Report(responses.await);
        ensure!(!report.0.is_empty(), "there is no such node; see `cluster-cli status`");
        self.format.print(&report)?;
        let failures = report.0.iter().filter(|response| response.error.is_some()).count();
        ensure!(failures == 0, "the command failed on {}", units::counted(failures, "node"));
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Response { node, reply, error } in &self.0 {
            let node = style(format!("{node}:")).bold();
            match (error, reply.as_str().filter(|text| text.ends_with('\n'))) {
                (Some(error), _) => writeln!(f, "{node} {}", style(printable(error)).red())?,
                // Reports such as INFO. The indent keeps their lines from passing for another node's.
                (None, Some(text)) => {
                    writeln!(f, "{node}")?;
                    text.lines().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
                }
                (None, None) => writeln!(f, "{node} {reply}")?,
            }
        }
        Ok(())
    }
}

fn serialize<S: serde::Serializer>(reply: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    to_json(reply).serialize(serializer)
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Null => json!(null),
        Value::Status(text) => json!(text),
        Value::Error(text) => json!({ "error": text }),
        Value::Integer(number) => json!(number),
        Value::Double(number) => json!(number),
        Value::Boolean(truth) => json!(truth),
        Value::Bulk(bytes) => value.as_str().map_or_else(|| json!({ "escaped": escaped(bytes) }), |text| json!(text)),
        Value::Array(items) | Value::Set(items) | Value::Push(items) => items.iter().map(to_json).collect(),
        Value::Map(pairs) => pairs.iter().map(|(name, value)| json!([to_json(name), to_json(value)])).collect(),
    }
}
