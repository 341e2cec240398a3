//! The hit rate of a cache under `maxmemory`, whose keys are wanted by Zipf's law and written when they are missed.
//!
//! All servers get the same requests at the same pace, since both kinds tell the age of a key in whole seconds. Picket
//! fits more keys into the limit, which hides how well it chooses. So it also runs with room for as many as Redis fits.

use std::io;

use picket_tests::{Client, Program};

use crate::rows::{Row, print_heading};
use crate::subject::Subject;

const LIMIT: f64 = 16e6;
const KEYS: usize = 1_000_000;
const EXPONENT: f64 = 0.99;
const VALUE: [u8; 100] = [b'v'; _];
const KEYS_AT_ONCE: usize = 500;
/// The first half of them only warms the caches.
const REQUESTS: usize = 2_000_000;

struct Cache {
    subject: Subject,
    client: Client,
    misses: usize,
}

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    let limits = [(Program::Node, LIMIT), (Program::Redis, LIMIT), (Program::Node, limit_for_as_many_keys().await?)];
    let start = |row: &Row| limits.map(|(program, limit)| Cache::start(program, limit, row.name()));
    let mut caches: Vec<_> = rows.iter().map(start).collect();

    let zipf = Zipf::new();
    for sent in (0..REQUESTS).step_by(KEYS_AT_ONCE) {
        let keys: Vec<_> = (0..KEYS_AT_ONCE).map(|_| format!("key:{:010}", zipf.draw())).collect();
        for cache in caches.as_flattened_mut() {
            let misses = cache.fetch(&keys)?;
            cache.misses += if sent < REQUESTS / 2 { 0 } else { misses };
        }
    }

    print_heading(&["Hits (thousands of keys held)", "Picket", "Redis", "Picket, with as many keys as Redis"]);
    for (row, caches) in rows.iter().zip(&caches) {
        println!("| {} | {} |", row.name(), caches.each_ref().map(Cache::result).join(" | "));
    }
    Ok(())
}

/// What Picket uses for the keys that Redis fits into the limit.
async fn limit_for_as_many_keys() -> io::Result<f64> {
    let fill = |count: usize| format!("{count} SET key:<i:{KEYS}> <v:{}> EX 3600", VALUE.len());
    let redis = Cache::start(Program::Redis, LIMIT, "allkeys-random").subject;
    redis.fill(&fill(KEYS / 4)).await?;
    let picket = Subject::start(Program::Node, "");
    picket.fill(&fill(redis.key_count())).await?;
    Ok(picket.figure("used_memory") - picket.figure("mem_not_counted_for_evict"))
}

impl Cache {
    fn start(program: Program, limit: f64, policy: &str) -> Self {
        let subject = Subject::start(program, &format!("maxmemory {limit}, maxmemory-policy {policy}"));
        Self { client: subject.server().client(), subject, misses: 0 }
    }

    /// Says how many were missing.
    fn fetch(&mut self, keys: &[String]) -> io::Result<usize> {
        let values: Vec<redis::Value> = self.client.call(("MGET", keys));
        let mut writes = redis::pipe();
        for (key, _) in keys.iter().zip(values).filter(|(_, value)| *value == redis::Value::Nil) {
            writes.set_ex(key, &VALUE[..], 3600);
        }
        if !writes.is_empty() {
            writes.exec(self.client.connection()).map_err(io::Error::other)?;
        }
        Ok(writes.len())
    }

    fn result(&self) -> String {
        let hits = 1.0 - self.misses as f64 / (REQUESTS / 2) as f64;
        format!("{:.1}% ({:.0})", 100.0 * hits, self.subject.key_count() as f64 / 1000.0)
    }
}

/// For each rank, the weight of all keys up to it.
struct Zipf(Vec<f64>);

impl Zipf {
    fn new() -> Self {
        let add = |total: &mut f64, rank: usize| {
            *total += (rank as f64).powf(-EXPONENT);
            Some(*total)
        };
        Self((1..=KEYS).scan(0.0, add).collect())
    }

    fn draw(&self) -> usize {
        let point = fastrand::f64() * self.0[KEYS - 1];
        self.0.partition_point(|&total| total < point)
    }
}
