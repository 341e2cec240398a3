//! The part of the backlog that is older than the base, kept across a clean restart.
//!
//! A start fills the backlog from the tails. Right after a rewrite they are empty, and a replica that is only a little
//! behind would need a full sync.
//!
//! The file is written and read in pieces, since a node that is near its cgroup's limit has no room for a second copy.

use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};

use super::Fanout;
use crate::log::folder::{Folder, Manifest};
use crate::log::store::{SAVED_BACKLOG, Store};
use crate::log::{History, Log, Readers};
use crate::system::fs::{self, File};
use crate::system::{durable, space};

/// It must not make the shutdown slow.
const LONGEST: u64 = 64 << 20;
const PIECE: u64 = 256 << 10;
const TRAILER_LEN: usize = 20;

impl Fanout {
    /// Keeps what replicas need whose logs reach the offset `oldest`.
    pub fn save_backlog(self: &Arc<Self>, log: &Log, store: &Store, oldest: u64) -> io::Result<()> {
        let Ok(Some(Manifest { base: Some(base), .. })) = store.folder.manifest() else { return Ok(()) };
        let end = base.history.end;
        let start = oldest.max(self.span().start).max(end.saturating_sub(LONGEST));
        if start >= end || !log.is_shared() || !log.writer.is_persistent() {
            return Ok(());
        }
        space::check(end - start + store.space_to_spare(), fs::free_space_in(store.folder.path()))?;
        let Some(tap) = self.tap(start) else { return Ok(()) };
        durable::replace(&store.folder.path().join(SAVED_BACKLOG), |mut file| {
            let digest = read_pieces(tap, end - start, |piece| file.write_all(piece))?;
            file.write_all(&trailer(&base.history, digest))
        })
    }

    /// Call it when the log has just been restarted at its base. A file that is damaged or another base's is ignored.
    pub fn restore_backlog(&self, log: &Log, folder: &Folder) {
        let history = log.history();
        let Some((file, len)) = open_backlog(folder, &history) else { return };
        // This node had replicas, so it keeps a full backlog before any has come back.
        self.retain();
        self.restart_at(history.end - len);
        let publish = |piece: &[u8]| {
            self.publish(piece);
            Ok(())
        };
        if read_pieces(file, len, publish).is_err() {
            self.restart_at(history.end);
        }
    }
}

/// The file and how much of the log it holds, if it is intact and ends where `history` does.
fn open_backlog(folder: &Folder, history: &History) -> Option<(File, u64)> {
    let mut file = File::open(folder.path().join(SAVED_BACKLOG)).ok()?;
    let len = file.metadata().ok()?.len().checked_sub(TRAILER_LEN as u64)?;
    let digest = read_pieces(&file, len, |_| Ok(())).ok()?;
    let mut found = [0; TRAILER_LEN];
    file.read_exact(&mut found).and_then(|()| file.rewind()).ok()?;
    (trailer(history, digest) == found && len <= history.end).then_some((file, len))
}

/// Hands exactly `len` bytes to `take`, and returns their checksum.
fn read_pieces(mut source: impl Read, len: u64, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<Digest> {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    let mut buffer = vec![0; PIECE as usize];
    for start in (0..len).step_by(PIECE as usize) {
        let piece = &mut buffer[..PIECE.min(len - start) as usize];
        source.read_exact(piece)?;
        digest.update(piece);
        take(piece)?;
    }
    Ok(digest)
}

/// Names the end of a log by its era and its offset, and closes the file with the checksum of all before.
fn trailer(history: &History, mut digest: Digest) -> Vec<u8> {
    let mut bytes = [history.eras.last().map_or(0, |era| era.id), history.end].map(u64::to_le_bytes).concat();
    digest.update(&bytes);
    bytes.extend((digest.finalize() as u32).to_le_bytes());
    bytes
}
