//! The promises, checked against the history and against what the cluster holds at the end.

use std::collections::HashSet;
use std::time::Duration;

use picket_tests::{Client, Deployment};

use crate::faults::Episode;
use crate::history::{History, Ledger, Span, key, overlap};
use crate::linearizability::is_linearizable;

/// The default of `replica-max-lag-ms`.
const LEASE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Verdict {
    pub promise: &'static str,
    pub checked: usize,
    /// Plain writes lost within a lease of a partition, which is allowed.
    pub excused: usize,
    pub violations: Vec<String>,
}

impl Verdict {
    /// A check of nothing proves nothing.
    pub fn passed(&self) -> bool {
        self.checked > 0 && self.violations.is_empty()
    }
}

/// One hash tag's history, and the primary that now holds its keys.
struct Subject<'a> {
    tag: &'a str,
    ledger: &'a Ledger,
    primary: Client,
    /// The times at which a plain write may have been acknowledged and lost.
    grace: &'a [Span],
}

type Check = fn(&mut Subject, &mut Verdict);

pub fn run(deployment: &Deployment, history: &History, episodes: &[Episode], confirms_all: bool) -> Vec<Verdict> {
    let cuts = episodes.iter().flat_map(|episode| &episode.cuts).filter(|_| !confirms_all);
    let grace: Vec<_> = cuts.map(|cut| cut.start - LEASE..cut.end + LEASE).collect();
    let mut checks: Vec<(&str, Check)> = vec![
        ("acknowledged writes survive", writes),
        ("a lock never has two holders", locks),
        ("INCR never repeats or skips", counter),
        ("no job is popped twice", jobs),
    ];
    if confirms_all {
        checks.push(("registers are linearizable", registers));
    }
    let judge = |(promise, check): (&'static str, Check)| {
        let mut verdict = Verdict { promise, ..Verdict::default() };
        for (tag, ledger) in &history.0 {
            check(
                &mut Subject { tag, ledger, primary: deployment.primary_of(tag).client(), grace: &grace },
                &mut verdict,
            );
        }
        verdict
    };
    checks.into_iter().map(judge).collect()
}

impl Subject<'_> {
    fn values(&mut self, kind: &str, numbers: impl Iterator<Item = u64>) -> Vec<Option<u64>> {
        let keys: Vec<_> = numbers.map(|number| key(self.tag, kind, number)).collect();
        keys.chunks(1000).flat_map(|keys| self.primary.call::<Vec<_>>(("MGET", keys))).collect()
    }
}

fn writes(subject: &mut Subject, verdict: &mut Verdict) {
    let writes = &subject.ledger.writes;
    verdict.checked += writes.len();
    for ((token, span), found) in writes.iter().zip(subject.values("write", writes.iter().map(|write| write.0))) {
        match found {
            Some(found) if found == *token => {}
            None if subject.grace.iter().any(|grace| overlap(grace, span)) => verdict.excused += 1,
            _ => verdict.violations.push(format!("{} holds {found:?}", key(subject.tag, "write", *token))),
        }
    }
}

/// Locks are never released, so whoever was granted one must still hold it.
fn locks(subject: &mut Subject, verdict: &mut Verdict) {
    let grants = &subject.ledger.grants;
    verdict.checked += grants.len();
    for (&(lock, token), holder) in grants.iter().zip(subject.values("lock", grants.iter().map(|grant| grant.0))) {
        if holder != Some(token) {
            let lock = key(subject.tag, "lock", lock);
            verdict.violations.push(format!("{lock} was granted to {token} and is held by {holder:?}"));
        }
    }
}

fn counter(subject: &mut Subject, verdict: &mut Verdict) {
    let Ledger { counts, unanswered_counts, .. } = subject.ledger;
    let name = key(subject.tag, "counter", 0);
    verdict.checked += counts.len();
    verdict.violations.extend(repeats(counts).map(|count| format!("{name} reached {count} twice")));
    let (answered, total) = (counts.len() as u64, subject.primary.call::<Option<u64>>(("GET", &name)).unwrap_or(0));
    if !(answered..=answered + unanswered_counts).contains(&total) {
        verdict.violations.push(format!("{name} is {total} after {answered} steps and {unanswered_counts} unanswered"));
    }
}

fn jobs(subject: &mut Subject, verdict: &mut Verdict) {
    let name = key(subject.tag, "jobs", 0);
    let mut jobs: Vec<u64> = subject.primary.call(("LRANGE", &name, 0, -1));
    jobs.extend(&subject.ledger.pops);
    verdict.checked += subject.ledger.pops.len();
    verdict.violations.extend(repeats(&jobs).map(|job| format!("job {job} of {name} came back after it was popped")));
}

fn registers(subject: &mut Subject, verdict: &mut Verdict) {
    for (&register, accesses) in &subject.ledger.accesses {
        verdict.checked += accesses.len();
        if !is_linearizable(accesses) {
            verdict.violations.push(format!("{} has no valid order", key(subject.tag, "register", register)));
        }
    }
}

fn repeats(numbers: &[u64]) -> impl Iterator<Item = u64> {
    let mut seen = HashSet::new();
    numbers.iter().copied().filter(move |&number| !seen.insert(number))
}
