//! The commands that repeat a batch's changes. The node logs them, with the batch's time, as one record.

use bytes::Bytes;
use picket_protocol::resp::encode_command;

use super::checksum::Checksum;
use crate::journal::{self, Body, HEADER_LEN, SHARED_FROM, Version};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Recording {
    /// There is no log.
    #[default]
    Nothing,
    /// The commands are in a record already, whose check they must meet.
    Checksum,
    Commands,
}

#[derive(Default)]
pub(crate) struct JournalWriter {
    /// While commands are recorded, it starts with room for the header.
    bytes: Vec<u8>,
    /// Large commands that were not copied. Each comes after that many of `bytes`.
    shared: Vec<(usize, Bytes)>,
    /// The buffer that such commands may lie in, until the batch ends.
    pub source: Bytes,
    /// Each journal starts in database 0.
    db: usize,
    recording: Recording,
    pub checksum: Checksum,
}

impl JournalWriter {
    const KEPT_CAPACITY: usize = 1 << 20;

    #[inline]
    pub fn begin(&mut self, recording: Recording) {
        self.bytes.clear();
        self.bytes.shrink_to(Self::KEPT_CAPACITY);
        if recording == Recording::Commands {
            self.bytes.extend_from_slice(&[0; HEADER_LEN]);
        }
        self.db = 0;
        self.recording = recording;
        self.checksum = Checksum::default();
    }

    #[inline(always)]
    pub fn keeps_checksum(&self) -> bool {
        self.recording != Recording::Nothing
    }

    /// `command` is RESP already.
    #[inline]
    pub fn append(&mut self, db: usize, command: &[u8]) {
        if self.recording == Recording::Commands {
            self.select(db);
            match journal::share(&self.source, command) {
                Some(command) => self.shared.push((self.bytes.len(), command)),
                None => self.bytes.extend_from_slice(command),
            }
        }
    }

    pub fn append_words(
        &mut self,
        db: usize,
        words: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        if self.recording == Recording::Commands {
            self.select(db);
            encode_command(&mut self.bytes, words);
        }
    }

    /// For a command that belongs to no database. `encode` appends it as RESP.
    pub fn append_with(&mut self, encode: impl FnOnce(&mut Vec<u8>)) {
        if self.recording == Recording::Commands {
            encode(&mut self.bytes);
        }
    }

    /// How many bytes it would have to move to take `more`.
    #[inline]
    pub fn next_move(&self, more: usize) -> usize {
        if self.bytes.len() + more > self.bytes.capacity() { self.bytes.len() } else { 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.len() <= HEADER_LEN && self.shared.is_empty()
    }

    /// The body of the record, or no bytes if there is no command.
    #[inline]
    pub fn finish(&mut self) -> &[u8] {
        if self.is_empty() {
            return &[];
        }
        self.bytes[..HEADER_LEN].copy_from_slice(&journal::header(Version::CURRENT, Some(self.checksum.check())));
        &self.bytes
    }

    /// Like [`finish`](Self::finish), for a journal that may have had a `source`. A large body takes the buffer along.
    #[inline]
    pub fn take_body(&mut self) -> Body<'_> {
        if !self.source.is_empty() {
            self.source = Bytes::new();
        }
        if self.shared.is_empty() && self.bytes.len() < SHARED_FROM {
            return Body::Small(self.finish());
        }
        self.finish();
        let copied = Bytes::from(std::mem::take(&mut self.bytes));
        let mut pieces = Vec::new();
        let mut start = 0;
        for (at, command) in self.shared.drain(..) {
            pieces.extend([copied.slice(start..at), command]);
            start = at;
        }
        pieces.push(copied.slice(start..));
        Body::Large(pieces)
    }

    #[inline]
    fn select(&mut self, db: usize) {
        if std::mem::replace(&mut self.db, db) != db {
            encode_command(&mut self.bytes, ["SELECT", itoa::Buffer::new().format(db)]);
        }
    }
}
