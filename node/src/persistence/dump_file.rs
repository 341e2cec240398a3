//! `dump.rdb`: one instant's data, in the oldest RDB version that holds it, so that Redis can load it too.

use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use picket_protocol::REDIS_VERSION;
use picket_protocol::resp::parse_integer;
use picket_protocol::topology::Assignment;
use picket_rdb::write::{self, FileWriter};
use picket_rdb::{Reader, Record};

use crate::config::Settings;
use crate::log::store::{DumpNote, Fingerprint};
use crate::log::{History, LogPoint};
use crate::shard::LocalShard;
use crate::snapshot::forecast::{self, Gauge};
use crate::snapshot::{Snapshot, Snapshots};
use crate::system::clock;
use crate::system::durable::{self, WriteBehind};
use crate::system::fs::{self, File};

/// Redis's own `ctime` is in seconds.
const TIME_FIELD: &str = "picket-ctime-ms";
const LOG_POINT_FIELD: &str = "picket-log-point";
const ASSIGNMENT_FIELD: &str = "picket-assignment";

pub fn path(settings: &Settings) -> PathBuf {
    settings.dir.join(&settings.dbfilename)
}

/// What a file says of itself.
#[derive(Clone, Copy)]
pub struct Origin {
    pub is_picket: bool,
    pub began_at: SystemTime,
    /// Where the log stood, even if it was not kept on disk.
    pub log_point: Option<LogPoint>,
    /// The last that the log held by then.
    pub assignment: Option<Assignment>,
}

impl Origin {
    /// A file that cannot be read is as old as can be, and not Picket's.
    pub fn of(path: &Path) -> Self {
        let mut origin = Self { is_picket: false, began_at: SystemTime::UNIX_EPOCH, log_point: None, assignment: None };
        let Some(mut reader) = File::open(path).ok().and_then(|file| Reader::new(BufReader::new(file)).ok()) else {
            return origin;
        };
        while let Ok(Some(Record::Aux { name, value })) = reader.next_record() {
            if name == LOG_POINT_FIELD.as_bytes() {
                origin.log_point = LogPoint::parse(&value);
            }
            if name == ASSIGNMENT_FIELD.as_bytes() {
                origin.assignment = serde_json::from_slice(&value).ok();
            }
            let unit = match &name[..] {
                b"ctime" => Duration::from_secs,
                name if name == TIME_FIELD.as_bytes() => Duration::from_millis,
                _ => continue,
            };
            let since_1970 = unit(parse_integer(&value).unwrap_or(0).unsigned_abs());
            origin.began_at = SystemTime::UNIX_EPOCH.checked_add(since_1970).unwrap_or(origin.began_at);
            origin.is_picket |= name == TIME_FIELD.as_bytes();
        }
        origin
    }
}

/// How things stood at the instant that a snapshot shows.
#[derive(Clone, Copy, Default)]
pub struct Cut {
    /// The engine's count of changes.
    pub changes: u64,
    log_end: u64,
    abandoned_base: Option<u64>,
}

/// Replaces the file.
pub(super) fn save(snapshots: &Snapshots) -> io::Result<Cut> {
    let LocalShard { log, store, .. } = &*snapshots.shard;
    let path = path(&snapshots.shard.config.get());
    let mut written = None;
    let replaced = durable::replace(&path, |file| {
        let cut = write_to(snapshots, file)?;
        file.sync_data()?;
        // A start goes by the log, so a power cut must not leave that behind the snapshot. The log reports its own faults.
        log.flush();
        _ = log.writer.sync();
        keep_unless_own(&snapshots.shard, &path)?;
        let note = DumpNote { file: Fingerprint::of(file)?, offset: cut.log_end, outdates: cut.abandoned_base };
        if note.outdates.is_some() {
            store.note_coming_dump(note);
        }
        written = Some((cut, note));
        Ok(())
    });
    // The file is in place even if only the last fsync has failed.
    if let Some((_, note)) = written.filter(|(_, note)| Fingerprint::at(&path) == Some(note.file)) {
        store.adopt_dump(note);
    }
    replaced?;
    let (cut, _) = written.expect("the file was filled");
    if let Some(base) = cut.abandoned_base {
        retire_outdated_log(&snapshots.shard, base);
    }
    Ok(cut)
}

/// Fills an empty file in the data folder, if there is room.
pub fn write_to(snapshots: &Snapshots, file: &File) -> io::Result<Cut> {
    let shard = &snapshots.shard;
    let spare = shard.store.space_to_spare();
    forecast::check_room(snapshots, spare)?;
    let mut cut = Cut::default();
    let mut is_whole = false;
    let mut now = 0;
    let mut history = History::default();
    let snapshot = Snapshot::begin_with(snapshots, None, |engine| {
        history = shard.log.history();
        let abandoned_base = shard.store.abandoned_base();
        cut = Cut { changes: engine.change_count(), log_end: shard.log.end(), abandoned_base };
        (is_whole, now) = (shard.has_all_data(), clock::unix_ms());
    });
    if !is_whole {
        return Err(io::Error::other("the node has only part of its data for now"));
    }
    let gauge = Gauge::start(shard);
    let mut writer = FileWriter::new(WriteBehind::new(file, spare))?;
    let mut facts = Vec::new();
    write::aux(&mut facts, "redis-ver", REDIS_VERSION.as_bytes());
    write::aux(&mut facts, "ctime", (now / 1000).to_string().as_bytes());
    write::aux(&mut facts, TIME_FIELD, now.to_string().as_bytes());
    if let Some(assignment) = history.assignment {
        write::aux(&mut facts, ASSIGNMENT_FIELD, &serde_json::to_vec(&assignment)?);
    }
    if let Some(point) = history.last_point() {
        write::aux(&mut facts, LOG_POINT_FIELD, point.to_string().as_bytes());
    }
    writer.write_all(&facts)?;
    let version = snapshot.records(|bytes| writer.write_all(bytes))?;
    writer.finish(version)?;
    gauge.finish(snapshots, file.metadata()?.len());
    Ok(cut)
}

/// A file that Redis or Valkey wrote is the way back, and any other that the data has not grown from may be the only
/// copy of what it holds. Neither is overwritten.
fn keep_unless_own(shard: &LocalShard, path: &Path) -> io::Result<()> {
    let is_picket = Origin::of(path).is_picket;
    if !fs::is_file(path) || is_picket && Fingerprint::at(path).is_some_and(|file| shard.store.owns_dump(file)) {
        return Ok(());
    }
    let kept = durable::keep(path, if is_picket { "kept" } else { "original" })?;
    if is_picket {
        tracing::warn!("this node's data is not known to include that in {path:?}, so the file is kept as {kept:?}");
    } else {
        tracing::info!("keeping the snapshot that Picket did not write as {kept:?}");
    }
    Ok(())
}

/// Sets a log aside that a snapshot has overtaken, unless `appendonly` has been switched on again meanwhile.
fn retire_outdated_log(shard: &LocalShard, base: u64) {
    if shard.config.get().appendonly {
        return;
    }
    let mut files = shard.store.files();
    if shard.store.abandoned_base() == Some(base) {
        match files.retire() {
            Ok(retired) => tracing::info!("the snapshot is newer than the log, which is now {retired:?}"),
            Err(error) => tracing::warn!("cannot set the outdated {:?} aside: {error}", shard.store.folder.path()),
        }
    }
}
