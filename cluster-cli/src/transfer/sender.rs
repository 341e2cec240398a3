//! Sends keys to the shards that own them, in batches, through failovers and slot moves.
//!
//! A batch is held on to until each shard has confirmed its share, and is sent again until then.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use picket_protocol::topology::ShardId;
use picket_rdb::Key;
use tokio::time::{Instant, sleep};

use super::item::Item;
use super::library::Libraries;
use super::policy::{BATCH_BYTES, BATCH_KEYS, Policy};
use super::setback::is_passing;
use super::shard_writer::{Fate, ShardWriter};
use super::target::{Primary, Target};
use crate::admin::{Admin, POLL_PERIOD};

#[derive(Default)]
pub struct Tally {
    pub written: u64,
    /// Keys that were there already, and were left alone.
    pub kept: u64,
    pub first_kept: Option<Vec<u8>>,
    pub kept_libraries: BTreeSet<String>,
}

pub struct Sender<'a> {
    admin: &'a mut Admin,
    target: &'a Target,
    policy: Policy,
    primaries: Vec<Primary>,
    writers: BTreeMap<Option<ShardId>, ShardWriter>,
    batch: Vec<Item>,
    batch_bytes: usize,
    /// When to give up, if nothing has succeeded since a setback.
    give_up_at: Option<Instant>,
    pub tally: Tally,
}

impl<'a> Sender<'a> {
    pub fn new(admin: &'a mut Admin, target: &'a Target, policy: Policy) -> Self {
        Self {
            admin,
            target,
            policy,
            primaries: Vec::new(),
            writers: BTreeMap::new(),
            batch: Vec::new(),
            batch_bytes: 0,
            give_up_at: None,
            tally: Tally::default(),
        }
    }

    /// Sees to it that every shard that there is now has the libraries, and still has all that it has confirmed.
    /// It comes before the first key and after the last.
    pub async fn visit_all(&mut self, libraries: &Libraries) -> Result<()> {
        self.primaries = self.target.view(self.admin).await?.primaries;
        while let Err(error) = self.try_to_visit_all(libraries).await {
            self.recover_from(error).await?;
        }
        self.give_up_at = None;
        Ok(())
    }

    async fn try_to_visit_all(&mut self, libraries: &Libraries) -> Result<()> {
        for Primary { address, shard, .. } in &self.primaries {
            let writer = self.writers.entry(*shard).or_default();
            let kept = writer.load_libraries(&self.admin.access, address, libraries, self.policy).await?;
            self.tally.kept_libraries.extend(kept);
        }
        Ok(())
    }

    pub async fn key(&mut self, key: &Key<'_>) -> Result<()> {
        let item = Item::new(key);
        self.batch_bytes += item.key.len() + item.payload.len();
        self.batch.push(item);
        if self.batch.len() >= BATCH_KEYS || self.batch_bytes >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.batch_bytes = 0;
        while let Some(setback) = self.attempt().await? {
            let key = self.batch[0].key.escape_ascii().to_string();
            self.recover_from(setback).await.with_context(|| format!("cannot write the key \"{key}\""))?;
        }
        self.give_up_at = None;
        Ok(())
    }

    /// Prepares another attempt, or gives the error back.
    async fn recover_from(&mut self, error: anyhow::Error) -> Result<()> {
        let give_up_at = *self.give_up_at.get_or_insert_with(|| Instant::now() + self.admin.access.timeout);
        if !is_passing(&error) || Instant::now() > give_up_at {
            return Err(error);
        }
        sleep(POLL_PERIOD).await;
        self.primaries = self.target.view(self.admin).await?.primaries;
        Ok(())
    }

    /// Sends the batch once. What has to be sent again stays in it, and one reason for that is returned.
    async fn attempt(&mut self) -> Result<Option<anyhow::Error>> {
        let mut shares: Vec<Vec<Item>> = self.primaries.iter().map(|_| Vec::new()).collect();
        for item in self.batch.drain(..) {
            let slot = self.target.slot_of(item.db, &item.key);
            let owner = self.primaries.iter().position(|primary| primary.slots.contains(slot));
            shares[owner.with_context(|| format!("slot {slot} has no owner; see `cluster-cli status`"))?].push(item);
        }
        let access = &self.admin.access;
        let policy = self.policy;
        let shares = self.primaries.iter().zip(shares).filter(|(_, items)| !items.is_empty());
        let sends = shares.map(|(primary, mut items)| {
            let mut writer = self.writers.remove(&primary.shard).unwrap_or_default();
            async move {
                let fates = writer.write(access, &primary.address, &mut items, policy).await;
                (primary.shard, writer, items, fates)
            }
        });

        let mut setback = None;
        for (shard, writer, items, fates) in join_all(sends).await {
            self.writers.insert(shard, writer);
            let fates = match fates {
                Ok(fates) => fates,
                Err(error) if is_passing(&error) => {
                    self.batch.extend(items.into_iter().map(|item| Item { is_in_doubt: true, ..item }));
                    setback = Some(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            for (item, fate) in items.into_iter().zip(fates) {
                match fate {
                    Fate::Written => self.tally.written += 1,
                    Fate::Kept => {
                        self.tally.kept += 1;
                        self.tally.first_kept.get_or_insert(item.key);
                    }
                    Fate::Refused(error) if is_passing(&error) => {
                        self.batch.push(item);
                        setback = Some(error);
                    }
                    Fate::Refused(error) => {
                        return Err(error.context(format!("the key \"{}\" was refused", item.key.escape_ascii())));
                    }
                }
            }
        }
        Ok(setback)
    }
}
