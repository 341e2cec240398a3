//! The pace at which a lost link is dialled again.

use std::time::{Duration, Instant};

use picket_protocol::topology::Address;
use picket_runtime::link::DialError;

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Dials at once after a link that lasted, since a refused connection is the quickest proof of a death, and then ever
/// more slowly, down to ten times a second.
pub struct Redial {
    whom: String,
    last_attempt: Option<Instant>,
    pause: Duration,
    last_complaint: String,
}

impl Redial {
    pub fn new(kind: &str, address: &Address) -> Self {
        let whom = format!("the {kind} at {address}");
        Self { whom, last_attempt: None, pause: SHORTEST_PAUSE, last_complaint: String::new() }
    }

    /// Returns when it is time for the next attempt.
    pub async fn wait(&mut self) {
        if self.last_attempt.is_some_and(|at| at.elapsed() < LONGEST_PAUSE) {
            tokio::time::sleep(self.pause).await;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
        } else {
            self.pause = SHORTEST_PAUSE;
        }
        self.last_attempt = Some(Instant::now());
    }

    /// Logs a refusal, which only an operator can mend, once. Being unreachable is reported as being down.
    pub fn complain(&mut self, error: &DialError) {
        if !matches!(error, DialError::Io(_)) && error.to_string() != self.last_complaint {
            tracing::warn!("{} refuses a link: {error}", self.whom);
            self.last_complaint = error.to_string();
        }
    }
}
