//! How far a log was written, kept in shared memory: a killed process leaves it behind, and nothing that happens to
//! the log's volume changes it.
//!
//! It is a file with the offset (8 bytes) and then the path of the log's folder. The running node holds a lock on it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{Mode, OFlags};

use super::platform;

const PREFIX: &str = "picket-log-";

/// In place of an offset.
const INCOMPLETE: u64 = u64::MAX;

/// Witnesses stay after a clean shutdown too, to expose older copies of the folder. Each takes a page. When there are
/// this many, those of deleted folders are cleared out. No sooner, since another container's folder also looks deleted.
const CROWD: usize = 256;

pub enum Testimony {
    Absent,
    Written(u64),
    /// The log missed a record, or another process is writing it.
    Incomplete,
}

pub struct Witness {
    /// Mapped, because a system call for each write to the log would slow the node down.
    memory: MmapRaw,
    _lock: File,
}

impl Witness {
    pub fn ask(lineage: u64) -> Testimony {
        match path(lineage).and_then(|path| read(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Testimony::Absent,
            Err(_) | Ok((INCOMPLETE, _)) => Testimony::Incomplete,
            Ok((offset, _)) => Testimony::Written(offset),
        }
    }

    /// Takes over the witness of a lineage as it is, or makes one.
    pub fn summon(lineage: u64, folder: &Path) -> io::Result<Self> {
        let path = path(lineage)?;
        clear_out(&path.with_file_name("."));
        let in_context = |error: io::Error| io::Error::new(error.kind(), format!("cannot use {path:?}: {error}"));
        let mut file = lock(&path, OFlags::CREATE).map_err(in_context)?;
        if file.metadata()?.len() == 0 {
            file.write_all(&[&INCOMPLETE.to_ne_bytes(), folder.as_os_str().as_bytes()].concat()).map_err(in_context)?;
        }
        Ok(Self { memory: MmapOptions::new().len(size_of::<u64>()).map_raw(&file)?, _lock: file })
    }

    #[inline]
    #[allow(unsafe_code)]
    pub fn note_written(&self, offset: u64) {
        // SAFETY: The mapping starts on a page, is writable, and lives as long as `self`. Nothing else touches it in
        // this process, and the lock keeps other nodes away.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().cast()) }.store(offset, Release);
    }

    pub fn note_incomplete(&self) {
        self.note_written(INCOMPLETE);
    }
}

pub fn path(lineage: u64) -> io::Result<PathBuf> {
    let absent = || io::Error::new(io::ErrorKind::NotFound, "this system has no folder of shared memory");
    Ok(Path::new(platform::SHARED_MEMORY.ok_or_else(absent)?).join(format!("{PREFIX}{lineage:016x}")))
}

/// Every account may write to the folder, so only a plain file of this account's own will do.
fn lock(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() != 1 || metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it is not this account's own file"));
    }
    file.try_lock()?;
    Ok(file)
}

/// The offset and the folder of a witness that is not in use.
fn read(path: &Path) -> io::Result<(u64, PathBuf)> {
    let mut bytes = Vec::new();
    lock(path, OFlags::empty())?.read_to_end(&mut bytes)?;
    parse(&bytes)
}

fn parse(bytes: &[u8]) -> io::Result<(u64, PathBuf)> {
    let (offset, folder) = bytes.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((u64::from_ne_bytes(*offset), OsStr::from_bytes(folder).into()))
}

fn clear_out(shared_memory: &Path) {
    let entries = fs::read_dir(shared_memory).into_iter().flatten().flatten();
    let witnesses: Vec<_> =
        entries.filter(|entry| entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())).collect();
    if witnesses.len() < CROWD {
        return;
    }
    let is_own = |metadata: fs::Metadata| metadata.is_file() && metadata.uid() == rustix::process::geteuid().as_raw();
    for path in witnesses.iter().filter(|entry| entry.metadata().is_ok_and(is_own)).map(fs::DirEntry::path) {
        // The lock comes last. Held even for a moment, it would turn away a node that is just starting.
        let noted = fs::read(&path).and_then(|bytes| parse(&bytes));
        if noted.is_ok_and(|(_, folder)| matches!(folder.try_exists(), Ok(false)))
            && lock(&path, OFlags::empty()).is_ok()
        {
            _ = fs::remove_file(&path);
        }
    }
}
