//! `cluster-cli`, as an operator uses it.

mod adoption;
mod changes;
mod databases;
mod local;
mod refusals;
mod reports;
mod shared;

use picket_tests::Outcome;

/// Asserts that a command was refused in one line that has all these words.
#[track_caller]
fn assert_refused(outcome: Outcome, words: &[&str]) {
    let message = outcome.failure();
    assert!(message.lines().count() == 1 && words.iter().all(|word| message.contains(word)), "{message}");
}
