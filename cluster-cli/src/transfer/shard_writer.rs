//! Writes keys to one shard, whichever node leads it, and believes only what that node has confirmed.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use picket_protocol::resp::Value;
use picket_protocol::topology::Address;
use picket_runtime::client::{ClientError, ErrorCode};

use super::confirm::{Confirmed, confirm};
use super::item::Item;
use super::library::Libraries;
use super::policy::{BATCH_BYTES, Existing, Policy};
use super::setback::may_pass;
use crate::access::{Access, Connection, refusal_code};
use crate::output::units;

/// A longer payload goes in pieces even if the node would take it, since everything waits while a record is copied.
const LONGEST_PAYLOAD: usize = 32 << 20;
/// Well within the least that a node's limits can be set to.
const PIECE_LENGTH: usize = 256 << 10;
/// How long pieces outlast an import that was killed.
const PIECE_LIFE_MS: &str = "600000";
/// The slowest that a node is expected to decode a payload, in bytes a second.
const SLOWEST_DECODING: usize = 2 << 20;

/// What has become of a key.
pub enum Fate {
    Written,
    /// Another value was there, and stays.
    Kept,
    Refused(anyhow::Error),
}

#[derive(Default)]
pub struct ShardWriter {
    link: Option<Link>,
    /// All that has been reported as written lies before this.
    confirmed: Option<Confirmed>,
    /// How many keys each process, by its run id, had evicted at the first look.
    evictions: BTreeMap<String, u64>,
}

struct Link {
    connection: Connection,
    longest_payload: usize,
}

impl ShardWriter {
    /// After an error, any of the items may have been written.
    pub async fn write(
        &mut self,
        access: &Access,
        primary: &Address,
        items: &mut [Item],
        policy: Policy,
    ) -> Result<Vec<Fate>> {
        let mut link = self.take_link(access, primary, policy).await?;
        let bytes: usize = items.iter().map(|item| item.payload.len()).sum();
        link.connection.timeout = access.timeout + Duration::from_secs((bytes / SLOWEST_DECODING) as u64);
        let mut fates = Vec::with_capacity(items.len());
        for run in items.chunk_by_mut(|a, b| a.db == b.db) {
            fates.extend(link.write(run, policy).await?);
        }
        self.settle(link, policy).await?;
        Ok(fates)
    }

    /// Returns the names of those that were left alone.
    pub async fn load_libraries(
        &mut self,
        access: &Access,
        primary: &Address,
        libraries: &Libraries,
        policy: Policy,
    ) -> Result<Vec<String>> {
        let mut link = self.take_link(access, primary, policy).await?;
        let kept = libraries.load(&mut link.connection, policy.existing).await?;
        self.settle(link, policy).await?;
        Ok(kept)
    }

    /// Only [`settle`](Self::settle) puts it back, so a connection is never used again after an error.
    async fn take_link(&mut self, access: &Access, primary: &Address, policy: Policy) -> Result<Link> {
        if let Some(link) = self.link.take().filter(|link| link.connection.address == *primary) {
            return Ok(link);
        }
        let mut connection = access.connect(primary).await?;
        self.confirm(&mut connection).await?;
        self.check_memory(&mut connection, policy).await?;
        let mut longest_payload = LONGEST_PAYLOAD;
        for name in ["proto-max-bulk-len", "client-query-buffer-limit"] {
            let limit = connection.setting(name).await?.and_then(|limit| limit.parse::<usize>().ok());
            longest_payload = longest_payload.min(limit.ok_or_else(|| connection.garbled())? / 2);
        }
        Ok(Link { connection, longest_payload })
    }

    /// Makes sure of all that was sent on the link.
    async fn settle(&mut self, mut link: Link, policy: Policy) -> Result<()> {
        let era = |confirmed: &Option<Confirmed>| confirmed.as_ref().map(|confirmed| confirmed.era.clone());
        let era_before = era(&self.confirmed);
        self.confirm(&mut link.connection).await?;
        if era(&self.confirmed) != era_before {
            // It was deposed and elected again, and may have dropped in between what it had answered for.
            return Err(may_pass(anyhow!("{} changed its role meanwhile", link.connection.address)));
        }
        self.check_memory(&mut link.connection, policy).await?;
        self.link = Some(link);
        Ok(())
    }

    async fn confirm(&mut self, connection: &mut Connection) -> Result<()> {
        match confirm(connection, self.confirmed.as_ref()).await {
            Err(error) if refusal_code(&error) == Some(ErrorCode::Lost) => bail!(
                "{} lacks keys that were loaded earlier, after a failover that accepted loss or a restart without a \
                 log; run this again",
                connection.address
            ),
            confirmed => self.confirmed = Some(confirmed?),
        }
        Ok(())
    }

    /// A node that may evict accepts every key, and drops others for it.
    async fn check_memory(&mut self, connection: &mut Connection, policy: Policy) -> Result<()> {
        if policy.allows_eviction {
            return Ok(());
        }
        let info = connection.info(&["server", "memory", "stats"]).await?;
        let total = info.number("evicted_keys");
        let at_first = *self.evictions.entry(info.text("run_id").to_owned()).or_insert(total);
        let address = &connection.address;
        let remedy = "raise its maxmemory, or add --allow-eviction if any key may be dropped";
        ensure!(
            total <= at_first,
            "{address} is full, and evicted {}; {remedy}",
            units::counted(total - at_first, "key")
        );
        let may_evict = info.number("maxmemory") > 0 && info.text("maxmemory_policy") != "noeviction";
        let is_over = info.number("used_memory") > info.number("maxmemory");
        ensure!(!(may_evict && is_over), "{address} is full, and about to evict keys; {remedy}");
        Ok(())
    }
}

impl Link {
    /// The items are of one database. It leaves the connection in database 0.
    async fn write(&mut self, items: &mut [Item], policy: Policy) -> Result<Vec<Fate>> {
        let Policy { existing, is_for_cluster, .. } = policy;
        let db = items[0].db;
        if db != 0 {
            self.connection.select(db, is_for_cluster).await?;
        }
        let longest = self.longest_payload;
        let is_short = |item: &Item| item.payload.len() <= longest && item.piece_lists.is_empty();
        let mut fates = Vec::with_capacity(items.len());
        for run in items.chunk_by_mut(|a, b| is_short(a) && is_short(b)) {
            if is_short(&run[0]) {
                fates.extend(self.restore(run, existing).await?);
            } else {
                fates.push(self.restore_in_pieces(&mut run[0], existing).await?);
            }
        }
        self.recognise(items, &mut fates).await?;
        if db != 0 {
            self.connection.select(0, is_for_cluster).await?;
        }
        Ok(fates)
    }

    async fn restore(&mut self, items: &[Item], existing: Existing) -> Result<Vec<Fate>> {
        for Item { key, deadline, payload, .. } in items {
            let deadline = deadline.to_string();
            let words: [&[u8]; 4] = [b"RESTORE", key, deadline.as_bytes(), payload];
            self.connection.client.queue(&[&words, existing.restore_options()].concat());
        }
        let mut fates = Vec::with_capacity(items.len());
        for _ in items {
            fates.push(fate_of(self.reply().await?));
        }
        Ok(fates)
    }

    async fn restore_in_pieces(&mut self, item: &mut Item, existing: Existing) -> Result<Fate> {
        self.delete_pieces(item).await?;
        let list = item.new_piece_list();
        let mut outcome = self.push_pieces(&list, &item.payload).await?;
        if outcome.is_ok() {
            let deadline = item.deadline.to_string();
            let words: [&[u8]; 4] = [b"PICKET.ASSEMBLE", &item.key, &list, deadline.as_bytes()];
            self.connection.client.queue(&[&words, existing.restore_options()].concat());
            outcome = self.reply().await?;
        }
        self.delete_pieces(item).await?;
        Ok(fate_of(outcome))
    }

    /// The inner error is the node's first refusal.
    async fn push_pieces(&mut self, list: &[u8], payload: &[u8]) -> Result<Result<Value>> {
        let mut outcome = Ok(Value::Null);
        // The first window is empty, so that the list has its deadline before it has any size.
        for window in [&[][..]].into_iter().chain(payload.chunks(BATCH_BYTES)) {
            let pieces = if window.is_empty() { vec![window] } else { window.chunks(PIECE_LENGTH).collect() };
            for piece in &pieces {
                self.connection.client.queue(&[b"RPUSH", list, piece]);
            }
            self.connection.client.queue(&[b"PEXPIRE", list, PIECE_LIFE_MS.as_bytes()]);
            for _ in 0..=pieces.len() {
                outcome = outcome.and(self.reply().await?);
            }
            if outcome.is_err() {
                break;
            }
        }
        Ok(outcome)
    }

    async fn delete_pieces(&mut self, item: &Item) -> Result<()> {
        for list in &item.piece_lists {
            self.connection.call(&[&b"UNLINK"[..], list]).await?;
        }
        Ok(())
    }

    /// A key that is in the way may be the item itself, from an attempt that was not confirmed, or somebody else's.
    async fn recognise(&mut self, items: &[Item], fates: &mut [Fate]) -> Result<()> {
        let is_unclear = |(item, fate): &(&Item, &mut Fate)| item.is_in_doubt && matches!(fate, Fate::Kept);
        let unclear: Vec<_> = items.iter().zip(fates).filter(is_unclear).collect();
        for (item, _) in &unclear {
            self.connection.client.queue(&[&b"DUMP"[..], &item.key]);
            self.connection.client.queue(&[&b"PEXPIRETIME"[..], &item.key]);
        }
        for (item, fate) in unclear {
            let dump = self.reply().await??;
            let deadline = self.reply().await??.as_integer().ok_or_else(|| self.connection.garbled())?;
            match dump.as_bytes() {
                Some(dump) if item.is_same_as(dump, deadline) => *fate = Fate::Written,
                Some(_) => {}
                None => *fate = Fate::Refused(may_pass(anyhow!("the key came and went"))),
            }
        }
        Ok(())
    }

    /// The inner error is a refusal, after which the connection is still of use.
    async fn reply(&mut self) -> Result<Result<Value>> {
        Ok(match self.connection.reply().await? {
            Value::Error(text) => Err(ClientError::Refused(text)).context(self.connection.address.clone()),
            value => Ok(value),
        })
    }
}

fn fate_of(reply: Result<Value>) -> Fate {
    match reply {
        Ok(_) => Fate::Written,
        Err(error) if refusal_code(&error) == Some(ErrorCode::BusyKey) => Fate::Kept,
        Err(error) => Fate::Refused(error),
    }
}
