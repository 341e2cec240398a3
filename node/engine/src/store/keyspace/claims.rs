//! Remembers which keys hold a claim that the replicas have not confirmed yet.
//!
//! The reply to a claim waits for the confirmation, and so does any reply that may reveal one. Others need not. Keys
//! share a fixed number of cells by hash, so a reply may wait needlessly but never leaves too soon, and a claim costs
//! one store. Nothing is ever removed: a cell stops counting once the log is confirmed past it.

const CELLS: usize = 4096;

/// Claims are named by a log offset within their record: one that is confirmed only when the whole record is.
pub(crate) struct Claims {
    cells: Box<[u64; CELLS]>,
    /// The newest claim that changed every key, such as FLUSHALL.
    everywhere: u64,
    /// The newest that changed the function libraries.
    libraries: u64,
    newest: u64,
    /// The name for claims of the running batch. Zero if it goes to no log.
    current: u64,
    confirmed: u64,
    /// The newest claim that the batch has made or seen, and at least `confirmed`.
    needed: u64,
    /// Whether the running command's writes are claims.
    is_claiming: bool,
}

impl Default for Claims {
    fn default() -> Self {
        let cells = Box::new([0; CELLS]);
        Self { cells, everywhere: 0, libraries: 0, newest: 0, current: 0, confirmed: 0, needed: 0, is_claiming: false }
    }
}

impl Claims {
    /// The batch's record will start at `log_end`.
    pub fn begin_batch(&mut self, log_end: u64, confirmed: u64) {
        let current = log_end + 1;
        if self.newest > current {
            // The log has started afresh, so the old names mean nothing.
            *self = Self::default();
        }
        self.current = current;
        self.confirmed = confirmed;
        self.needed = confirmed;
    }

    /// For a batch whose changes go to no log.
    pub fn begin_unlogged_batch(&mut self) {
        self.current = 0;
        self.confirmed = u64::MAX;
        self.needed = u64::MAX;
    }

    /// The offset that must be confirmed before the batch's replies leave, or zero. If the batch logs nothing, this
    /// may be one past the log's end, and then stands for that end.
    pub fn needed(&self) -> u64 {
        if self.needed > self.confirmed { self.needed } else { 0 }
    }

    /// Makes claims of all writes until [`stop_claiming`](Self::stop_claiming).
    #[inline]
    pub fn start_claiming(&mut self) {
        self.is_claiming = self.current != 0;
    }

    #[inline]
    pub fn stop_claiming(&mut self) {
        self.is_claiming = false;
    }

    pub fn is_claiming(&self) -> bool {
        self.is_claiming
    }

    /// A write command has run. If it was a claim, its reply waits for the whole log so far, even if it changed
    /// nothing: a DEL that finds no key may owe that to an eviction, or a refused ZADD NX to a plain ZADD, which a
    /// failover could otherwise take back.
    #[inline]
    pub fn finish_write(&mut self) {
        if self.is_claiming {
            self.needed = self.current;
        }
    }

    #[inline]
    pub fn see(&mut self, hash: u64) {
        if self.newest > self.needed {
            self.needed = self.needed.max(self.cells[hash as usize % CELLS]).max(self.everywhere);
        }
    }

    pub fn see_all(&mut self) {
        self.needed = self.needed.max(self.newest);
    }

    /// Says whether a change to them is unconfirmed.
    #[inline]
    pub fn see_libraries(&mut self) -> bool {
        self.needed = self.needed.max(self.libraries);
        self.libraries > self.confirmed
    }

    #[inline]
    pub fn write(&mut self, hash: u64) {
        if self.is_claiming {
            self.cells[hash as usize % CELLS] = self.current;
            self.newest = self.current;
        }
    }

    pub fn write_all(&mut self) {
        if self.is_claiming {
            self.everywhere = self.current;
            self.newest = self.current;
        }
    }

    pub fn write_libraries(&mut self) {
        if self.is_claiming {
            self.libraries = self.current;
            self.newest = self.current;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_a_claim_on_key_1() -> Claims {
        let mut claims = Claims::default();
        claims.begin_batch(100, 100);
        claims.start_claiming();
        claims.write(1);
        claims.finish_write();
        claims.stop_claiming();
        assert_eq!(claims.needed(), 101);
        claims
    }

    fn needed_to_read(claims: &mut Claims, hash: u64, log_end: u64, confirmed: u64) -> u64 {
        claims.begin_batch(log_end, confirmed);
        claims.see(hash);
        claims.needed()
    }

    #[test]
    fn only_those_who_see_an_unconfirmed_claim_wait() {
        let mut claims = with_a_claim_on_key_1();
        assert_eq!(needed_to_read(&mut claims, 1, 300, 100), 101);
        assert_eq!(needed_to_read(&mut claims, 2, 300, 100), 0);
        assert_eq!(needed_to_read(&mut claims, 1, 300, 150), 0);
    }

    #[test]
    fn claims_are_forgotten_only_when_the_log_goes_back() {
        let mut claims = with_a_claim_on_key_1();
        assert_eq!(needed_to_read(&mut claims, 1, 100, 50), 101);
        assert_eq!(needed_to_read(&mut claims, 1, 0, 0), 0);
    }
}
