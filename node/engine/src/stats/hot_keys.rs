//! Which keys clients use most, from samples that are always taken.
//!
//! Each window of time starts by counting every command, and samples ever more thinly as commands keep coming. So a
//! quiet node's counts are exact, and a busy node pays a countdown for each command. The samples go into a small table
//! in which a new key displaces the coldest and inherits its rank (Space-Saving), so no frequent key is crowded out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use picket_commands::Millis;
use picket_protocol::resp::Reply;

const WINDOW: Millis = 10_000;
const KEYS_TRACKED: usize = 128;
const LONGEST_KEY: usize = 512;

/// After this many samples the stride between them doubles, up to the longest.
const SAMPLES_A_STRIDE: u32 = 1024;
const LONGEST_STRIDE: u32 = 1024;

#[derive(Default)]
pub struct HotKeys {
    /// How many commands to let pass before the next sample.
    countdown: u32,
    current: Window,
    previous: Window,
}

#[derive(Default)]
struct Window {
    /// Zero if it has not begun.
    began: Millis,
    samples: u32,
    /// The commands that all the samples stand for.
    total: u64,
    /// Beside `keys`, and apart so that they are searched quickly.
    hashes: Vec<u64>,
    keys: Vec<Tracked>,
}

#[derive(Default)]
struct Tracked {
    db: usize,
    key: Vec<u8>,
    /// Includes what it inherited, and decides who is displaced.
    rank: u64,
    /// Its first sample counts as one, since any key may be hit by chance.
    uses: u64,
}

impl HotKeys {
    /// Counts a command, and says whether to [`sample`](Self::sample) it.
    #[inline]
    pub(crate) fn is_due(&mut self, now: Millis) -> bool {
        self.countdown = self.countdown.wrapping_sub(1);
        self.countdown == u32::MAX || now.abs_diff(self.current.began) >= WINDOW
    }

    /// `key` is None for a command that is not a client's.
    #[cold]
    pub(crate) fn sample(&mut self, now: Millis, key: Option<(usize, &[u8], u64)>, rng: &mut fastrand::Rng) {
        self.advance(now);
        let window = &mut self.current;
        let stride = 1 << (window.samples / SAMPLES_A_STRIDE).min(LONGEST_STRIDE.ilog2());
        // A fixed stride would keep step with a client that goes round a fixed list.
        self.countdown = rng.u32(..2 * stride - 1);
        window.samples = window.samples.saturating_add(1);
        if let Some((db, key, hash)) = key {
            window.add(db, key, hash ^ db as u64, stride.into());
        }
    }

    /// Replies with the milliseconds covered, the commands with keys in them, and `db key uses` for each key, hottest first.
    pub(crate) fn report(&mut self, now: Millis, reply: &mut Reply) {
        self.advance(now);
        let (windows, mut uses) = ([&self.previous, &self.current], BTreeMap::<_, u64>::new());
        for tracked in windows.iter().flat_map(|window| &window.keys) {
            *uses.entry((tracked.db, &tracked.key)).or_default() += tracked.uses;
        }
        let mut uses: Vec<_> = uses.into_iter().filter(|&(_, uses)| uses > 2).collect();
        uses.sort_by_key(|&(_, uses)| Reverse(uses));
        let began = if self.previous.total > 0 { self.previous.began } else { self.current.began };

        reply.array(3);
        reply.integer(now.saturating_sub(began) as i64);
        reply.integer((self.previous.total + self.current.total) as i64);
        reply.array(3 * uses.len());
        for ((db, key), uses) in uses {
            reply.count(db);
            reply.bulk(key);
            reply.integer(uses as i64);
        }
    }

    fn advance(&mut self, now: Millis) {
        let age = now.abs_diff(self.current.began);
        if age >= WINDOW {
            let follows_on = now > self.current.began && age < 2 * WINDOW;
            let began = if follows_on { self.current.began + WINDOW } else { now };
            let ended = std::mem::replace(&mut self.current, Window { began, ..Window::default() });
            self.previous = if follows_on { ended } else { Window::default() };
            self.countdown = 0;
        }
    }
}

impl Window {
    fn add(&mut self, db: usize, key: &[u8], hash: u64, weight: u64) {
        self.total += weight;
        if let Some(at) = self.hashes.iter().position(|&known| known == hash) {
            self.keys[at].rank += weight;
            self.keys[at].uses += weight;
            return;
        }
        if self.keys.len() < KEYS_TRACKED {
            self.hashes.push(hash);
            self.keys.push(Tracked::default());
        }
        let (at, coldest) = self.keys.iter_mut().enumerate().min_by_key(|(_, key)| key.rank).expect("there is one");
        self.hashes[at] = hash;
        key[..key.len().min(LONGEST_KEY)].clone_into(&mut coldest.key);
        coldest.db = db;
        coldest.rank += weight;
        coldest.uses = 1;
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use super::*;
    use crate::testing;

    #[test]
    fn a_quiet_node_counts_exactly_and_forgets_in_time() {
        testing::check(
            r#"
            SET a 1
            GET a
            INCR a
            GET cold
            +10500ms
            GET a
            PICKET.HOTKEYS => [10500, 5, [0, "a", 4]]
            +20000ms
            PICKET.HOTKEYS => [0, 0, []]
            "#,
        );
    }

    #[test]
    fn a_key_with_a_small_share_of_a_flood_is_found_from_few_samples() {
        let (mut hot, mut rng, hasher) = (HotKeys::default(), fastrand::Rng::with_seed(7), RandomState::new());
        for command in 0..2_000_000_u32 {
            let key = if command % 32 == 0 { 0 } else { command }.to_be_bytes();
            if hot.is_due(WINDOW) {
                hot.sample(WINDOW, Some((0, &key, hasher.hash_one(key))), &mut rng);
            }
        }
        let Window { samples, total, keys, .. } = &hot.current;
        let hottest = keys.iter().max_by_key(|key| key.uses).unwrap();
        assert_eq!(hottest.key, [0; 4]);
        assert!(hottest.uses.abs_diff(62_500) < 20_000 && total.abs_diff(2_000_000) < 100_000, "{}", hottest.uses);
        assert!(*samples < 12_000, "{samples}");
    }
}
