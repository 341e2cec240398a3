//! A file system in memory that keeps, through a power cut, no more than it has promised.
//!
//! A file's bytes are safe once the file is fsynced, and a name once its folder is. Of the other changes to names, the
//! first few survive. Of the other bytes, any sectors may, and the rest of the file reads as zeros.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{one_in, random};

/// The folder that every disk has from the start.
pub const DATA_FOLDER: &str = "/picket-simulation";
const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Sound,
    /// No file can grow. As on a file system that copies on write, space that was reserved is no help.
    Full,
    /// Writes and fsyncs fail.
    Failing,
    /// Writes and fsyncs do not return.
    Hung,
}

#[derive(Default)]
pub struct Content {
    pub bytes: Vec<u8>,
    /// As of the last fsync.
    pub durable: Vec<u8>,
}

pub type Inode = Arc<Mutex<Content>>;

#[derive(Clone)]
pub enum Entry {
    Folder,
    File(Inode),
}

type Names = BTreeMap<String, Entry>;

/// Names that get a new meaning, or lose theirs, all at once.
type Change = Vec<(String, Option<Entry>)>;

pub struct Disk {
    pub condition: Condition,
    names: Names,
    durable_names: Names,
    /// What leads from `durable_names` to `names`, oldest first.
    unsynced: Vec<Change>,
}

impl Default for Disk {
    fn default() -> Self {
        Self::with(Names::from([(DATA_FOLDER.to_owned(), Entry::Folder)]))
    }
}

impl Disk {
    fn with(names: Names) -> Self {
        Self { condition: Condition::Sound, durable_names: names.clone(), names, unsynced: Vec::new() }
    }

    /// What a backup taken at this instant would hold.
    pub fn copy(&self) -> Self {
        let copy = |entry: &Entry| match entry {
            Entry::Folder => Entry::Folder,
            Entry::File(inode) => {
                let bytes = inode.lock().bytes.clone();
                Entry::File(Arc::new(Mutex::new(Content { durable: bytes.clone(), bytes })))
            }
        };
        Self::with(self.names.iter().map(|(name, entry)| (name.clone(), copy(entry))).collect())
    }

    pub fn get(&self, name: &str) -> io::Result<Entry> {
        self.names.get(name).cloned().ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// All that is in a folder, at any depth.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&String, &Entry)> {
        // `0` follows `/`.
        self.names.range(format!("{folder}/")..format!("{folder}0"))
    }

    pub fn add(&mut self, name: &str, entry: Entry) -> io::Result<()> {
        self.get(parent(name))?;
        if self.names.contains_key(name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.change(vec![(name.to_owned(), Some(entry))]);
        Ok(())
    }

    /// With all that is in it.
    pub fn remove(&mut self, name: &str) -> io::Result<()> {
        self.change(self.tree(name)?.into_iter().map(|(name, _)| (name, None)).collect());
        Ok(())
    }

    pub fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.get(parent(to))?;
        let moved =
            |(name, entry): (String, Entry)| [(format!("{to}{}", &name[from.len()..]), Some(entry)), (name, None)];
        self.change(self.tree(from)?.into_iter().flat_map(moved).collect());
        Ok(())
    }

    pub fn sync_folder(&mut self, folder: &str) {
        for change in self.unsynced.extract_if(.., |change| parent(&change[0].0) == folder) {
            apply(&mut self.durable_names, &change);
        }
    }

    pub(super) fn cut_power(&mut self) {
        let survivors = random(|rng| rng.usize(..=self.unsynced.len()));
        for change in self.unsynced.drain(..).take(survivors) {
            apply(&mut self.durable_names, &change);
        }
        self.names.clear();
        // A folder comes before what is in it.
        for (name, entry) in &self.durable_names {
            if name == DATA_FOLDER || self.names.contains_key(parent(name)) {
                self.names.insert(name.clone(), entry.clone());
            }
            if let Entry::File(inode) = entry {
                inode.lock().cut_power();
            }
        }
        self.durable_names = self.names.clone();
    }

    fn tree(&self, name: &str) -> io::Result<Vec<(String, Entry)>> {
        let inside = self.below(name).map(|(name, entry)| (name.clone(), entry.clone()));
        Ok([(name.to_owned(), self.get(name)?)].into_iter().chain(inside).collect())
    }

    fn change(&mut self, change: Change) {
        apply(&mut self.names, &change);
        self.unsynced.push(change);
    }
}

impl Content {
    fn cut_power(&mut self) {
        let lengths = [self.durable.len(), self.bytes.len()];
        let length = match lengths {
            [old, new] if old < new => random(|rng| rng.usize(old..=new)),
            _ => lengths[usize::from(one_in(2))],
        };
        let has_holes = one_in(2);
        self.durable.resize(length, 0);
        for (old, new) in self.durable.chunks_mut(SECTOR).zip(self.bytes.chunks(SECTOR)) {
            if !(has_holes && one_in(3)) {
                let common = old.len().min(new.len());
                old[..common].copy_from_slice(&new[..common]);
            }
        }
        self.bytes.clone_from(&self.durable);
    }
}

fn apply(names: &mut Names, change: &Change) {
    for (name, entry) in change {
        match entry {
            Some(entry) => names.insert(name.clone(), entry.clone()),
            None => names.remove(name),
        };
    }
}

pub fn parent(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(parent, _)| parent)
}
