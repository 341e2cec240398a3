//! `PICKET.FILES`: the files that the node has kept for its operator, and will never delete.

use std::ffi::OsStr;
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use picket_engine::command::{Call, Command, Family, Flags, Group, Outcome};

use crate::config::Settings;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("picket.files", 1, files, "Returns `kind path bytes` for each file that was kept.")
        .admin()
        .with(Flags::NO_MULTI)],
};

/// These are named `KIND-TIME`, with or without an extension.
const DATED: [&str; 7] = ["unreplicated", "set-aside", "trimmed", "salvage", "damaged", "replaced", "unlisted"];
/// These are named after what they once were, with `.KIND` or `.KIND-NUMBER` added.
const RENAMED: [&str; 3] = ["original", "kept", "outdated"];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kept {
    path: PathBuf,
    kind: &'static str,
    bytes: u64,
}

fn files(call: &mut Call) -> Outcome {
    let node = super::node(call);
    call.defer(|mut reply| async move {
        match node.shard.off_thread(|shard| list(&shard.config.get())).await {
            Ok(files) => {
                reply.array(3 * files.len());
                for Kept { path, kind, bytes } in files {
                    reply.bulk(kind);
                    reply.bulk(path.as_os_str().as_encoded_bytes());
                    reply.integer(bytes.cast_signed());
                }
            }
            Err(error) => reply.error(format!("ERR cannot list the data folder: {error}")),
        }
        reply
    });
    Ok(())
}

fn list(settings: &Settings) -> io::Result<Vec<Kept>> {
    let mut files = kept_in(&path::absolute(&settings.dir)?)?;
    if let Some(acl_file) = &settings.aclfile {
        // It may lie among files that are not this node's, in a folder that the node may not list.
        let acl_file = path::absolute(acl_file)?;
        let beside = acl_file.parent().and_then(|folder| kept_in(folder).ok()).unwrap_or_default();
        files.extend(beside.into_iter().filter(|kept| kept.path.file_stem() == acl_file.file_name()));
    }
    files.sort();
    files.dedup();
    Ok(files)
}

fn kept_in(folder: &Path) -> io::Result<Vec<Kept>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(kind) = kind_of(&path) {
            files.push(Kept { kind, bytes: size_of(&path), path });
        }
    }
    Ok(files)
}

fn kind_of(path: &Path) -> Option<&'static str> {
    let is_numbered = |name: &str, kind: &str| {
        name.rsplit_once('-').is_some_and(|(prefix, number)| prefix == kind && number.parse::<u64>().is_ok())
    };
    let stem = path.file_stem().and_then(OsStr::to_str).unwrap_or_default();
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
    let dated = DATED.into_iter().find(|kind| is_numbered(stem, kind));
    dated.or_else(|| RENAMED.into_iter().find(|kind| extension == *kind || is_numbered(extension, kind)))
}

/// Of a file, or of all that is in a folder. It follows no symbolic link, and counts nothing that it cannot read.
fn size_of(path: &Path) -> u64 {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            fs::read_dir(path).into_iter().flatten().flatten().map(|entry| size_of(&entry.path())).sum()
        }
        found => found.map_or(0, |file| file.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kept_files_are_told_from_those_in_use() {
        let kind = |name: &str| kind_of(Path::new(name));
        assert_eq!(kind("unreplicated-17.txt"), Some("unreplicated"));
        assert_eq!(kind("set-aside-17.rdb"), Some("set-aside"));
        assert_eq!(kind("damaged-17"), Some("damaged"));
        assert_eq!(kind("dump.rdb.kept-2"), Some("kept"));
        assert_eq!(kind("log.outdated"), Some("outdated"));
        for name in ["dump.rdb", "log", "kept", "replaced-by-hand", "set-aside-17.rdb.picket-draft"] {
            assert_eq!(kind(name), None, "{name}");
        }
    }
}
