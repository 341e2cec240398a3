//! The part of the backlog that is older than the base, kept across a clean restart.
//!
//! A start fills the backlog from the tails. Right after a rewrite they are empty, and a replica that is only a little
//! behind would need a full sync.

use std::fs;
use std::io::{self, Read, Write};

use crc_fast::crc32_iscsi as checksum;

use super::Store;
use crate::log::History;
use crate::log::folder::Manifest;
use crate::{durable, space};

pub(super) const NAME: &str = "backlog.bin";

/// It is held in memory whole, and must not make the shutdown slow.
const LONGEST: u64 = 64 << 20;

impl Store {
    /// Keeps what replicas need whose logs reach the offset `oldest`.
    pub fn save_backlog(&self, oldest: u64) -> io::Result<()> {
        let Ok(Some(Manifest { base: Some(base), .. })) = self.folder.manifest() else { return Ok(()) };
        let end = base.history.end;
        let start = oldest.max(self.log.fanout.span().start).max(end.saturating_sub(LONGEST));
        if start >= end || !self.log.is_shared() || !self.log.writer.is_persistent() {
            return Ok(());
        }
        space::check(end - start + self.space_to_spare(), space::available_in(self.folder.path()))?;
        let Some(mut tap) = self.log.fanout.tap(start) else { return Ok(()) };
        let mut bytes = vec![0; (end - start) as usize];
        tap.read_exact(&mut bytes)?;
        bytes.extend(place(&base.history));
        bytes.extend(checksum(&bytes).to_le_bytes());
        durable::replace(&self.folder.path().join(NAME), |mut file| file.write_all(&bytes))
    }

    /// Call it when the log has just been restarted at its base. A file that is damaged or another base's is ignored.
    pub fn restore_backlog(&self) {
        let history = self.log.history();
        let Ok(file) = fs::read(self.folder.path().join(NAME)) else { return };
        let intact = file.split_last_chunk().filter(|(content, sum)| checksum(content).to_le_bytes() == **sum);
        if let Some(bytes) = intact.and_then(|(content, _)| content.strip_suffix(&place(&history)[..]))
            && let Some(start) = history.end.checked_sub(bytes.len() as u64)
        {
            self.log.fanout.restart_at(start);
            self.log.fanout.publish(bytes);
        }
    }
}

/// Names the end of a log: its era and its offset.
fn place(history: &History) -> Vec<u8> {
    [history.eras.last().map_or(0, |era| era.id), history.end].map(u64::to_le_bytes).concat()
}
