//! What a primary measures of a replica: how promptly it applies the log, and how far away it is.

use std::time::Duration;

use super::Ack;

/// How long a replica may take to apply and write what it has received. A successor must apply it all before it serves.
const LONGEST_APPLY_DELAY: Duration = Duration::from_secs(2);
/// The same for one that is to be admitted. It is shorter, so that a replica at the limit does not come and go.
const PROMPT_APPLY_DELAY: Duration = Duration::from_millis(500);
/// A round trip is the shortest of this many, and of up to as many again.
const ROUND_TRIP_SAMPLES: u32 = 50;

/// How far a replica's engine and disk trail its link. Times are those at which heartbeats were sent, so neither the
/// network nor a stall of the primary is held against it.
#[derive(Default)]
pub(super) struct Applying {
    pub applied: u64,
    /// A time and what it had received by then, which it has not applied yet.
    probe: Option<(Duration, u64)>,
    /// How long it has been at that, and how long it took for the probe before.
    pub delay: Duration,
    last_delay: Duration,
}

#[derive(Default)]
pub(super) struct RoundTrip {
    shortest: Option<Duration>,
    shortest_before: Option<Duration>,
    samples: u32,
}

impl Applying {
    pub fn note(&mut self, ack: &Ack) {
        self.applied = ack.applied;
        if let Some((since, _)) = self.probe.take_if(|&mut (_, received)| ack.applied >= received) {
            self.last_delay = ack.heartbeat_sent.saturating_sub(since);
        }
        if ack.applied >= ack.offset {
            *self = Self { applied: ack.applied, ..Self::default() };
        } else {
            let (since, _) = *self.probe.get_or_insert((ack.heartbeat_sent, ack.offset));
            self.delay = ack.heartbeat_sent.saturating_sub(since);
        }
    }

    pub fn keeps_up(&self) -> bool {
        self.delay <= LONGEST_APPLY_DELAY
    }

    pub fn is_prompt(&self) -> bool {
        self.delay.max(self.last_delay) <= PROMPT_APPLY_DELAY
    }

    pub fn is_prompt_at(&self, offset: u64) -> bool {
        self.applied >= offset && self.is_prompt()
    }
}

impl RoundTrip {
    pub fn note(&mut self, sample: Duration) {
        if self.samples == ROUND_TRIP_SAMPLES {
            *self = Self { shortest_before: self.shortest, ..Self::default() };
        }
        self.samples += 1;
        self.shortest = Some(self.shortest.map_or(sample, |shortest| shortest.min(sample)));
    }

    pub fn get(&self) -> Duration {
        self.shortest.into_iter().chain(self.shortest_before).min().unwrap_or_default()
    }
}
