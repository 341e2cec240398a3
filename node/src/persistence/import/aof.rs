//! Finds and loads Redis's append-only files: one file up to Redis 6, and a folder with a manifest since.

use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use picket_protocol::resp::split_words;

use super::replayer::Replayer;
use super::{ImportError, READ_BUFFER};
use crate::config::Settings;
use crate::shard::LocalShard;
use crate::snapshot;
use crate::system::fs::{self, File};

/// The files in the order in which they are loaded; none if the folder has no append-only file.
pub fn find(settings: &Settings) -> Result<Vec<PathBuf>, ImportError> {
    let folder = settings.dir.join(&settings.appenddirname);
    let manifest = folder.join(format!("{}.manifest", settings.appendfilename));
    let has_content = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some());
    if has_content {
        let names = fs::read(&manifest).and_then(|text| parse_manifest(&text)).map_err(ImportError::at(&manifest))?;
        return Ok(names.iter().map(|name| folder.join(name)).collect());
    }
    Ok(Some(settings.dir.join(&settings.appendfilename)).filter(|file| fs::exists(file)).into_iter().collect())
}

/// Each line is pairs of words, such as `file appendonly.aof.1.base.rdb seq 1 type b`.
fn parse_manifest(text: &[u8]) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii)) {
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let words = split_words(line).unwrap_or_default();
        let field = |key: &[u8]| str::from_utf8(&words.chunks_exact(2).find(|pair| pair[0] == key)?[1]).ok();
        match (field(b"file").filter(|name| !name.contains('/')), field(b"type")) {
            (Some(base), Some("b")) => names.insert(0, base.into()),
            (Some(increment), Some("i")) => names.push(increment.into()),
            (Some(_history), Some("h")) => {}
            _ => return Err(io::Error::other(format!("line {number} does not name a file and its type"))),
        }
    }
    if names.is_empty() { Err(io::Error::other("it names no file")) } else { Ok(names) }
}

pub fn load(shard: &LocalShard, files: &[PathBuf]) -> Result<(), ImportError> {
    for (count, path) in (1..).zip(files) {
        load_file(shard, path, count == files.len()).map_err(ImportError::at(path))?;
    }
    Ok(())
}

/// A file is a snapshot, commands, or the one and then the other.
fn load_file(shard: &LocalShard, path: &Path, is_last: bool) -> io::Result<()> {
    let mut file = BufReader::with_capacity(READ_BUFFER, File::open(path)?);
    if picket_rdb::has_header(file.fill_buf()?) {
        snapshot::load(shard, &mut file)?;
    }
    let mut offset = file.stream_position()?;
    let mut replayer = Replayer::new(shard);
    while replayer.read(&mut file)? {
        offset += replayer.run().map_err(|error| io::Error::other(format!("{error} (soon after byte {offset})")))?;
    }
    match replayer.discard_unfinished() {
        0 => {}
        bytes if is_last => tracing::warn!("left out {bytes} bytes of a command that a crash cut short in {path:?}"),
        _ => return Err(io::Error::other(format!("it ends in the middle of a command, at byte {offset}"))),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_gives_its_base_first_and_no_history() {
        let text =
            b"file old seq 1 type h\r\nfile \"a b\" seq 2 type i startoffset 5\n# note\ntype b file base seq 2\n";
        assert_eq!(parse_manifest(text).unwrap(), ["base", "a b"]);
        for bad in ["", "file ../x seq 1 type b", "file x seq 1", "file \"x type b"] {
            assert!(parse_manifest(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
