//! Sends keys to the primaries that own them, in pipelines, through failovers and slot moves.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::join_all;
use picket_protocol::resp::Value;
use picket_protocol::slot::key_slot;
use picket_protocol::topology::Address;
use picket_rdb::{Key, write};
use tokio::time::{Instant, sleep};

use super::target::{Primary, Target};
use crate::access::{Access, Connection, is_refusal};
use crate::admin::{Admin, POLL_PERIOD};

/// A batch is sent at this many keys or bytes. Its replies fit a socket's buffer, so neither side waits for the other.
const BATCH_KEYS: usize = 2048;
const BATCH_BYTES: usize = 4 << 20;

/// The errors after which the same command may succeed, perhaps elsewhere.
const PASSING_ERRORS: [&str; 5] = ["MOVED", "CLUSTERDOWN", "MASTERDOWN", "READONLY", "LOADING"];

struct Item {
    db: u64,
    key: Vec<u8>,
    deadline: u64,
    payload: Vec<u8>,
    /// It was sent on a connection that broke, so it may be there already.
    is_in_doubt: bool,
}

#[derive(Default)]
pub struct Tally {
    pub written: u64,
    /// Keys and libraries that were there already, and were left alone.
    pub kept: u64,
}

pub struct Sender<'a> {
    admin: &'a mut Admin,
    target: &'a Target,
    replaces: bool,
    primaries: Vec<Primary>,
    connections: BTreeMap<Address, Connection>,
    batch: Vec<Item>,
    batch_bytes: usize,
    tally: Tally,
}

impl<'a> Sender<'a> {
    pub async fn new(admin: &'a mut Admin, target: &'a Target, replaces: bool) -> Result<Self> {
        let primaries = target.primaries(admin).await?;
        let (connections, batch, tally) = Default::default();
        Ok(Self { admin, target, replaces, primaries, connections, batch, batch_bytes: 0, tally })
    }

    /// Gives every primary a function library.
    pub async fn library(&mut self, code: &[u8]) -> Result<()> {
        let words: Vec<&[u8]> = [&b"FUNCTION"[..], b"LOAD"]
            .into_iter()
            .chain(self.replaces.then_some(&b"REPLACE"[..]))
            .chain([code])
            .collect();
        let mut existed = false;
        for Primary { address, .. } in &self.primaries {
            match self.admin.access.connect(address).await?.call(&words).await {
                Err(error) if error.root_cause().to_string().ends_with("already exists") => existed = true,
                outcome => drop(outcome.context("a function library does not load")?),
            }
        }
        self.tally.kept += u64::from(existed);
        Ok(())
    }

    pub async fn key(&mut self, key: Key<'_>) -> Result<()> {
        let mut payload = Vec::new();
        write::payload(&mut payload, &key.value);
        self.batch_bytes += key.name.len() + payload.len();
        // RESTORE takes 0 for no deadline.
        let deadline = key.deadline.map_or(0, |deadline| deadline.max(1));
        self.batch.push(Item { db: key.db, key: key.name.into(), deadline, payload, is_in_doubt: false });
        if self.batch.len() >= BATCH_KEYS || self.batch_bytes >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn finish(mut self) -> Result<Tally> {
        self.flush().await.map(|()| self.tally)
    }

    async fn flush(&mut self) -> Result<()> {
        let mut give_up_at = None;
        self.batch_bytes = 0;
        while let Some(setback) = self.attempt().await? {
            if Instant::now() > *give_up_at.get_or_insert_with(|| Instant::now() + self.admin.access.patience) {
                return Err(setback.context(format!("cannot write the key \"{}\"", self.batch[0].key.escape_ascii())));
            }
            sleep(POLL_PERIOD).await;
            self.primaries = self.target.primaries(self.admin).await?;
        }
        Ok(())
    }

    /// Sends the batch once. What has to be sent again stays in it, and one reason for that is returned.
    async fn attempt(&mut self) -> Result<Option<anyhow::Error>> {
        let mut shares: BTreeMap<&Address, Vec<Item>> = BTreeMap::new();
        for item in self.batch.drain(..) {
            let slot = key_slot(&item.key);
            let owner = self.primaries.iter().find(|primary| primary.slots.contains(slot));
            let owner = owner.with_context(|| format!("slot {slot} has no owner; see `cluster-cli status`"))?;
            shares.entry(&owner.address).or_default().push(item);
        }
        let sends = shares.iter().map(|(&address, items)| {
            send(&self.admin.access, address, self.connections.remove(address), items, self.replaces)
        });
        let outcomes = join_all(sends).await;

        let mut setback = None;
        for ((address, items), outcome) in shares.into_iter().zip(outcomes) {
            let (connection, replies) = match outcome {
                Ok(sent) => sent,
                Err(error) if is_refusal(&error) => return Err(error),
                Err(error) => {
                    self.batch.extend(items.into_iter().map(|item| Item { is_in_doubt: true, ..item }));
                    setback = Some(error);
                    continue;
                }
            };
            self.connections.insert(address.clone(), connection);
            for (item, reply) in items.into_iter().zip(replies) {
                match reply {
                    Value::Error(text) if PASSING_ERRORS.iter().any(|code| text.starts_with(code)) => {
                        self.batch.push(item);
                        setback.get_or_insert_with(|| anyhow!("{address}: {text}"));
                    }
                    Value::Error(text) if text.starts_with("BUSYKEY") && !item.is_in_doubt => self.tally.kept += 1,
                    Value::Error(text) if !text.starts_with("BUSYKEY") => {
                        bail!("{address} refused the key \"{}\": {text}", item.key.escape_ascii());
                    }
                    _ => self.tally.written += 1,
                }
            }
        }
        Ok(setback)
    }
}

/// One pipeline for each run of keys in the same database. It leaves the connection in database 0.
async fn send(
    access: &Access,
    address: &Address,
    connection: Option<Connection>,
    items: &[Item],
    replaces: bool,
) -> Result<(Connection, Vec<Value>)> {
    let mut connection = match connection {
        Some(connection) => connection,
        None => access.connect(address).await?,
    };
    let mut replies = Vec::with_capacity(items.len());
    for run in items.chunk_by(|a, b| a.db == b.db) {
        let db = run[0].db;
        if db != 0 {
            connection.call(&["SELECT", &db.to_string()]).await?;
        }
        for Item { key, deadline, payload, .. } in run {
            let deadline = deadline.to_string();
            let words: [&[u8]; 6] = [b"RESTORE", key, deadline.as_bytes(), payload, b"ABSTTL", b"REPLACE"];
            connection.client.queue(&words[..words.len() - usize::from(!replaces)]);
        }
        for _ in run {
            replies.push(connection.reply().await?);
        }
        if db != 0 {
            connection.call(&["SELECT", "0"]).await?;
        }
    }
    Ok((connection, replies))
}
