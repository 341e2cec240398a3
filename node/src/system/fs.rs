//! Files and folders. Ask here rather than of a `Path`, whose own methods would go past the simulation's disks.

use std::fs::DirBuilder;
pub use std::fs::{
    File, create_dir, hard_link, metadata, read, read_dir, read_to_string, remove_dir_all, remove_file, rename,
};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

pub use picket_runtime::fsync::folder as sync_folder;
use rustix::fs::StatVfs;
pub use tempfile::tempfile_in as nameless_file_in;

/// Creates or empties a file that only its owner may read.
pub fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// Opens a file that exists, and leaves its content as it is.
pub fn open_for_writing(path: &Path) -> io::Result<File> {
    File::options().write(true).open(path)
}

/// Creates a folder that only its owner may enter.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

pub fn exists(path: &Path) -> bool {
    path.exists()
}

/// Unlike [`exists`], it is also true of a symbolic link that leads nowhere.
pub fn is_name_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn is_file(path: &Path) -> bool {
    path.is_file()
}

pub fn is_symlink(path: &Path) -> bool {
    path.is_symlink()
}

/// The bytes that this process may still write to a file's disk.
pub fn free_space(file: &File) -> u64 {
    usable(rustix::fs::fstatvfs(file).ok())
}

pub fn free_space_in(folder: &Path) -> u64 {
    usable(rustix::fs::statvfs(folder).ok())
}

/// Some file systems report no size at all. There, only a write can find out.
fn usable(disk: Option<StatVfs>) -> u64 {
    disk.filter(|disk| disk.f_blocks > 0).map_or(u64::MAX, |disk| {
        let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
        blocks.saturating_mul(disk.f_frsize)
    })
}
