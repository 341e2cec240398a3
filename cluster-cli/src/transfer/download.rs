//! Copies a running server's snapshot into a file, checking it and choosing among its keys on the way.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::Result;
use indicatif::MultiProgress;
use picket_protocol::topology::Address;
use picket_rdb::write::{self, Dialect, FileWriter};
use picket_rdb::{Key, Reader, Record, Version};
use picket_runtime::client::BlockingClient;
use picket_runtime::link::Secret;
use picket_runtime::psync::{Framing, Source};

use super::progress_bar;

/// A server says nothing, or only sends empty lines, for as long as it takes to make the snapshot.
const LEAST_TIMEOUT: Duration = Duration::from_secs(60);
const BUFFER_SIZE: usize = 256 << 10;

pub struct Download {
    pub address: Address,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub timeout: Duration,
    pub dialect: Dialect,
}

impl Download {
    /// Blocks until the file is complete, and returns how many keys `is_wanted` chose.
    pub fn run(&self, file: &File, bars: &MultiProgress, mut is_wanted: impl FnMut(&Key) -> bool) -> Result<u64> {
        let mut source = Source(BlockingClient::connect(self.address.endpoint(), self.timeout.max(LEAST_TIMEOUT))?);
        if let Some(password) = &self.password {
            source.log_in(self.user.as_deref(), password.expose())?;
        }
        source.request_snapshot()?;
        let framing = source.begin_snapshot()?;
        let total = if let Framing::Length(total) = framing { Some(total) } else { None };
        let bar = bars.add(progress_bar(format!("reading {}", self.address), total));

        let mut reader = Reader::new(bar.wrap_read(source.0.input()))?;
        let mut writer = BufWriter::with_capacity(BUFFER_SIZE, FileWriter::new(file)?);
        let mut encoded = Vec::new();
        let mut version = Version::REDIS_5;
        let mut db = None;
        let mut keys = 0;
        while let Some(record) = reader.next_record()? {
            encoded.clear();
            match record {
                Record::Key(key) if is_wanted(&key) => {
                    if db.replace(key.db) != Some(key.db) {
                        write::select_db(&mut encoded, key.db as usize);
                    }
                    version = version.max(write::record(&mut encoded, &key, self.dialect));
                    keys += 1;
                }
                Record::FunctionLibrary(code) => {
                    write::function_library(&mut encoded, &code);
                    version = version.max(Version::REDIS_7_0);
                }
                _ => {}
            }
            writer.write_all(&encoded)?;
        }
        writer.into_inner().map_err(|error| error.into_error())?.finish(version)?;
        drop(reader);
        source.end_snapshot(framing)?;
        Ok(keys)
    }
}
