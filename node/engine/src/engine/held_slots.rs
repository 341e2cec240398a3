//! Scripts while a slot changes hands.
//!
//! Nobody knows what a script will touch until it runs: it may call SCAN, or use a key that it did not declare. Once it
//! has written it can neither wait nor be undone. So every script waits at its start while any slot is held, which
//! takes milliseconds.
//!
//! A hold that lasts, as when the sentinels are lost in mid-move, must not take down the scripts of all other slots.
//! They then run as they will once the slot has left: its keys are not listed, and are not local.

use picket_commands::Millis;

/// How long one hold may keep scripts waiting.
const LONGEST_WAIT: Millis = 1000;
/// A hold that no script has met for this long may have ended unseen, so the next one that is met counts as new.
const LONGEST_GAP: Millis = 10_000;

/// When scripts have met the present hold, if there is one.
#[derive(Default)]
pub struct ScriptHold(Option<Sightings>);

#[derive(Clone, Copy)]
struct Sightings {
    first: Millis,
    last: Millis,
}

impl ScriptHold {
    /// A script has found a slot held. Says whether it should wait.
    pub fn meet(&mut self, now: Millis) -> bool {
        let first = self.0.filter(|seen| now.abs_diff(seen.last) < LONGEST_GAP).map_or(now, |seen| seen.first);
        self.0 = Some(Sightings { first, last: now });
        now.abs_diff(first) < LONGEST_WAIT
    }

    pub fn end(&mut self) {
        self.0 = None;
    }
}
