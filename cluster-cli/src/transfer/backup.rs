//! `backup`: an RDB file of each shard, all taken at about the same time, and a manifest.
//!
//! A node gives a snapshot to whoever asks, even if it has no role and no data, and the sentinels' view may be old. So
//! each node is asked itself, before its snapshot and after, whether it is the serving primary and of which slots.

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::try_join_all;
use indicatif::MultiProgress;
use picket_protocol::topology::{JobId, Transfer};
use picket_rdb::Key;
use picket_rdb::write::Dialect;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};

use super::confirm::confirm;
use super::download::Download;
use super::folder::Folder;
use super::manifest::{Manifest, ShardFile};
use super::setback::{is_passing, may_pass};
use super::slot_owners::SlotOwners;
use super::target::{Primary, Target};
use crate::access::Access;
use crate::admin::{Admin, POLL_PERIOD};
use crate::output::units;

/// How often the snapshots are taken, if a failover or a slot move spoils them each time.
const MOST_ATTEMPTS: usize = 3;

#[derive(clap::Args)]
pub struct Backup {
    /// A folder that is empty, or does not exist yet
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Leave out, and list, what Redis cannot load
    #[arg(long)]
    for_redis: bool,
    /// The same for Valkey, which stores the deadlines of hash fields its own way
    #[arg(long, conflicts_with = "for_redis")]
    for_valkey: bool,
    #[command(flatten)]
    target: Target,
}

/// If this is the same before the snapshots and after, each came from the primary that served its slots all along.
#[derive(PartialEq)]
struct Evidence {
    primaries: Vec<Primary>,
    /// Each primary's term.
    eras: Vec<String>,
    /// It shows slots that left a shard and came back.
    moved: Vec<(JobId, Vec<Transfer>)>,
}

impl Backup {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let mut before = self.settled_evidence(admin).await?;
        let unusable = || format!("cannot put a backup in {}", self.folder.display());
        let folder = Folder::claim(&self.folder).with_context(unusable)?;
        let mut attempts = 1;
        let (shards, drafts) = loop {
            let saved = self.save_all(&admin.access, &folder, &before.primaries);
            let after = self.settled_evidence(admin).await.context("no backup was made")?;
            if after == before {
                break saved?;
            }
            ensure!(attempts < MOST_ATTEMPTS, "no backup was made, as slots or primaries kept changing; try again");
            say!("Slots or primaries changed meanwhile, so the backup starts over.");
            before = after;
            attempts += 1;
        };
        let manifest = Manifest::new(shards).context("no backup was made")?;
        folder.finish(&manifest, drafts).with_context(unusable)?;

        for key in manifest.shards.iter().flat_map(|shard| &shard.left_out) {
            say!("Left out the key \"{key}\", whose type only Picket has.");
        }
        let keys = units::counted(manifest.shards.iter().map(|shard| shard.keys).sum::<u64>(), "key");
        say!("Saved {keys} of {} in {}.", units::counted(manifest.shards.len(), "shard"), self.folder.display());
        Ok(())
    }

    /// Waits out a failover.
    async fn settled_evidence(&self, admin: &mut Admin) -> Result<Evidence> {
        let deadline = Instant::now() + admin.access.timeout;
        loop {
            match self.evidence(admin).await {
                Err(error) if is_passing(&error) && Instant::now() < deadline => sleep(POLL_PERIOD).await,
                outcome => return outcome,
            }
        }
    }

    async fn evidence(&self, admin: &mut Admin) -> Result<Evidence> {
        let view = self.target.view(admin).await?;
        let mut moved = Vec::new();
        if let Some(status) = &view.status {
            for shard in view.primaries.iter().filter_map(|primary| primary.shard) {
                if let Some(wait) = status.waiting.get(&shard) {
                    return Err(may_pass(anyhow!("{} has no serving primary: {wait}", status.topology.shards[&shard])));
                }
            }
            if self.target.is_cluster() {
                ensure!(
                    status.topology.moves.is_empty(),
                    "slots are moving; make the backup once `cluster-cli jobs` shows that they are done"
                );
                let jobs = status.jobs.iter().filter(|job| !job.done.is_empty());
                moved.extend(jobs.map(|job| (job.id, job.done.clone())));
            }
        }
        let eras = try_join_all(view.primaries.iter().map(|primary| self.era_of(&admin.access, primary))).await?;
        Ok(Evidence { primaries: view.primaries, eras, moved })
    }

    /// Has the node show that it serves these slots, and that nothing that it holds can be lost in a failover.
    async fn era_of(&self, access: &Access, primary: &Primary) -> Result<String> {
        let address = &primary.address;
        let mut connection = access.connect(address).await?;
        let info = connection.info(&[]).await?;
        if primary.run.is_some_and(|run| info.text("run_id").parse().ok() != Some(run)) {
            return Err(may_pass(anyhow!("the process at {address} is not the primary that the sentinels know")));
        }
        if primary.shard.is_none() {
            ensure!(
                info.text("cluster_enabled") != "1",
                "{address} holds only a part of a cluster; leave out --node, or copy that part with redis-cli --rdb"
            );
            // A replica that the user has chosen will do, once it has a whole copy.
            if info.text("master_link_status") == "up" {
                return Ok(info.text("master_replid").to_owned());
            }
        }
        let confirmed = confirm(&mut connection, None).await?;
        if self.target.is_cluster() && SlotOwners::ask(&mut connection).await?.own_slots() != primary.slots {
            return Err(may_pass(anyhow!(
                "{address} and the sentinels differ about its slots; see `cluster-cli check`"
            )));
        }
        Ok(confirmed.era)
    }

    fn save_all(
        &self,
        access: &Access,
        folder: &Folder,
        primaries: &[Primary],
    ) -> Result<(Vec<ShardFile>, Vec<NamedTempFile>)> {
        let bars = &MultiProgress::new();
        thread::scope(|scope| {
            let save = |(number, primary)| scope.spawn(move || self.save(access, folder, primary, number, bars));
            let saves: Vec<_> = (1..).zip(primaries).map(save).collect();
            saves.into_iter().map(|save| save.join().expect("saving does not panic")).collect()
        })
    }

    fn save(
        &self,
        access: &Access,
        folder: &Folder,
        primary: &Primary,
        number: usize,
        bars: &MultiProgress,
    ) -> Result<(ShardFile, NamedTempFile)> {
        let download = Download {
            address: primary.address.clone(),
            user: Some(access.user.clone()),
            password: access.password.clone(),
            timeout: access.timeout,
            dialect: if self.for_valkey { Dialect::Valkey } else { Dialect::Redis },
        };
        let mut left_out = Vec::new();
        let is_wanted = |key: &Key| {
            // A node may still hold keys of slots that have left it.
            if !primary.slots.contains(self.target.slot_of(key.db, key.name)) {
                return false;
            }
            let is_unloadable = (self.for_redis || self.for_valkey) && key.value.is_pickets_own();
            if is_unloadable {
                left_out.push(key.name.escape_ascii().to_string());
            }
            !is_unloadable
        };
        let draft = folder.draft()?;
        let keys = download.run(draft.as_file(), bars, is_wanted);
        let keys = keys.with_context(|| format!("cannot back up {}", primary.address))?;
        let file = format!("shard-{number}.rdb");
        Ok((ShardFile { file, slots: primary.slots.to_string(), keys, left_out }, draft))
    }
}
