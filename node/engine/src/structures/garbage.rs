//! Memory that can be freed a piece at a time, by whichever thread has the time or the need.

/// A fraction of a millisecond's work.
const STEPS_IN_A_PIECE: usize = 256;

/// Each step of the iterator frees a few allocations. Dropping it frees all the rest.
pub struct Garbage(Box<dyn Iterator<Item = ()> + Send>);

impl Garbage {
    /// Each of the parts is quick to drop.
    pub fn in_parts(parts: impl IntoIterator<Item: 'static, IntoIter: Send + 'static>) -> Self {
        Self(Box::new(parts.into_iter().map(drop)))
    }

    pub fn whole(value: impl Send + 'static) -> Self {
        Self::in_parts([value])
    }

    pub fn followed_by(self, other: Self) -> Self {
        Self::in_parts(self.0.chain(other.0))
    }

    /// Says whether there may be more.
    pub fn free_piece(&mut self) -> bool {
        self.0.nth(STEPS_IN_A_PIECE - 1).is_some()
    }
}

impl Iterator for Garbage {
    type Item = ();

    fn next(&mut self) -> Option<()> {
        self.0.next()
    }
}
