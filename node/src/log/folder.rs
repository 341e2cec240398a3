//! The log's files: one manifest that names a base snapshot and the tails that follow it.
//!
//! Replacing the manifest is the only step that changes what a restart loads.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::History;
use super::tail::{FORMAT, OLDEST_FORMAT};
use crate::system::{durable, fs};

const NAME: &str = "log";
const MANIFEST: &str = "manifest.json";

/// Why a log cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot use {path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0:?} is missing")]
    Missing(PathBuf),
    #[error("{path:?} cannot be loaded: {reason}")]
    Unreadable { path: PathBuf, reason: String },
    #[error("{path:?} is damaged at offset {byte}")]
    Damaged { path: PathBuf, byte: u64 },
    /// Whoever was given its records could not use one.
    #[error("{path:?} cannot be loaded: {cause}")]
    Refused { path: PathBuf, cause: io::Error },
    #[error("{path:?} has format {format}, and this release reads up to {FORMAT}; start the release that wrote it")]
    Format { path: PathBuf, format: u32 },
}

impl LogError {
    /// Names the file that an error is about.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing(path.into()),
            _ => Self::Io { path: path.into(), cause },
        }
    }

    pub fn unreadable(path: &Path, reason: impl ToString) -> Self {
        Self::Unreadable { path: path.into(), reason: reason.to_string() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// `None` until the first snapshot is complete.
    pub base: Option<Base>,
    pub tails: Vec<TailEntry>,
    /// The numbers of the files that these took the place of. A crash may have left them, and they can be deleted.
    #[serde(default)]
    pub replaced: Vec<u64>,
}

impl Manifest {
    /// The numbers of its base and its tails.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.base.iter().map(|base| base.number).chain(self.tails.iter().map(|tail| tail.number))
    }
}

/// A snapshot in RDB format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub number: u64,
    /// The log up to the instant that it shows.
    pub history: History,
    /// The offset at which the first tail starts, for a salvage that cannot read its header. `None` in format 1.
    #[serde(default)]
    pub tail_start: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TailEntry {
    pub number: u64,
    /// Whether its header and all before it are known to be on the disk. Until then a gap is a crash, not damage.
    pub is_anchored: bool,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// The `log` folder of a data folder.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn within(data_folder: &Path) -> Self {
        Self(data_folder.join(NAME))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn data_folder(&self) -> &Path {
        self.0.parent().expect("it lies within a data folder")
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.0.join(MANIFEST)
    }

    pub fn base_path(&self, number: u64) -> PathBuf {
        self.0.join(format!("base-{number}.rdb"))
    }

    pub fn tail_path(&self, number: u64) -> PathBuf {
        self.0.join(format!("tail-{number}.log"))
    }

    /// `None` if there has never been a log here.
    pub fn manifest(&self) -> Result<Option<Manifest>, LogError> {
        let path = self.manifest_path();
        let json = match fs::read(&path) {
            // The log may be on a volume that is not mounted yet.
            Err(cause) if fs::is_symlink(&self.0) && !fs::exists(&self.0) => {
                return Err(LogError::Io { path: self.0.clone(), cause });
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.numbered_files().is_empty() => {
                return Ok(None);
            }
            outcome => outcome.map_err(LogError::at(&path))?,
        };
        let parse = |json| serde_json::from_slice::<Versioned<serde_json::Value>>(json);
        match parse(&json).map_err(|error| LogError::unreadable(&path, error))? {
            Versioned { format: OLDEST_FORMAT..=FORMAT, content } => {
                serde_json::from_value(content).map_err(|error| LogError::unreadable(&path, error))
            }
            Versioned { format, .. } => Err(LogError::Format { path, format }),
        }
    }

    /// Makes the folder, unless it exists.
    pub fn create(&self) -> io::Result<()> {
        if fs::exists(&self.0) {
            return Ok(());
        }
        fs::create_dir(&self.0)?;
        durable::sync_name(&self.0)
    }

    /// Makes `manifest`, and the names of all files created before, survive a power cut.
    pub fn save(&self, manifest: &Manifest) -> io::Result<()> {
        self.create()?;
        fs::sync_folder(&self.0)?;
        self.replace(MANIFEST, &Versioned { format: FORMAT, content: manifest })
    }

    /// Replaces a small JSON file in one durable step.
    pub fn replace(&self, name: &str, content: &impl Serialize) -> io::Result<()> {
        durable::replace(&self.0.join(name), |mut file| file.write_all(&serde_json::to_vec_pretty(content)?))
    }

    /// What [`Folder::replace`] wrote, if it is there and can be read.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(name)).ok()?).ok()
    }

    /// Deletes a small file, if it is there. That needs no free space.
    pub fn remove(&self, name: &str) {
        delete(&self.0.join(name));
    }

    /// A number that no file here has.
    pub fn next_number(&self) -> u64 {
        self.numbered_files().iter().map(|(number, _)| number + 1).max().unwrap_or(1)
    }

    /// Deletes those of the bases and tails that `manifest` does not name whose number is known to be litter.
    pub fn sweep(&self, manifest: &Manifest, is_litter: impl Fn(u64) -> bool) {
        for (_, path) in self.unlisted(manifest).iter().filter(|(number, _)| is_litter(*number)) {
            delete(path);
        }
    }

    /// The bases and tails that `manifest` does not name, with their numbers.
    pub fn unlisted(&self, manifest: &Manifest) -> Vec<(u64, PathBuf)> {
        let named = self.files_of(manifest);
        self.numbered_files().into_iter().filter(|(_, path)| !named.contains(path)).collect()
    }

    fn files_of(&self, manifest: &Manifest) -> Vec<PathBuf> {
        let base = manifest.base.iter().map(|base| self.base_path(base.number));
        base.chain(manifest.tails.iter().map(|tail| self.tail_path(tail.number))).collect()
    }

    /// All bases and tails, with their numbers.
    pub fn numbered_files(&self) -> Vec<(u64, PathBuf)> {
        let numbered = |path: PathBuf| {
            let number = path.file_stem()?.to_str()?.split_once('-')?.1.parse().ok()?;
            [self.base_path(number), self.tail_path(number)].contains(&path).then_some((number, path))
        };
        fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(|entry| numbered(entry.path())).collect()
    }
}

pub(super) fn delete(path: &Path) {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot delete {path:?}: {error}");
    }
}
