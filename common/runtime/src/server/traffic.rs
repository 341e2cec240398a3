//! Counts of connections, requests and bytes.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use parking_lot::Mutex;

use super::lobby::Lobby;
use super::sockets::Sockets;

/// Rates are taken over this many samples.
const SAMPLES: usize = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals<T> {
    pub requests: T,
    pub input_bytes: T,
    pub output_bytes: T,
}

/// Of all the listeners of a server together.
#[derive(Default)]
pub struct Traffic {
    /// Connections that are clients, or have not yet said what they are.
    pub connected: AtomicUsize,
    pub sockets: Sockets,
    pub(super) lobby: Lobby,
    pub rejected: AtomicU64,
    pub evicted: AtomicU64,
    pub input_limit_closes: AtomicU64,
    pub output_limit_closes: AtomicU64,
    requests: AtomicU64,
    input_bytes: AtomicU64,
    output_bytes: AtomicU64,
    samples: Mutex<VecDeque<(Instant, Totals<u64>)>>,
}

impl Traffic {
    pub fn totals(&self) -> Totals<u64> {
        Totals {
            requests: self.requests.load(Relaxed),
            input_bytes: self.input_bytes.load(Relaxed),
            output_bytes: self.output_bytes.load(Relaxed),
        }
    }

    /// The totals' recent growth, a second.
    pub fn rates(&self) -> Totals<f64> {
        let Some(&(then, old)) = self.samples.lock().front() else { return Totals::default() };
        let new = self.totals();
        let seconds = then.elapsed().as_secs_f64().max(0.1);
        let rate = |new: u64, old: u64| new.saturating_sub(old) as f64 / seconds;
        Totals {
            requests: rate(new.requests, old.requests),
            input_bytes: rate(new.input_bytes, old.input_bytes),
            output_bytes: rate(new.output_bytes, old.output_bytes),
        }
    }

    pub fn sample_rates(&self) {
        let mut samples = self.samples.lock();
        samples.push_back((Instant::now(), self.totals()));
        if samples.len() > SAMPLES {
            samples.pop_front();
        }
    }

    pub fn reset(&self) {
        let refusals = [&self.rejected, &self.evicted, &self.input_limit_closes, &self.output_limit_closes];
        for counter in refusals.into_iter().chain([&self.requests, &self.input_bytes, &self.output_bytes]) {
            counter.store(0, Relaxed);
        }
        self.samples.lock().clear();
    }

    #[inline]
    pub(super) fn count_requests(&self, count: usize) {
        self.requests.fetch_add(count as u64, Relaxed);
    }

    #[inline]
    pub(super) fn count_input(&self, bytes: usize) {
        self.input_bytes.fetch_add(bytes as u64, Relaxed);
    }

    #[inline]
    pub(super) fn count_output(&self, bytes: usize) {
        self.output_bytes.fetch_add(bytes as u64, Relaxed);
    }
}
