//! Replaces a file so that a crash at any point leaves either the old content or the new.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::log::folder;

/// `fill` writes the new content. A failure leaves no trace.
pub fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let replaced = folder::create(&draft).and_then(|file| {
        fill(&file)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    });
    replaced.inspect_err(|_| _ = fs::remove_file(&draft))?;
    File::open(path.with_file_name("."))?.sync_all()
}

/// `path.suffix` or, if that exists, `path.suffix-2` and so on.
pub fn unused_name(path: &Path, suffix: &str) -> PathBuf {
    let numbered = (2..).map(|number| path.with_added_extension(format!("{suffix}-{number}")));
    let mut names = std::iter::once(path.with_added_extension(suffix)).chain(numbered);
    names.find(|name| !name.exists()).expect("there is no end of numbers")
}
