//! `backup`: an RDB file of each shard, all taken at about the same time, and a manifest.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result, ensure};
use indicatif::MultiProgress;
use picket_protocol::slot::key_slot;
use picket_rdb::write::Dialect;
use picket_rdb::{Key, Value};

use super::download::Download;
use super::manifest::{Manifest, ShardFile, create_private};
use super::target::{Primary, Target};
use crate::access::Access;
use crate::admin::Admin;
use crate::output::units;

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

impl Backup {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let Self { folder, target, .. } = &self;
        let is_moving = target.is_cluster() && !admin.status().await?.topology.moves.is_empty();
        ensure!(!is_moving, "slots are moving; make the backup once `cluster-cli jobs` shows that they are done");
        let primaries = target.primaries(admin).await?;
        prepare(folder).with_context(|| format!("cannot put a backup in {}", folder.display()))?;

        let (access, bars, backup) = (&admin.access, &MultiProgress::new(), &self);
        let shards = thread::scope(|scope| {
            let save = |(number, primary)| scope.spawn(move || backup.save(access, primary, number, bars));
            let saves: Vec<_> = (1..).zip(&primaries).map(save).collect();
            saves.into_iter().map(|save| save.join().expect("saving does not panic")).collect::<Result<Vec<_>>>()
        })?;
        let is_unchanged = target.primaries(admin).await? == primaries;
        ensure!(is_unchanged, "slots or primaries changed meanwhile, so the backup is unfinished; make it again");

        let manifest = Manifest::new(shards);
        manifest.write(folder)?;
        for key in manifest.shards.iter().flat_map(|shard| &shard.left_out) {
            say!("Left out the Bloom filter \"{key}\".");
        }
        let keys = units::counted(manifest.shards.iter().map(|shard| shard.keys).sum::<u64>(), "key");
        say!("Saved {keys} of {} in {}.", units::counted(primaries.len(), "shard"), folder.display());
        Ok(())
    }

    fn save(&self, access: &Access, primary: &Primary, number: usize, bars: &MultiProgress) -> Result<ShardFile> {
        let download = Download {
            address: primary.address.clone(),
            user: Some(access.user.clone()),
            password: access.password.clone(),
            patience: access.patience,
            dialect: if self.for_valkey { Dialect::Valkey } else { Dialect::Redis },
        };
        let (name, mut left_out) = (format!("shard-{number}.rdb"), Vec::new());
        // A node may still hold keys of slots that have left it.
        let is_wanted = |key: &Key| {
            let is_own = primary.slots.contains(key_slot(key.name));
            let is_unloadable = (self.for_redis || self.for_valkey) && matches!(key.value, Value::Bloom(_));
            left_out.extend((is_own && is_unloadable).then(|| key.name.escape_ascii().to_string()));
            is_own && !is_unloadable
        };
        let file = create_private(&self.folder.join(&name))?;
        let keys =
            download.run(&file, bars, is_wanted).with_context(|| format!("cannot back up {}", primary.address))?;
        file.sync_all()?;
        Ok(ShardFile { file: name, slots: primary.slots.to_string(), keys, left_out })
    }
}

fn prepare(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    ensure!(fs::read_dir(folder)?.next().is_none(), "it is not empty; name a new folder");
    Ok(())
}
