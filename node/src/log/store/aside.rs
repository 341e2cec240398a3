//! Keeps what the node is about to stop using, wherever nothing proves that the data it goes on with includes it.

use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use super::Files;
use crate::log::folder::{Folder, Manifest, TailEntry};
use crate::log::listing;
use crate::log::reader::Ending;
use crate::log::reader::scan::{self, Stretch};
use crate::system::fs::{self, File};
use crate::system::{clock, durable};

impl Files<'_> {
    /// Makes a data folder `REASON-TIME`, within this one, with the log as it is. Returns `None` if there is no log.
    ///
    /// It links the files, so it needs no space until they are replaced. Call it before new ones are created. If the
    /// log is [resumed](Files::resume) instead, the folder is removed again.
    ///
    /// If the log is off, `dump.rdb` is the copy that matters. The save that replaces it will keep it.
    pub fn keep_aside(&mut self, reason: &str) -> io::Result<Option<PathBuf>> {
        let folder = &self.store.folder;
        let log = &self.store.log;
        log.flush();
        if log.writer.sync().is_err() || !log.writer.is_persistent() {
            *self.store.dump.lock() = None;
        }
        let mut files: Vec<_> = folder.numbered_files().into_iter().map(|(_, path)| path).collect();
        if self.kept.is_none() && !files.is_empty() {
            files.extend(Some(folder.manifest_path()).filter(|path| fs::exists(path)));
            let kept = link_into_new_folder(folder, reason, &files)?;
            tracing::warn!("the log is about to be replaced, and is kept in the data folder {kept:?}");
            self.kept = Some(kept);
        }
        Ok(self.kept.clone())
    }

    /// Comes before any new file is created.
    pub(super) fn keep_if_disowned(&mut self) -> io::Result<()> {
        if self.store.is_disowned.load(SeqCst) {
            self.keep_aside("replaced")?;
            self.store.is_disowned.store(false, SeqCst);
        }
        Ok(())
    }

    /// Undoes [`Files::keep_aside`] until the next attempt. Two logs must not go on appending to one file.
    pub(super) fn take_back(&mut self) {
        let Some(kept) = self.kept.take() else { return };
        self.store.is_disowned.store(true, SeqCst);
        match fs::remove_dir_all(&kept) {
            Ok(()) => tracing::info!("the log stays in use after all, so {kept:?} is gone again"),
            Err(error) => tracing::warn!("cannot remove {kept:?}, which shares its files with the log: {error}"),
        }
    }

    /// Renames the folder of a log that is not in use, so that no later start can bring its data back.
    pub fn retire(&mut self) -> io::Result<PathBuf> {
        let folder = self.store.folder.path();
        let retired = durable::unused_name(folder, "outdated");
        fs::rename(folder, &retired)?;
        self.remember(Manifest::default());
        durable::sync_name(&retired).and(Ok(retired))
    }

    /// Deals with the files that the manifest does not name. Call it once, at the start.
    ///
    /// A crash leaves files that were replaced, and new ones that were never finished. Anything else may be the real
    /// log, as when an older manifest was copied over its own, and is moved out of the way.
    pub fn tidy(&mut self) -> io::Result<()> {
        let folder = &self.store.folder;
        let Ok(Some(manifest)) = folder.manifest() else { return Ok(()) };
        let mut unexplained = folder.unlisted(&manifest);
        unexplained.retain(|(number, _)| !manifest.replaced.contains(number));
        let mut holds_data = false;
        for (number, path) in &unexplained {
            let file = File::open(path)?;
            let is_tail = *path == folder.tail_path(*number);
            holds_data |= if is_tail { scan::has_records(&file, 0)? } else { is_whole_snapshot(file) };
        }
        if holds_data {
            let files: Vec<_> = unexplained.into_iter().map(|(_, path)| path).collect();
            let kept = link_into_new_folder(folder, "unlisted", &files)?;
            tracing::warn!(
                "{:?} had files with data that its manifest does not name; they are in {kept:?}",
                folder.path()
            );
        }
        folder.sweep(&manifest, |_| true);
        Ok(())
    }

    /// Copies what follows `ending` in the tail at `path`, and the `later` tails, if there are whole records in that.
    pub(super) fn keep_trimmed(&self, path: &Path, ending: &Ending, later: &[TailEntry]) -> io::Result<()> {
        let folder = &self.store.folder;
        let later = later.iter().map(|tail| (folder.tail_path(tail.number), 0));
        let mut parts = Vec::new();
        for (path, start) in [(path.to_owned(), ending.file_len)].into_iter().chain(later) {
            let file = File::open(path)?;
            if scan::has_records(&file, start)? {
                parts.push((file, start));
            }
        }
        if parts.is_empty() {
            return Ok(());
        }
        let text = folder.data_folder().join(format!("trimmed-{}.txt", clock::unix_ms()));
        durable::replace(&text.with_extension("bin"), |mut bytes| {
            parts.iter().try_for_each(|&(ref file, start)| {
                let mut file: &File = file;
                file.seek(SeekFrom::Start(start))?;
                io::copy(&mut file, &mut bytes).map(drop)
            })
        })?;
        let bytes = File::open(text.with_extension("bin"))?;
        durable::replace(&text, |file| list_trimmed(&bytes, file))?;
        tracing::warn!("the log has whole records after a gap, which cannot be applied; they are listed in {text:?}");
        Ok(())
    }
}

fn list_trimmed(bytes: &File, out: &File) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    writeln!(out, "# Records that came after a gap in the log. The offsets are those in the .bin file of this name.")?;
    scan::scan(bytes, 0, |stretch| match stretch {
        Stretch::Junk(bytes) => {
            writeln!(out, "# offset {}: {} bytes are no record", bytes.start, bytes.end - bytes.start)
        }
        Stretch::Records { mut byte, run } => {
            for record in run {
                listing::write_record(&mut out, byte, record)?;
                byte += record.encoded_len() as u64;
            }
            Ok(())
        }
    })?;
    out.flush()
}

fn link_into_new_folder(log: &Folder, reason: &str, files: &[PathBuf]) -> io::Result<PathBuf> {
    let data_folder = log.data_folder().join(format!("{reason}-{}", clock::unix_ms()));
    fs::create_private_dir(&data_folder)?;
    let link_all = || {
        let copy = Folder::within(&data_folder);
        copy.create()?;
        for file in files {
            durable::link_or_copy(file, &copy.path().join(file.file_name().expect("it is a file")))?;
        }
        fs::sync_folder(copy.path())?;
        durable::sync_name(&data_folder)
    };
    link_all().inspect_err(|_| _ = fs::remove_dir_all(&data_folder))?;
    Ok(data_folder)
}

fn is_whole_snapshot(file: File) -> bool {
    let Ok(mut reader) = picket_rdb::Reader::new(BufReader::new(file)) else { return false };
    loop {
        match reader.next_record() {
            Ok(Some(_)) => {}
            end => return end.is_ok(),
        }
    }
}
