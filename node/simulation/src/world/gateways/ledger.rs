//! What one client has been told of its writes to one value, which every further reply must agree with.
//!
//! Each write adds its number to the value. So one that ran twice, or too early, or not at all, shows in the next read.

/// The length of a write's number in the value.
pub const TOKEN_LEN: usize = 5;

pub struct Ledger {
    /// Whether the value keeps its writes in order, and each is a claim.
    is_ordered: bool,
    /// By the write's number.
    fates: Vec<Fate>,
    /// How long an ordered value is known to be.
    least_len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// It is unanswered, was reported as uncertain, or its gateway died.
    Unknown,
    NotRun,
    /// With its place in an ordered value.
    Applied(usize),
}

/// The first thing in a reply that cannot be true.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("write {0} was applied twice")]
    AppliedTwice(usize),
    #[error("write {0} was applied, though it was reported as not run")]
    AppliedThoughRefused(usize),
    #[error("a read saw write {0}, which its client sent after it")]
    SeenEarly(usize),
    #[error("write {0} is lost, or is not where its reply said")]
    Lost(usize),
    #[error("write {0} was not applied after those before it")]
    OutOfOrder(usize),
}

impl Ledger {
    pub fn new(is_ordered: bool) -> Self {
        Self { is_ordered, fates: Vec::new(), least_len: 0 }
    }

    /// How many writes have been sent.
    pub fn issued(&self) -> usize {
        self.fates.len()
    }

    pub fn new_write(&mut self) -> usize {
        self.fates.push(Fate::Unknown);
        self.fates.len() - 1
    }

    pub fn refused(&mut self, number: usize) {
        self.fates[number] = Fate::NotRun;
    }

    /// Takes the reply to `APPEND` if it is ordered, and otherwise to `HSET`.
    pub fn wrote(&mut self, number: usize, reply: usize, may_lose: bool) -> Result<(), Violation> {
        if !self.is_ordered {
            self.fates[number] = Fate::Applied(0);
            return if reply == 1 { Ok(()) } else { Err(Violation::AppliedTwice(number)) };
        }
        let len = reply / TOKEN_LEN;
        if len <= self.least_len && !may_lose {
            return Err(Violation::OutOfOrder(number));
        }
        self.least_len = len;
        self.fates[number] = Fate::Applied(len - 1);
        Ok(())
    }

    /// Takes what a read saw that was sent after `issued` writes.
    pub fn read(&mut self, issued: usize, saw: &[usize], may_lose: bool) -> Result<(), Violation> {
        let mut places = vec![None; issued];
        for (place, &number) in saw.iter().enumerate() {
            let seen = places.get_mut(number).ok_or(Violation::SeenEarly(number))?;
            if seen.replace(if self.is_ordered { place } else { 0 }).is_some() {
                return Err(Violation::AppliedTwice(number));
            }
        }
        for (number, (fate, place)) in self.fates.iter_mut().zip(places).enumerate() {
            match (*fate, place) {
                (Fate::NotRun, Some(_)) => return Err(Violation::AppliedThoughRefused(number)),
                (Fate::Applied(known), _) if place != Some(known) && !may_lose => return Err(Violation::Lost(number)),
                (Fate::Unknown, Some(place)) => *fate = Fate::Applied(place),
                _ => {}
            }
        }
        self.least_len = saw.len();
        Ok(())
    }
}
