//! Remembers which keys hold a claim that the replicas have not confirmed yet.
//!
//! A reply that made such a claim, or may reveal it, must wait for the confirmation. Others need not. Keys share cells
//! by hash, so a reply may wait needlessly but never leaves too soon. A write that has seen a claim carries it on.

const CELLS: usize = 4096;

/// Claims are named by a log offset within their record: one that is confirmed only when the whole record is.
pub(crate) struct Claims {
    cells: Box<[u64; CELLS]>,
    /// A claim that any key may carry.
    everywhere: u64,
    newest: u64,
    /// The name for claims of the running batch.
    current: u64,
    confirmed: u64,
    /// The newest claim that the batch has made or seen.
    needed: u64,
    /// Whether the running command's writes are claims.
    pub claiming: bool,
}

impl Default for Claims {
    fn default() -> Self {
        let cells = Box::new([0; CELLS]);
        Self { cells, everywhere: 0, newest: 0, current: 0, confirmed: 0, needed: 0, claiming: false }
    }
}

impl Claims {
    /// The batch's record will start at `log_end`.
    pub fn begin_batch(&mut self, log_end: u64, confirmed: u64) {
        if self.newest > log_end {
            // The log went back, or the claims were never logged.
            self.cells.fill(0);
            (self.everywhere, self.newest) = (0, 0);
        }
        (self.current, self.confirmed, self.needed) = (log_end + 1, confirmed, 0);
    }

    /// For a batch whose changes go to no log.
    pub fn begin_unlogged_batch(&mut self) {
        (self.current, self.confirmed, self.needed) = (0, u64::MAX, 0);
    }

    /// The offset that must be confirmed before the batch's replies leave, or zero.
    pub fn needed(&self) -> u64 {
        if self.needed > self.confirmed { self.needed } else { 0 }
    }

    #[inline]
    pub fn see(&mut self, hash: u64) {
        if self.newest > self.confirmed {
            self.needed = self.needed.max(self.cells[hash as usize % CELLS]).max(self.everywhere);
        }
    }

    pub fn see_all(&mut self) {
        self.needed = self.newest;
    }

    #[inline]
    pub fn write(&mut self, hash: u64) {
        if self.claiming {
            (self.needed, self.newest) = (self.current, self.current);
        }
        if self.needed > self.confirmed {
            let cell = &mut self.cells[hash as usize % CELLS];
            *cell = self.needed.max(*cell);
        }
    }

    pub fn write_all(&mut self) {
        if self.claiming {
            self.newest = self.current;
        }
        self.see_all();
        self.everywhere = self.needed;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_a_claim_on_key_1() -> Claims {
        let mut claims = Claims::default();
        claims.begin_batch(100, 100);
        claims.claiming = true;
        claims.write(1);
        claims.claiming = false;
        assert_eq!(claims.needed(), 101);
        claims
    }

    fn needed_to_read(claims: &mut Claims, hash: u64, confirmed: u64) -> u64 {
        claims.begin_batch(300, confirmed);
        claims.see(hash);
        claims.needed()
    }

    #[test]
    fn only_those_who_see_an_unconfirmed_claim_wait() {
        let mut claims = with_a_claim_on_key_1();
        assert_eq!(needed_to_read(&mut claims, 1, 100), 101);
        assert_eq!(needed_to_read(&mut claims, 2, 100), 0);
        assert_eq!(needed_to_read(&mut claims, 1, 150), 0);
    }

    #[test]
    fn a_plain_write_carries_the_claim_that_it_saw() {
        let mut claims = with_a_claim_on_key_1();
        needed_to_read(&mut claims, 1, 100);
        claims.write(2);
        assert_eq!(needed_to_read(&mut claims, 2, 100), 101);
    }
}
