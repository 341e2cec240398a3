//! The commands that repeat a batch's changes. The node logs them, with the batch's time, as one record.

use picket_protocol::resp::encode_command;

#[derive(Default)]
pub(crate) struct Journal {
    bytes: Vec<u8>,
    /// Each journal starts in database 0.
    db: usize,
    /// Off when nobody would read it.
    pub is_on: bool,
}

impl Journal {
    const KEPT_CAPACITY: usize = 1 << 20;

    /// `command` is RESP already.
    #[inline]
    pub fn append(&mut self, db: usize, command: &[u8]) {
        if self.is_on {
            self.select(db);
            self.bytes.extend_from_slice(command);
        }
    }

    pub fn append_words(
        &mut self,
        db: usize,
        words: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) {
        if self.is_on {
            self.select(db);
            encode_command(&mut self.bytes, words);
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(Self::KEPT_CAPACITY);
        self.db = 0;
    }

    #[inline]
    fn select(&mut self, db: usize) {
        if std::mem::replace(&mut self.db, db) != db {
            encode_command(&mut self.bytes, ["SELECT", itoa::Buffer::new().format(db)]);
        }
    }
}
