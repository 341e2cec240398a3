//! `dump.rdb`: one instant's data, in the oldest RDB version that holds it, so that Redis can load it too.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use picket_protocol::REDIS_VERSION;
use picket_protocol::resp::parse_integer;
use picket_rdb::write::{self, FileWriter};
use picket_rdb::{Reader, Record};

use super::Snapshot;
use crate::config::Settings;
use crate::durable::WriteBehind;
use crate::node::Node;
use crate::{clock, durable};

/// Redis's own `ctime` is in seconds.
const TIME_FIELD: &str = "picket-ctime-ms";

pub fn path(settings: &Settings) -> PathBuf {
    settings.dir.join(&settings.dbfilename)
}

/// What a file says of itself.
#[derive(Clone, Copy)]
pub struct Origin {
    pub is_picket: bool,
    pub began_at: SystemTime,
}

impl Origin {
    /// A file that cannot be read is as old as can be, and not Picket's.
    pub fn of(path: &Path) -> Self {
        let mut origin = Self { is_picket: false, began_at: SystemTime::UNIX_EPOCH };
        let Some(mut reader) = File::open(path).ok().and_then(|file| Reader::new(BufReader::new(file)).ok()) else {
            return origin;
        };
        while let Ok(Some(Record::Aux { name, value })) = reader.next_record() {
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

/// Replaces the file, and returns the engine's count of changes at the instant that it shows.
pub(super) fn save(node: &Node) -> io::Result<u64> {
    let (path, mut changes) = (path(&node.config.get()), 0);
    durable::replace(&path, |file| {
        changes = write_to(node, WriteBehind::new(file))?;
        keep_original(&path)
    })?;
    Ok(changes)
}

/// Fills an empty file.
pub(super) fn write_to(node: &Node, file: impl Write + Seek) -> io::Result<u64> {
    let (mut changes, mut is_whole, mut now) = (0, false, 0);
    let snapshot = Snapshot::begin_with(node, None, |engine| {
        (changes, is_whole, now) = (engine.change_count(), node.has_all_data(), clock::unix_ms());
    });
    if !is_whole {
        return Err(io::Error::other("the node has only part of its data for now"));
    }
    let (mut writer, mut facts) = (FileWriter::new(file)?, Vec::new());
    write::aux(&mut facts, "redis-ver", REDIS_VERSION.as_bytes());
    write::aux(&mut facts, "ctime", (now / 1000).to_string().as_bytes());
    write::aux(&mut facts, TIME_FIELD, now.to_string().as_bytes());
    writer.write_all(&facts)?;
    let version = snapshot.records(|bytes| writer.write_all(bytes))?;
    writer.finish(version)?;
    Ok(changes)
}

/// A file that Redis or Valkey wrote is the way back, so it is never overwritten.
fn keep_original(path: &Path) -> io::Result<()> {
    if !path.is_file() || Origin::of(path).is_picket {
        return Ok(());
    }
    let kept = durable::unused_name(path, "original");
    // With a link there is no moment without a snapshot, but not every file system has them.
    fs::hard_link(path, &kept).or_else(|_| fs::copy(path, &kept).map(drop))?;
    tracing::info!("keeping the snapshot that Picket did not write as {kept:?}");
    Ok(())
}
