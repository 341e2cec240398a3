//! Recognizes a log that fails only because the node was given fewer databases than it had. Skipping what fails would
//! then drop good data, or put it into the wrong database.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use picket_protocol::resp::{Args, parse_integer};
use picket_rdb::{Reader, Record};

use crate::config::Settings;
use crate::log::folder::Folder;
use crate::log::listing;
use crate::log::reader::scan::{self, Stretch};
use crate::log::record::Kind;

#[derive(Debug, thiserror::Error)]
pub enum TooFewDatabases {
    #[error("the log uses database {0}, and a cluster node has only database 0; set cluster-enabled back to no")]
    InCluster(u64),
    #[error("the log uses database {0}; set databases back to {needed} or more", needed = .0 + 1)]
    Configured(u64),
}

/// Files that cannot be read have no say.
pub fn check(folder: &Folder, settings: &Settings) -> Result<(), TooFewDatabases> {
    let manifest = folder.manifest().ok().flatten();
    let unlisted = manifest.map(|manifest| folder.unlisted(&manifest)).unwrap_or_default();
    let highest_in = |(number, path)| {
        let file = File::open(&path).ok()?;
        if path == folder.base_path(number) {
            in_snapshot(Reader::new(BufReader::new(file)).ok()?)
        } else {
            in_tail(&file)
        }
    };
    let files = folder.numbered_files().into_iter().filter(|file| !unlisted.contains(file));
    let highest = files.filter_map(highest_in).max().unwrap_or(0);
    if settings.cluster_enabled && highest > 0 {
        Err(TooFewDatabases::InCluster(highest))
    } else if highest >= settings.databases as u64 {
        Err(TooFewDatabases::Configured(highest))
    } else {
        Ok(())
    }
}

/// `None` if it is damaged, since a number may be what is wrong.
fn in_snapshot(mut reader: Reader<impl BufRead>) -> Option<u64> {
    let mut highest = 0;
    while let Some(record) = reader.next_record().ok()? {
        if let Record::Key(key) = record {
            highest = highest.max(key.db);
        }
    }
    Some(highest)
}

fn in_tail(file: &File) -> Option<u64> {
    let mut highest = None;
    let visit = |stretch: Stretch<'_>| {
        let Stretch::Records { run, .. } = stretch else { return io::Result::Ok(()) };
        for record in run.filter(|record| record.kind == Kind::Journal) {
            _ = listing::for_each_command(record.body, |command| {
                highest = highest.max(in_command(command));
                Ok(())
            });
        }
        Ok(())
    };
    _ = scan::scan(file, 0, visit);
    highest
}

fn in_command(command: Args<'_>) -> Option<u64> {
    let number = |index| parse_integer(command.get(index)?)?.try_into().ok();
    match &command.get(0)?.to_ascii_uppercase()[..] {
        b"SELECT" => number(1),
        b"SWAPDB" => number(1).max(number(2)),
        b"MOVE" => number(2),
        b"COPY" => (3..command.len()).filter_map(number).max(),
        _ => None,
    }
}
