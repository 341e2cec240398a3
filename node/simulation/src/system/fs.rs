//! Files and folders, on the current machine's [disk](crate::kernel::disk).

use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use crate::kernel::disk::{self, Condition, Disk, Entry, Inode};
use crate::kernel::{machine, scheduler, up_to};

const LONGEST_FSYNC: Duration = Duration::from_millis(2);
/// How soon a call notices that its disk hangs no longer.
const HANG_POLL: Duration = Duration::from_millis(20);
const FREE_SPACE: u64 = 100 << 30;

pub struct File {
    inode: Inode,
    position: AtomicU64,
}

pub struct Metadata {
    len: u64,
}

pub struct DirEntry(PathBuf);

impl File {
    fn of(inode: Inode) -> Self {
        Self { inode, position: AtomicU64::new(0) }
    }

    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        match lookup(path.as_ref())? {
            Entry::File(inode) => Ok(Self::of(inode)),
            Entry::Folder => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        Ok(Metadata { len: self.len() })
    }

    pub fn set_len(&self, len: u64) -> io::Result<()> {
        begin_change()?;
        self.inode.lock().bytes.resize(len as usize, 0);
        Ok(())
    }

    /// It does not cover what is written while it runs.
    pub fn sync_data(&self) -> io::Result<()> {
        let covered = self.inode.lock().bytes.clone();
        scheduler::sleep(up_to(LONGEST_FSYNC));
        begin_change()?;
        self.inode.lock().durable = covered;
        Ok(())
    }

    fn len(&self) -> u64 {
        self.inode.lock().bytes.len() as u64
    }

    fn advance(&self, count: usize) -> usize {
        self.position.fetch_add(count as u64, Relaxed);
        count
    }
}

impl FileExt for File {
    fn read_at(&self, out: &mut [u8], offset: u64) -> io::Result<usize> {
        self.inode.lock().bytes.get(offset as usize..).unwrap_or_default().read(out)
    }

    fn write_at(&self, new: &[u8], offset: u64) -> io::Result<usize> {
        let condition = begin_change()?;
        let bytes = &mut self.inode.lock().bytes;
        let range = offset as usize..offset as usize + new.len();
        if range.end > bytes.len() {
            if condition == Condition::Full {
                return Err(ErrorKind::StorageFull.into());
            }
            bytes.resize(range.end, 0);
        }
        bytes[range].copy_from_slice(new);
        Ok(new.len())
    }
}

impl Read for &File {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.read_at(out, self.position.load(Relaxed)).map(|count| self.advance(count))
    }
}

impl Write for &File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_at(bytes, self.position.load(Relaxed)).map(|count| self.advance(count))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.len().checked_add_signed(step),
            SeekFrom::Current(step) => self.position.load(Relaxed).checked_add_signed(step),
        };
        let position = position.ok_or(ErrorKind::InvalidInput)?;
        self.position.store(position, Relaxed);
        Ok(position)
    }
}

impl Read for File {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        (&*self).read(out)
    }
}

impl Write for File {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        (&*self).seek(to)
    }
}

impl Metadata {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn modified(&self) -> io::Result<SystemTime> {
        Err(ErrorKind::Unsupported.into())
    }
}

impl DirEntry {
    pub fn path(&self) -> PathBuf {
        self.0.clone()
    }
}

pub fn create(path: &Path) -> io::Result<File> {
    if let Ok(file) = File::open(path) {
        return file.set_len(0).and(Ok(file));
    }
    let inode = Inode::default();
    change(|disk| disk.add(name(path), Entry::File(inode.clone())))?;
    Ok(File::of(inode))
}

pub fn open_for_writing(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub fn nameless_file_in(_folder: &Path) -> io::Result<File> {
    begin_change().map(|_| File::of(Inode::default()))
}

pub fn metadata(path: impl AsRef<Path>) -> io::Result<Metadata> {
    File::open(path)?.metadata()
}

pub fn read(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    File::open(path).map(|file| file.inode.lock().bytes.clone())
}

pub fn read_to_string(path: impl AsRef<Path>) -> io::Result<String> {
    String::from_utf8(read(path)?).map_err(io::Error::other)
}

pub fn read_dir(folder: impl AsRef<Path>) -> io::Result<impl Iterator<Item = io::Result<DirEntry>>> {
    lookup(folder.as_ref())?;
    let folder = name(folder.as_ref());
    let entries: Vec<_> = machine::with_own(|machine| {
        let names = machine.disk.below(folder).map(|(name, _)| name);
        names.filter(|name| disk::parent(name) == folder).map(|name| Ok(DirEntry(name.into()))).collect()
    });
    Ok(entries.into_iter())
}

pub fn create_dir(path: &Path) -> io::Result<()> {
    change(|disk| disk.add(name(path), Entry::Folder))
}

pub use self::{create_dir as create_private_dir, exists as is_name_taken, remove_file as remove_dir_all};

pub fn hard_link(original: &Path, link: &Path) -> io::Result<()> {
    change(|disk| disk.add(name(link), disk.get(name(original))?))
}

pub fn remove_file(path: impl AsRef<Path>) -> io::Result<()> {
    lookup(path.as_ref())?;
    change(|disk| disk.remove(name(path.as_ref())))
}

pub fn rename(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    change(|disk| disk.rename(name(from.as_ref()), name(to.as_ref())))
}

pub fn sync_folder(path: &Path) -> io::Result<()> {
    lookup(path)?;
    scheduler::sleep(up_to(LONGEST_FSYNC));
    change(|disk| {
        disk.sync_folder(name(path));
        Ok(())
    })
}

pub fn exists(path: &Path) -> bool {
    lookup(path).is_ok()
}

pub fn is_file(path: &Path) -> bool {
    File::open(path).is_ok()
}

pub fn is_symlink(_path: &Path) -> bool {
    false
}

pub fn free_space(_file: &File) -> u64 {
    free_space_in(Path::new(disk::DATA_FOLDER))
}

pub fn free_space_in(_folder: &Path) -> u64 {
    if condition() == Condition::Full { 0 } else { FREE_SPACE }
}

fn name(path: &Path) -> &str {
    path.to_str().expect("the node's own names are text").trim_end_matches("/.")
}

fn lookup(path: &Path) -> io::Result<Entry> {
    machine::with_own(|machine| machine.disk.get(name(path)))
}

fn condition() -> Condition {
    machine::with_own(|machine| machine.disk.condition)
}

fn change(change: impl FnOnce(&mut Disk) -> io::Result<()>) -> io::Result<()> {
    begin_change()?;
    machine::with_own(|machine| change(&mut machine.disk))
}

/// Waits for as long as the disk hangs, and says how it is then.
fn begin_change() -> io::Result<Condition> {
    loop {
        if scheduler::current().is_dead {
            return Err(io::Error::other("the process is dead"));
        }
        scheduler::assert_may_block();
        match condition() {
            Condition::Hung => scheduler::sleep(HANG_POLL),
            Condition::Failing => return Err(io::Error::other("Input/output error")),
            condition => return Ok(condition),
        }
    }
}
