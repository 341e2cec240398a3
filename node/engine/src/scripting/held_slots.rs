//! Scripts while a slot changes hands.
//!
//! Nobody knows what a script will touch until it runs: it may call SCAN, or use a key that it did not declare. Once it
//! has written it can neither wait nor be undone. So every script waits at its start while any slot is held, which
//! takes milliseconds.
//!
//! A hold that lasts, as when the sentinels are lost in mid-move, must not take down the scripts of all other slots.
//! They then run as they will once the slot has left: its keys are not listed, and are not local.

use std::iter;

use crate::admission::Refusal;
use crate::clients::ClientKey;
use crate::command::{Error, Flags, Outcome, Resolved};
use crate::engine::Engine;
use crate::keyspace::Millis;

/// How long one hold may keep scripts waiting.
const LONGEST_WAIT: Millis = 1000;
/// A hold that no script has met for this long may have ended unseen, so the next one that is met counts as new.
const LONGEST_GAP: Millis = 10_000;

/// When scripts have met the present hold.
#[derive(Clone, Copy)]
pub struct Sightings {
    first: Millis,
    last: Millis,
}

impl Engine {
    pub(crate) fn wait_for_held_slots(&mut self, client: ClientKey) -> Result<(), Refusal> {
        let before = self.scripts.hold.take();
        if self.route(client, Flags::WRITE, iter::empty()).is_ok() {
            return Ok(());
        }
        let now = self.db.now();
        let first = before.filter(|seen| now.abs_diff(seen.last) < LONGEST_GAP).map_or(now, |seen| seen.first);
        self.scripts.hold = Some(Sightings { first, last: now });
        if now.abs_diff(first) < LONGEST_WAIT { Err(Refusal::Unavailable) } else { Ok(()) }
    }

    /// For a command that a script calls, and that names no key.
    pub(super) fn route_keyless_from_script(&self, caller: ClientKey, resolved: Resolved) -> Outcome {
        // A flush would report success and spare the held slots.
        let is_write = resolved.command.flags.contains(Flags::WRITE);
        if is_write && self.route(caller, Flags::WRITE, iter::empty()).is_err() {
            return Err(Error::new("TRYAGAIN Script attempted to change all keys while a slot is changing hands"));
        }
        Ok(())
    }
}
