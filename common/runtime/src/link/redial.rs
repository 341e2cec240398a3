//! The pace at which a lost link is dialled again, and which of its failures are worth a line in the log.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Exponential backoff between attempts.
pub struct Redial {
    pauses: RangeInclusive<Duration>,
    next_pause: Duration,
    last_attempt: Option<Instant>,
    last_failure: String,
}

impl Redial {
    /// The pauses start at the low end of `pauses`, and double up to the high end.
    pub fn new(pauses: RangeInclusive<Duration>) -> Self {
        Self { next_pause: *pauses.start(), pauses, last_attempt: None, last_failure: String::new() }
    }

    /// Returns when it is time for the next attempt. That is at once if the last one outlasted the longest pause, since
    /// after a link that worked, a refused connection is the quickest proof of a death.
    pub async fn wait(&mut self) {
        if self.last_attempt.is_some_and(|at| at.elapsed() < *self.pauses.end()) {
            sleep(self.take_pause()).await;
        } else {
            self.next_pause = *self.pauses.start();
        }
        self.last_attempt = Some(Instant::now());
    }

    /// The pause after a failure, for a caller that does its own waiting.
    pub fn take_pause(&mut self) -> Duration {
        self.take_pause_within(self.pauses.clone())
    }

    /// The same after a kind of failure that calls for other pauses than the usual ones.
    pub fn take_pause_within(&mut self, pauses: RangeInclusive<Duration>) -> Duration {
        let pause = self.next_pause.clamp(*pauses.start(), *pauses.end());
        self.next_pause = 2 * pause;
        pause
    }

    /// Starts over, after a link that worked.
    pub fn reset(&mut self) {
        *self = Self::new(self.pauses.clone());
    }

    /// Logs `failure`, unless it is the same as the last one.
    pub fn warn_once(&mut self, failure: impl Display) {
        let failure = failure.to_string();
        if failure != self.last_failure {
            tracing::warn!("{failure}");
            self.last_failure = failure;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_within_their_bounds_until_a_reset() {
        let ms = Duration::from_millis;
        let mut redial = Redial::new(ms(10)..=ms(30));
        assert_eq!([(); 4].map(|()| redial.take_pause()), [10, 20, 30, 30].map(ms));
        assert_eq!([(); 3].map(|()| redial.take_pause_within(ms(100)..=ms(300))), [100, 200, 300].map(ms));
        assert_eq!(redial.take_pause(), ms(30));
        redial.reset();
        assert_eq!(redial.take_pause(), ms(10));
    }
}
