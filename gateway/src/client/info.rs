//! INFO, as of one server that holds all the shards' data.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use picket_commands::parse::keyword;
use picket_commands::{Merge, Outcome};
use picket_protocol::gateway::Terms;
use picket_protocol::resp::Args;
use picket_protocol::size::human;

use super::Client;
use super::context::Gateway;
use super::handle::Blocking;
use crate::routing::{Bundle, merge};

/// Clients ask as they connect, so a shard that is down is left out and not waited for.
const PATIENCE: Duration = Duration::from_secs(1);

/// Fields that are added up over the shards, by how their names begin. The others are the first shard's.
const SUMMED: [&str; 11] = [
    "used_memory",
    "maxmemory",
    "mem_clients",
    "total_",
    "instantaneous_",
    "expired_keys",
    "evicted_",
    "keyspace_",
    "rdb_changes",
    "tracking_total",
    "acl_access_denied",
];

impl Client {
    pub(super) async fn info(&mut self, request: Args<'_>) -> Outcome {
        let bundle = Bundle { database: 0, terms: Terms::empty(), ..self.upstream.bundle(request, Terms::empty()) };
        let mut replies = self.upstream.ask_shards_that_answer(&bundle, PATIENCE).await;
        if replies.is_empty() {
            replies.push(self.upstream.ask(self.upstream.directory.map().any_served_slot(), bundle).await?);
        }
        let Some(texts) = replies.iter().map(|reply| merge::string(reply)).collect::<Option<Vec<_>>>() else {
            merge::merge(Merge::First, replies.iter(), self.reply());
            return Ok(());
        };
        let texts: Vec<_> = texts.into_iter().map(String::from_utf8_lossy).collect();
        let mut text = combine(&texts.iter().map(|text| &**text).collect::<Vec<_>>(), &own_fields(&self.gateway));
        let names_it = |word| matches!(&*keyword(word), b"GATEWAY" | b"DEFAULT" | b"ALL" | b"EVERYTHING");
        if request.len() == 1 || request.from(1).any(names_it) {
            text += if text.is_empty() { "" } else { "\r\n" };
            text += &own_section(&self.gateway, texts.len());
        }
        self.reply().verbatim(text);
        Ok(())
    }
}

/// Those that take the place of the nodes'.
fn own_fields(gateway: &Gateway) -> BTreeMap<&'static str, String> {
    let clients = gateway.handles.all();
    let uptime = gateway.started_at.elapsed().as_secs();
    let blocked = clients.iter().filter(|client| client.blocking() != Blocking::No).count();
    let subscribers = clients.iter().filter(|client| client.details.lock().is_subscriber()).count();
    BTreeMap::from([
        ("redis_mode", "standalone".to_owned()),
        ("cluster_enabled", "0".to_owned()),
        ("process_id", std::process::id().to_string()),
        ("tcp_port", gateway.settings.port.to_string()),
        ("uptime_in_seconds", uptime.to_string()),
        ("uptime_in_days", (uptime / 86_400).to_string()),
        ("connected_clients", clients.len().to_string()),
        ("maxclients", gateway.settings.maxclients.to_string()),
        ("blocked_clients", blocked.to_string()),
        ("pubsub_clients", subscribers.to_string()),
    ])
}

fn own_section(gateway: &Gateway, answered: usize) -> String {
    let counters = &gateway.directory.counters;
    let fields = [
        ("gateway_shards", gateway.directory.map().shards.len() as u64),
        ("gateway_shards_answering", answered as u64),
        ("gateway_resent_bundles", counters.resent_bundles.load(Relaxed)),
        ("gateway_failed_requests", counters.failed_requests.load(Relaxed)),
        ("gateway_client_memory", gateway.client_memory.load(Relaxed) as u64),
    ];
    fields.iter().fold("# Gateway\r\n".to_owned(), |text, (name, value)| format!("{text}{name}:{value}\r\n"))
}

fn combine(texts: &[&str], own: &BTreeMap<&str, String>) -> String {
    let shards: Vec<BTreeMap<_, _>> =
        texts.iter().map(|text| text.lines().filter_map(|line| line.split_once(':')).collect()).collect();
    let sum = |name: &str| {
        let values = shards.iter().map(|fields| fields.get(name)?.parse::<usize>().ok());
        values.sum::<Option<usize>>().filter(|_| SUMMED.iter().any(|start| name.starts_with(start)))
    };
    let mut out = String::new();
    for line in texts[0].lines() {
        _ = match line.split_once(':') {
            None if line == "# Keyspace" => write!(out, "{line}\r\n{}", keyspace(&shards)),
            Some((name, _)) if database_of(name).is_some() => Ok(()),
            Some((name, _)) if let Some(value) = own.get(name) => write!(out, "{name}:{value}\r\n"),
            Some((name, _)) if let Some(sum) = sum(name) => write!(out, "{name}:{sum}\r\n"),
            Some((name, _)) if let Some(sum) = name.strip_suffix("_human").and_then(sum) => {
                write!(out, "{name}:{}\r\n", human(sum))
            }
            _ => write!(out, "{line}\r\n"),
        };
    }
    out
}

fn database_of(field: &str) -> Option<usize> {
    field.strip_prefix("db")?.parse().ok()
}

#[derive(Default)]
struct Keys {
    count: u128,
    with_deadline: u128,
    total_ttl: u128,
}

fn keyspace(shards: &[BTreeMap<&str, &str>]) -> String {
    let mut databases = BTreeMap::<_, Keys>::new();
    for (database, text) in shards.iter().flatten().filter_map(|(name, text)| Some((database_of(name)?, text))) {
        let figures: BTreeMap<_, _> = text.split(',').filter_map(|figure| figure.split_once('=')).collect();
        let figure = |name| figures.get(name).and_then(|value| value.parse::<u128>().ok()).unwrap_or(0);
        let keys = databases.entry(database).or_default();
        keys.count += figure("keys");
        keys.with_deadline += figure("expires");
        keys.total_ttl += figure("expires") * figure("avg_ttl");
    }
    let line = |(database, Keys { count, with_deadline, total_ttl }): (usize, Keys)| {
        format!("db{database}:keys={count},expires={with_deadline},avg_ttl={}\r\n", total_ttl / with_deadline.max(1))
    };
    databases.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_added_up_and_the_rest_is_the_first_shards() {
        let texts = [
            "# Memory\r\nused_memory:1024\r\nused_memory_human:1.00K\r\nmaxmemory_policy:a\r\n\r\n# Keyspace\r\ndb0:keys=1,expires=1,avg_ttl=10\r\n",
            "used_memory:2048\r\nmaxmemory_policy:b\r\ndb0:keys=4,expires=3,avg_ttl=50\r\ndb2:keys=7,expires=0,avg_ttl=0\r\n",
        ];
        let expected = "# Memory|used_memory:3072|used_memory_human:3.00K|maxmemory_policy:a||# Keyspace|\
                        db0:keys=5,expires=4,avg_ttl=40|db2:keys=7,expires=0,avg_ttl=0|";
        assert_eq!(combine(&texts, &BTreeMap::new()).replace("\r\n", "|"), expected);
    }
}
