//! The list of a backup's files. It is written last, so a folder without one is no backup.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const NAME: &str = "manifest.json";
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
    pub fn new(shards: Vec<ShardFile>) -> Self {
        Self { format: FORMAT, shards }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(&path)?)?);
        let manifest =
            read().with_context(|| format!("this is not a finished backup: cannot read {}", path.display()))?;
        ensure!(manifest.format == FORMAT, "the backup has format {}; use the release that made it", manifest.format);
        let is_inside = |shard: &ShardFile| !shard.file.contains('/');
        ensure!(manifest.shards.iter().all(is_inside), "{} names a file outside its folder", path.display());
        Ok(manifest)
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let mut file = create_private(&folder.join(NAME))?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        file.sync_all()?;
        Ok(File::open(folder)?.sync_all()?)
    }
}

pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}
