//! The fsync of a folder, which every program needs after it creates or renames a file.

use std::fs::File;
use std::io;
use std::path::Path;

/// Makes the names in a folder survive a power cut.
pub fn folder(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network and FUSE file systems have no fsync for folders, and say so with `EINVAL`.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    }
}
