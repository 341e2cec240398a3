//! Recognizes a log that fails only because the node was given other `databases` or `cluster-enabled` than it had.
//! Skipping what fails would then drop good data, put it into the wrong database, or bring deleted keys back.

use std::fs::File;
use std::io::{self, BufReader};

use picket_protocol::resp::{Args, parse_integer};
use picket_protocol::slot::CLUSTER_DATABASES;
use picket_rdb::{Reader, Record};

use crate::config::Settings;
use crate::log::folder::Folder;
use crate::log::listing;
use crate::log::reader::scan::{self, Stretch};
use crate::log::record::Kind;

#[derive(Debug, thiserror::Error)]
pub enum WrongLayout {
    #[error("the log uses databases as no cluster node can; set cluster-enabled back to no")]
    Cluster,
    #[error("the log is a cluster node's; set cluster-enabled back to yes")]
    NoCluster,
    #[error("the log uses database {0}; set databases back to {needed} or more", needed = .0 + 1)]
    TooFewDatabases(u64),
}

/// What a log takes for granted.
#[derive(Default)]
struct Needs {
    highest_database: u64,
    has_slots: bool,
    crosses_databases: bool,
}

/// Files that cannot be read have no say.
pub fn check(folder: &Folder, settings: &Settings) -> Result<(), WrongLayout> {
    let manifest = folder.manifest().ok().flatten();
    let unlisted = manifest.map(|manifest| folder.unlisted(&manifest)).unwrap_or_default();
    let mut needs = Needs::default();
    for (number, path) in folder.numbered_files().into_iter().filter(|file| !unlisted.contains(file)) {
        let Ok(file) = File::open(&path) else { continue };
        if path == folder.base_path(number) {
            needs.add_database(highest_database_in_snapshot(file));
        } else {
            needs.add_tail(&file);
        }
    }
    match needs.highest_database {
        highest if settings.cluster_enabled && (needs.crosses_databases || highest >= CLUSTER_DATABASES as u64) => {
            Err(WrongLayout::Cluster)
        }
        _ if settings.cluster_enabled => Ok(()),
        highest if highest >= settings.databases as u64 => Err(WrongLayout::TooFewDatabases(highest)),
        _ if needs.has_slots => Err(WrongLayout::NoCluster),
        _ => Ok(()),
    }
}

/// `None` if it is damaged, since a number may be what is wrong.
fn highest_database_in_snapshot(file: File) -> Option<u64> {
    let mut reader = Reader::new(BufReader::new(file)).ok()?;
    let mut highest = 0;
    while let Some(record) = reader.next_record().ok()? {
        if let Record::Key(key) = record {
            highest = highest.max(key.db);
        }
    }
    Some(highest)
}

impl Needs {
    fn add_database(&mut self, database: Option<u64>) {
        self.highest_database = self.highest_database.max(database.unwrap_or(0));
    }

    fn add_tail(&mut self, file: &File) {
        _ = scan::scan(file, 0, |stretch| {
            let Stretch::Records { run, .. } = stretch else { return io::Result::Ok(()) };
            for record in run.filter(|record| record.kind == Kind::Journal) {
                _ = listing::for_each_in_database(record.body, |database, command| {
                    self.add_command(database as u64, command);
                    Ok(())
                });
            }
            Ok(())
        });
    }

    fn add_command(&mut self, database: u64, command: Args<'_>) {
        let number = |index| parse_integer(command.get(index)?)?.try_into().ok();
        let name = command[0].to_ascii_uppercase();
        let other_database = match &name[..] {
            b"SWAPDB" => number(1).max(number(2)),
            b"MOVE" => number(2),
            b"COPY" => (3..command.len()).filter_map(number).max().filter(|&target| target != database),
            _ => None,
        };
        self.add_database(other_database.max(Some(database)));
        self.crosses_databases |= other_database.is_some();
        self.has_slots |= name == b"PICKET.DROPSLOTS";
    }
}
