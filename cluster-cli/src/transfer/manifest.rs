//! The list of a backup's files. It is written last, so a folder without one is no backup.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use picket_protocol::slot::SlotSet;
use serde::{Deserialize, Serialize};

pub const NAME: &str = "manifest.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub shards: Vec<ShardFile>,
}

#[derive(Serialize, Deserialize)]
pub struct ShardFile {
    pub file: String,
    pub slots: String,
    pub keys: u64,
    /// The keys that the file leaves out, escaped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
}

impl Manifest {
    pub fn new(shards: Vec<ShardFile>) -> Result<Self> {
        let manifest = Self { format: FORMAT, shards };
        manifest.check_coverage()?;
        Ok(manifest)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(&path)?)?);
        let manifest =
            read().with_context(|| format!("this is not a finished backup: cannot read {}", path.display()))?;
        ensure!(manifest.format == FORMAT, "the backup has format {}; use the release that made it", manifest.format);
        let is_inside = |shard: &ShardFile| !shard.file.contains('/');
        ensure!(manifest.shards.iter().all(is_inside), "{} names a file outside its folder", path.display());
        manifest.check_coverage().context("this is not a whole backup, though `import` takes single files")?;
        Ok(manifest)
    }

    fn check_coverage(&self) -> Result<()> {
        let mut covered = SlotSet::default();
        for shard in &self.shards {
            let slots = shard.slots.parse()?;
            let twice = covered.intersection(&slots);
            ensure!(twice.is_empty(), "two shards have the slots {twice}");
            covered = covered.union(&slots);
        }
        let missing = covered.complement();
        ensure!(missing.is_empty(), "no shard has the slots {missing}");
        Ok(())
    }
}
