//! Each command was applied once if it was answered, at most once if its fate is unknown, and never if it was refused.

use std::collections::{BTreeMap, BTreeSet};

use picket_tests::Client;

use super::journal::{Call, Fate, Operation, Space};
use crate::checks::Verdict;
use crate::history::{Span, overlap};

/// What a space holds once the faults and the clients have stopped.
#[derive(Default)]
pub struct Holdings {
    counter: u64,
    jobs: Vec<u64>,
    mail: Vec<u64>,
    transactions: Vec<u64>,
    tally: u64,
    scripts: Vec<u64>,
    pipelines: Vec<u64>,
}

impl Holdings {
    pub fn read(client: &mut Client, space: Space) -> Self {
        client.call::<()>(("SELECT", space.database));
        let keys = [space.key(Operation::Count), space.tally_key()];
        let [counter, tally] = keys.map(|key| client.call::<Option<u64>>(("GET", key)).unwrap_or(0));
        let mut list = |operation| client.call(("LRANGE", space.key(operation), 0, -1));
        Self {
            counter,
            jobs: list(Operation::PushJob),
            mail: list(Operation::PushMail),
            transactions: list(Operation::Transaction),
            tally,
            scripts: list(Operation::Script),
            pipelines: list(Operation::ReadThenPush),
        }
    }
}

/// One space's history, and what became of its keys.
struct Subject<'a> {
    journal: &'a [Call],
    holdings: &'a Holdings,
    /// The episodes in which a gateway was killed.
    kills: &'a [Span],
}

type Check = fn(&Subject, &mut Verdict);

const CHECKS: [(&str, Check); 7] = [
    ("INCR runs once", counter),
    ("RPUSH and LPOP run once", |it, verdict| {
        queue(it, Operation::PushJob, Operation::PopJob, &it.holdings.jobs, verdict)
    }),
    ("BLPOP runs once", |it, verdict| queue(it, Operation::PushMail, Operation::AwaitMail, &it.holdings.mail, verdict)),
    ("a transaction runs once", transactions),
    ("a script runs once", |it, verdict| list(it, Operation::Script, &it.holdings.scripts, verdict)),
    ("a read sees no later write", pipelines),
    ("only a gateway's death fails a command", errors),
];

/// Of all the spaces so far.
pub struct Verdicts([Verdict; CHECKS.len()]);

impl Default for Verdicts {
    fn default() -> Self {
        Self(CHECKS.map(|(promise, _)| Verdict { promise, ..Verdict::default() }))
    }
}

impl Verdicts {
    pub fn check(&mut self, space: Space, journal: &[Call], holdings: &Holdings, kills: &[Span]) {
        for ((_, check), verdict) in CHECKS.iter().zip(&mut self.0) {
            let known = verdict.violations.len();
            check(&Subject { journal, holdings, kills }, verdict);
            verdict.violations[known..].iter_mut().for_each(|violation| *violation = format!("{space}: {violation}"));
        }
    }
}

impl From<Verdicts> for Vec<Verdict> {
    fn from(verdicts: Verdicts) -> Self {
        verdicts.0.into()
    }
}

impl Subject<'_> {
    fn calls(&self, operation: Operation) -> impl Iterator<Item = &Call> {
        self.journal.iter().filter(move |call| call.operation == operation)
    }

    fn answers(&self, operation: Operation) -> Vec<u64> {
        self.calls(operation).filter_map(Call::answer).collect()
    }

    fn unknown(&self, operation: Operation) -> usize {
        self.calls(operation).filter(|call| call.is_unknown()).count()
    }
}

fn counter(subject: &Subject, verdict: &mut Verdict) {
    let counts = subject.answers(Operation::Count);
    let (answered, unknown) = (counts.len(), subject.unknown(Operation::Count));
    let total = subject.holdings.counter;
    verdict.checked += answered;
    verdict.excused += unknown;
    let mut seen = BTreeSet::new();
    let untrue = counts.into_iter().filter(|&count| !seen.insert(count) || count > total);
    verdict.violations.extend(untrue.map(|count| format!("the step to {count} was undone")));
    if !(answered..=answered + unknown).contains(&(total as usize)) {
        verdict.violations.push(format!("the counter is {total} after {answered} steps and {unknown} unknown ones"));
    }
}

/// A pop that runs twice hands its first token to nobody.
fn queue(subject: &Subject, push: Operation, pop: Operation, left: &[u64], verdict: &mut Verdict) {
    let popped = subject.answers(pop);
    let unknown_pops = subject.unknown(pop);
    verdict.checked += popped.len();
    verdict.excused += subject.unknown(push) + unknown_pops;
    let found = at_most_once(subject, push, popped.iter().chain(left), verdict);
    let is_gone = |call: &&Call| call.answer().is_some() && !found.contains(&call.token);
    let gone: Vec<_> = subject.calls(push).filter(is_gone).map(|call| call.token).collect();
    if gone.len() > unknown_pops {
        verdict.violations.push(format!("{gone:?} went to nobody, in {unknown_pops} unknown calls of {pop:?}"));
    }
}

/// Nothing is taken from such a list, so each token must be where its reply said.
fn list(subject: &Subject, push: Operation, held: &[u64], verdict: &mut Verdict) {
    verdict.excused += subject.unknown(push);
    at_most_once(subject, push, held.iter(), verdict);
    for (token, len) in subject.calls(push).filter_map(|call| Some((call.token, call.answer()?))) {
        verdict.checked += 1;
        if held.get(len as usize - 1) != Some(&token) {
            verdict.violations.push(format!("{push:?} {token} was told the length {len}, and is not at that place"));
        }
    }
}

fn transactions(subject: &Subject, verdict: &mut Verdict) {
    let Holdings { transactions, tally, .. } = subject.holdings;
    list(subject, Operation::Transaction, transactions, verdict);
    if transactions.len() as u64 != *tally {
        verdict.violations.push(format!("{} transactions have pushed, and {tally} have counted", transactions.len()));
    }
}

fn pipelines(subject: &Subject, verdict: &mut Verdict) {
    list(subject, Operation::ReadThenPush, &subject.holdings.pipelines, verdict);
    let early = subject.journal.iter().filter(|call| matches!(call.fate, Fate::SawItsOwnPush(_)));
    verdict.violations.extend(early.map(|call| format!("{} was read before it was pushed", call.token)));
}

/// No fault lasts as long as `--shard-timeout`.
fn errors(subject: &Subject, verdict: &mut Verdict) {
    verdict.checked += subject.journal.len();
    for Call { operation, span, fate, .. } in subject.journal {
        match fate {
            Fate::Answered(_) | Fate::SawItsOwnPush(_) => {}
            Fate::Disconnected if subject.kills.iter().any(|kill| overlap(kill, span)) => verdict.excused += 1,
            _ => verdict.violations.push(format!("{operation:?} after {:.1?}: {fate:?}", span.end - span.start)),
        }
    }
}

/// Checks the tokens that pushes have left anywhere, and returns them as a set.
fn at_most_once<'a>(
    subject: &Subject,
    push: Operation,
    tokens: impl Iterator<Item = &'a u64>,
    verdict: &mut Verdict,
) -> BTreeSet<u64> {
    let fates: BTreeMap<_, _> = subject.calls(push).map(|call| (call.token, &call.fate)).collect();
    let mut found = BTreeSet::new();
    for &token in tokens {
        if !found.insert(token) {
            verdict.violations.push(format!("{push:?} {token} is there twice"));
        } else if fates.get(&token).is_none_or(|&fate| *fate == Fate::NotRun) {
            verdict.violations.push(format!("{push:?} {token} is there, and should not have run"));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::Fate::{Answered, Disconnected, NotRun};
    use super::Operation::{AwaitMail, Count, PopJob, PushJob, PushMail, ReadThenPush, Script, Transaction};
    use super::*;

    /// What all the checks find. Call N has the token N and takes second N. A gateway is killed during call 2.
    fn violations(calls: &[(Operation, Fate)], holdings: Holdings) -> Vec<String> {
        let origin = Instant::now();
        let second = |number| origin + Duration::from_secs(number)..origin + Duration::from_millis(1000 * number + 999);
        let call = |(token, (operation, fate))| Call { operation, token, span: second(token), fate };
        let journal: Vec<_> = (1..).zip(calls.iter().cloned()).map(call).collect();
        let mut verdicts = Verdicts::default();
        verdicts.check(Space { database: 0, tag: "a" }, &journal, &holdings, &[second(2)]);
        let found = verdicts.0.into_iter().flat_map(|verdict| verdict.violations);
        found.map(|violation| violation.replace("{a} in database 0: ", "")).collect()
    }

    #[test]
    fn a_count_that_ran_twice_is_caught() {
        let calls = [(Count, Answered(Some(1))), (Count, Disconnected)];
        let with_total = |counter| violations(&calls, Holdings { counter, ..Holdings::default() });
        assert!(with_total(1).is_empty() && with_total(2).is_empty());
        assert_eq!(with_total(3), ["the counter is 3 after 1 steps and 1 unknown ones"]);
    }

    #[test]
    fn a_push_that_ran_twice_is_caught() {
        let calls = [(PushJob, Answered(Some(2))), (PopJob, Answered(Some(1)))];
        let found = violations(&calls, Holdings { jobs: vec![1], ..Holdings::default() });
        assert_eq!(found, ["PushJob 1 is there twice"]);
    }

    #[test]
    fn a_pop_that_ran_twice_is_caught() {
        let pushed = (PushMail, Answered(Some(1)));
        let calls = [pushed.clone(), pushed.clone(), (AwaitMail, Answered(Some(2)))];
        assert_eq!(violations(&calls, Holdings::default()), ["[1] went to nobody, in 0 unknown calls of AwaitMail"]);
        assert!(violations(&[pushed, (AwaitMail, Disconnected)], Holdings::default()).is_empty());
    }

    #[test]
    fn a_script_that_ran_twice_or_was_lost_is_caught() {
        let with_list =
            |scripts| violations(&[(Script, Answered(Some(2)))], Holdings { scripts, ..Holdings::default() });
        assert_eq!(with_list(vec![1, 1]), ["Script 1 is there twice"]);
        assert_eq!(with_list(vec![]), ["Script 1 was told the length 2, and is not at that place"]);
    }

    #[test]
    fn half_a_transaction_is_caught() {
        let holdings = Holdings { transactions: vec![1], tally: 2, ..Holdings::default() };
        let found = violations(&[(Transaction, Answered(Some(1)))], holdings);
        assert_eq!(found, ["1 transactions have pushed, and 2 have counted"]);
    }

    #[test]
    fn a_read_that_saw_a_later_write_is_caught() {
        let holdings = Holdings { pipelines: vec![1], ..Holdings::default() };
        assert_eq!(
            violations(&[(ReadThenPush, Fate::SawItsOwnPush(0))], holdings),
            ["1 was read before it was pushed"]
        );
    }

    #[test]
    fn a_refusal_that_ran_and_a_needless_error_are_caught() {
        let calls = [(Script, NotRun), (Count, Disconnected), (Count, Disconnected)];
        let found = violations(&calls, Holdings { scripts: vec![1], ..Holdings::default() });
        let errors = ["Script after 999.0ms: NotRun", "Count after 999.0ms: Disconnected"];
        assert_eq!(found, [&["Script 1 is there, and should not have run"], &errors[..]].concat());
    }
}
