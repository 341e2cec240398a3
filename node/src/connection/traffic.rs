//! Counts of connections, requests and bytes.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use parking_lot::Mutex;
use picket_runtime::lobby::Lobby;

use super::sockets::Sockets;

/// Rates are taken over this many samples.
const SAMPLES: usize = 10;

#[derive(Default)]
pub struct Traffic {
    /// Connections that are clients, or have not yet said what they are.
    pub connected: AtomicUsize,
    pub sockets: Sockets,
    pub lobby: Lobby,
    pub rejected: AtomicU64,
    pub evicted: AtomicU64,
    pub input_limit_closes: AtomicU64,
    pub output_limit_closes: AtomicU64,
    requests: AtomicU64,
    input_bytes: AtomicU64,
    output_bytes: AtomicU64,
    samples: Mutex<VecDeque<(Instant, [u64; 3])>>,
}

impl Traffic {
    /// Requests, bytes in and bytes out.
    pub fn totals(&self) -> [u64; 3] {
        [&self.requests, &self.input_bytes, &self.output_bytes].map(|counter| counter.load(Relaxed))
    }

    /// The totals' recent growth, a second.
    pub fn rates(&self) -> [f64; 3] {
        let Some(&(then, old)) = self.samples.lock().front() else { return [0.0; 3] };
        let (new, seconds) = (self.totals(), then.elapsed().as_secs_f64().max(0.1));
        std::array::from_fn(|index| new[index].saturating_sub(old[index]) as f64 / seconds)
    }

    pub fn sample_rates(&self) {
        let mut samples = self.samples.lock();
        samples.push_back((Instant::now(), self.totals()));
        if samples.len() > SAMPLES {
            samples.pop_front();
        }
    }

    pub fn reset(&self) {
        let limits = [&self.rejected, &self.evicted, &self.input_limit_closes, &self.output_limit_closes];
        limits
            .iter()
            .chain(&[&self.requests, &self.input_bytes, &self.output_bytes])
            .for_each(|count| count.store(0, Relaxed));
        self.samples.lock().clear();
    }

    pub(super) fn count_requests(&self, count: usize) {
        self.requests.fetch_add(count as u64, Relaxed);
    }

    pub(super) fn count_input(&self, bytes: usize) {
        self.input_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn count_output(&self, bytes: usize) {
        self.output_bytes.fetch_add(bytes as u64, Relaxed);
    }
}
