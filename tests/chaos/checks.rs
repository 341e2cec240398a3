//! The promises, checked against the history and against what the cluster holds at the end.

use std::collections::HashSet;
use std::time::Duration;

use picket_tests::Deployment;

use crate::faults::Episode;
use crate::history::{History, Ledger, Span, key, overlap};
use crate::holdings::Holdings;
use crate::linearizability::is_linearizable;

/// The default of `replica-max-lag-ms`.
const LEASE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Verdict {
    pub promise: &'static str,
    pub checked: usize,
    /// Plain writes lost within a lease of a partition, or commands that were in flight when their gateway died.
    pub excused: usize,
    pub violations: Vec<String>,
}

impl Verdict {
    /// A check of nothing proves nothing.
    pub fn passed(&self) -> bool {
        self.checked > 0 && self.violations.is_empty()
    }
}

/// One hash tag's history, and what became of its keys.
struct Subject<'a> {
    tag: &'a str,
    ledger: &'a Ledger,
    holdings: Holdings,
    /// The times at which a plain write may have been acknowledged and lost.
    grace: &'a [Span],
}

type Check = fn(&Subject, &mut Verdict);

pub fn run(deployment: &Deployment, history: &History, episodes: &[Episode], confirms_all: bool) -> Vec<Verdict> {
    let cuts = episodes.iter().flat_map(|episode| &episode.cuts).filter(|_| !confirms_all);
    let grace: Vec<_> = cuts.map(|cut| cut.start - LEASE..cut.end + LEASE).collect();
    let mut checks: Vec<(&str, Check)> = vec![
        ("acknowledged writes survive", writes),
        ("a lock never has two holders", locks),
        ("INCR never repeats or skips", counter),
        ("no job is popped twice", jobs),
        ("nothing is granted twice", takings),
        ("no RPUSH or XADD is lost", appends),
        ("no deleted key comes back", deletions),
    ];
    if confirms_all {
        checks.push(("registers are linearizable", registers));
    }
    let subjects: Vec<_> = history
        .0
        .iter()
        .map(|(tag, ledger)| {
            let holdings = Holdings::read(&mut deployment.primary_of(tag).client(), tag, ledger);
            Subject { tag, ledger, holdings, grace: &grace }
        })
        .collect();
    let judge = |(promise, check): (&'static str, Check)| {
        let mut verdict = Verdict { promise, ..Verdict::default() };
        subjects.iter().for_each(|subject| check(subject, &mut verdict));
        verdict
    };
    checks.into_iter().map(judge).collect()
}

fn writes(subject: &Subject, verdict: &mut Verdict) {
    let writes = &subject.ledger.writes;
    verdict.checked += writes.len();
    for (token, span) in writes {
        let found = subject.holdings.writes.get(token).copied();
        match found {
            Some(found) if found == *token => {}
            None if subject.grace.iter().any(|grace| overlap(grace, span)) => verdict.excused += 1,
            _ => verdict.violations.push(format!("{} holds {found:?}", key(subject.tag, "write", *token))),
        }
    }
}

/// Locks are never released, so whoever was granted one must still hold it.
fn locks(subject: &Subject, verdict: &mut Verdict) {
    let grants = &subject.ledger.grants;
    verdict.checked += grants.len();
    for &(lock, token) in grants {
        let holder = subject.holdings.locks.get(&lock).copied();
        if holder != Some(token) {
            let lock = key(subject.tag, "lock", lock);
            verdict.violations.push(format!("{lock} was granted to {token} and is held by {holder:?}"));
        }
    }
}

fn counter(subject: &Subject, verdict: &mut Verdict) {
    let Ledger { counts, unanswered_counts, .. } = subject.ledger;
    let name = key(subject.tag, "counter", 0);
    verdict.checked += counts.len();
    verdict.violations.extend(repeats(counts).map(|count| format!("{name} reached {count} twice")));
    let answered = counts.len() as u64;
    let total = subject.holdings.counter;
    if !(answered..=answered + unanswered_counts).contains(&total) {
        verdict.violations.push(format!("{name} is {total} after {answered} steps and {unanswered_counts} unanswered"));
    }
}

fn jobs(subject: &Subject, verdict: &mut Verdict) {
    let name = key(subject.tag, "jobs", 0);
    let mut jobs = subject.holdings.jobs.clone();
    jobs.extend(&subject.ledger.pops);
    verdict.checked += subject.ledger.pops.len();
    verdict.violations.extend(repeats(&jobs).map(|job| format!("job {job} of {name} came back after it was popped")));
}

fn takings(subject: &Subject, verdict: &mut Verdict) {
    verdict.checked += subject.ledger.takings.len();
    for item in &subject.holdings.regranted {
        verdict
            .violations
            .push(format!("{} granted item {} of {{{}}} twice", item.idiom.name, item.number, subject.tag));
    }
}

/// Nothing is ever taken from this list and this stream, so an unanswered pop cannot explain a gap.
fn appends(subject: &Subject, verdict: &mut Verdict) {
    let Subject { tag, ledger, holdings, .. } = subject;
    for (kind, acknowledged, held) in
        [("list", &ledger.list_appends, &holdings.list), ("stream", &ledger.stream_appends, &holdings.stream)]
    {
        let name = key(tag, kind, 0);
        let present: HashSet<_> = held.iter().collect();
        let lost = acknowledged.iter().filter(|token| !present.contains(token));
        verdict.checked += acknowledged.len();
        verdict.violations.extend(lost.map(|token| format!("{name} has lost {token}")));
        verdict.violations.extend(repeats(held).map(|token| format!("{name} holds {token} twice")));
    }
}

fn deletions(subject: &Subject, verdict: &mut Verdict) {
    verdict.checked += subject.ledger.deletions.len();
    for &number in subject.holdings.deleted.keys() {
        verdict.violations.push(format!("{} came back after it was deleted", key(subject.tag, "doomed", number)));
    }
}

fn registers(subject: &Subject, verdict: &mut Verdict) {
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

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use picket_tests::Server;

    use super::*;
    use crate::idioms::{IDIOMS, Item};

    /// What `check` finds in a history, on a real node that has run these commands.
    fn judge(check: Check, ledger: &Ledger, commands: &[&str], grace: &[Span]) -> Verdict {
        let node = Server::node(&[]);
        let mut client = node.client();
        for command in commands {
            client.call::<()>(command.split(' ').collect::<Vec<_>>());
        }
        let holdings = Holdings::read(&mut client, "a", ledger);
        let mut verdict = Verdict::default();
        check(&Subject { tag: "a", ledger, holdings, grace }, &mut verdict);
        verdict
    }

    fn violations(check: Check, ledger: &Ledger, commands: &[&str]) -> Vec<String> {
        judge(check, ledger, commands, &[]).violations
    }

    #[test]
    fn a_check_of_nothing_does_not_pass() {
        assert!(!judge(takings, &Ledger::default(), &[], &[]).passed());
    }

    #[test]
    fn a_lost_plain_write_is_excused_only_near_a_cut() {
        let origin = Instant::now();
        let second = |number| origin + Duration::from_secs(number)..origin + Duration::from_secs(number + 1);
        let ledger = Ledger { writes: vec![(1, second(0)), (2, second(10)), (3, second(20))], ..Ledger::default() };
        let verdict = judge(writes, &ledger, &["SET {a}write:1 1"], &[second(10)]);
        assert_eq!(verdict.violations, ["{a}write:3 holds None"]);
        assert_eq!(verdict.excused, 1);
    }

    #[test]
    fn a_lock_with_two_holders_is_caught() {
        let ledger = Ledger { grants: vec![(0, 7), (1, 8), (1, 9)], ..Ledger::default() };
        let found = violations(locks, &ledger, &["MSET {a}lock:0 7 {a}lock:1 9"]);
        assert_eq!(found, ["{a}lock:1 was granted to 8 and is held by Some(9)"]);
    }

    #[test]
    fn a_counter_that_repeats_or_skips_is_caught() {
        let ledger = |counts: &[u64]| Ledger { counts: counts.into(), unanswered_counts: 1, ..Ledger::default() };
        assert!(judge(counter, &ledger(&[1, 3]), &["SET {a}counter:0 3"], &[]).passed());
        assert_eq!(violations(counter, &ledger(&[1, 1]), &["SET {a}counter:0 2"]), ["{a}counter:0 reached 1 twice"]);
        let found = violations(counter, &ledger(&[1, 4]), &["SET {a}counter:0 4"]);
        assert_eq!(found, ["{a}counter:0 is 4 after 2 steps and 1 unanswered"]);
    }

    #[test]
    fn a_popped_job_that_comes_back_is_caught() {
        let ledger = Ledger { pops: vec![1, 2], ..Ledger::default() };
        let found = violations(jobs, &ledger, &["RPUSH {a}jobs:0 2 3"]);
        assert_eq!(found, ["job 2 of {a}jobs:0 came back after it was popped"]);
    }

    #[test]
    fn an_item_that_can_be_taken_again_is_caught() {
        let item = |name, number| Item { idiom: IDIOMS.iter().find(|idiom| idiom.name == name).unwrap(), number };
        let taken = vec![item("SADD", 1), item("SADD", 2), item("MULTI GET DEL", 3), item("MULTI GET DEL", 4)];
        let ledger = Ledger { takings: taken, ..Ledger::default() };
        let found = violations(takings, &ledger, &["SADD {a}seen 1", "SET {a}code:4 7"]);
        assert_eq!(found, ["SADD granted item 2 of {a} twice", "MULTI GET DEL granted item 4 of {a} twice"]);
    }

    #[test]
    fn a_lost_or_doubled_append_is_caught() {
        let ledger = Ledger { list_appends: vec![1, 2], stream_appends: vec![3, 4], ..Ledger::default() };
        let found = violations(appends, &ledger, &["RPUSH {a}list:0 1 1 9", "XADD {a}stream:0 * token 4"]);
        assert_eq!(found, ["{a}list:0 has lost 2", "{a}list:0 holds 1 twice", "{a}stream:0 has lost 3"]);
    }

    #[test]
    fn a_deleted_key_that_comes_back_is_caught() {
        let ledger = Ledger { deletions: vec![1, 2], ..Ledger::default() };
        let found = violations(deletions, &ledger, &["MSET {a}doomed:2 1 {a}doomed:3 1"]);
        assert_eq!(found, ["{a}doomed:2 came back after it was deleted"]);
    }
}
