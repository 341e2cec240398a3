//! The folder that a backup goes into. Nothing in it is ever overwritten, and a backup that fails leaves it empty.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Result, bail, ensure};
use picket_runtime::fsync;
use tempfile::NamedTempFile;

use super::manifest::{self, Manifest};

pub struct Folder {
    path: PathBuf,
    /// Locked, to keep a second backup out.
    _handle: File,
}

impl Folder {
    pub fn claim(path: &Path) -> Result<Self> {
        let path = path::absolute(path)?;
        let created = path.ancestors().take_while(|folder| !folder.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        // A new folder's name lasts only once its parent is synced.
        for parent in path.ancestors().skip(1).take(created) {
            fsync::folder(parent)?;
        }
        let handle = File::open(&path)?;
        // Some network file systems cannot lock a folder. The files' names then still keep two backups apart.
        if let Err(TryLockError::WouldBlock) = handle.try_lock() {
            bail!("another backup is being written there; name a new folder");
        }
        ensure!(fs::read_dir(&path)?.next().is_none(), "it is not empty; name a new folder");
        Ok(Self { path, _handle: handle })
    }

    /// A private file that is deleted again unless it is given to [`finish`](Self::finish).
    pub fn draft(&self) -> Result<NamedTempFile> {
        Ok(tempfile::Builder::new().prefix("unfinished-").tempfile_in(&self.path)?)
    }

    /// Takes one draft for each of the manifest's shards, and returns once all is on disk.
    pub fn finish(&self, manifest: &Manifest, drafts: Vec<NamedTempFile>) -> Result<()> {
        let mut listing = self.draft()?;
        writeln!(listing, "{}", serde_json::to_string_pretty(manifest)?)?;
        for (shard, draft) in manifest.shards.iter().zip(drafts) {
            self.publish(draft, &shard.file)?;
        }
        self.publish(listing, manifest::NAME)
    }

    fn publish(&self, draft: NamedTempFile, name: &str) -> Result<()> {
        draft.as_file().sync_all()?;
        draft.persist_noclobber(self.path.join(name))?;
        Ok(fsync::folder(&self.path)?)
    }
}
