//! For how long a connection has stood still.
//!
//! Time is counted in ticks, so that a request reads no clock and sets no timer. Only a connection that holds memory
//! has them.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Sleep, sleep};

const TICK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Activity {
    timer: Option<Pin<Box<Sleep>>>,
    ticks_since_input: u32,
    ticks_since_output: u32,
}

impl Activity {
    pub(super) fn note_input(&mut self) {
        self.ticks_since_input = 0;
    }

    pub(super) fn note_output(&mut self) {
        self.ticks_since_output = 0;
    }

    /// For how long the socket has taken no byte.
    pub(super) fn since_output(&self) -> Duration {
        TICK * self.ticks_since_output
    }

    /// For how long no byte has moved either way.
    pub fn idle_time(&self) -> Duration {
        TICK * self.ticks_since_input.min(self.ticks_since_output)
    }

    /// Whether nothing has moved for a whole tick.
    pub fn is_idle(&self) -> bool {
        self.ticks_since_input.min(self.ticks_since_output) > 1
    }

    /// If it is dropped early, the next call goes on with the same tick.
    pub(super) async fn tick(&mut self) {
        self.timer.get_or_insert_with(|| Box::pin(sleep(TICK))).await;
        self.timer = None;
        self.ticks_since_input = self.ticks_since_input.saturating_add(1);
        self.ticks_since_output = self.ticks_since_output.saturating_add(1);
    }
}
