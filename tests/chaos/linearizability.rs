//! Asks porcupine whether a register's history could have come from one copy, one operation at a time.

use std::time::{Duration, Instant};

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

use crate::history::{Access, AccessKind};

const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = Option<u64>;
    type Op = AccessKind;
    type Metadata = ();

    fn init() -> Self::State {
        None
    }

    fn step(state: &Self::State, access: &AccessKind) -> (bool, Self::State) {
        match *access {
            AccessKind::Write(value) => (true, Some(value)),
            AccessKind::Read(value) => (value == *state, *state),
        }
    }
}

/// A search that runs out of time counts as a failure.
pub fn is_linearizable(accesses: &[Access]) -> bool {
    let Some(origin) = accesses.iter().map(|access| access.sent).min() else { return true };
    let time = |at: Instant| (at - origin).as_nanos() as i64;
    // An unanswered write that nobody read can be placed last of all, so leaving it out only shortens the search.
    let matters = |access: &&Access| match access.kind {
        AccessKind::Write(value) if access.answered.is_none() => {
            accesses.iter().any(|other| other.kind == AccessKind::Read(Some(value)))
        }
        _ => true,
    };
    let operation = |access: &Access| Operation::<Register> {
        client_id: None,
        call_time: time(access.sent),
        return_time: access.answered.map_or(i64::MAX, time),
        op: access.kind,
        metadata: None,
    };
    let operations: Vec<_> = accesses.iter().filter(matters).map(operation).collect();
    check_operations_timeout(&operations, TIME_LIMIT) == CheckResult::Ok
}

#[cfg(test)]
mod tests {
    use AccessKind::{Read, Write};

    use super::*;

    fn judge(accesses: &[(AccessKind, u64, Option<u64>)]) -> bool {
        let origin = Instant::now();
        let at = |ms| origin + Duration::from_millis(ms);
        let access =
            |&(kind, sent, answered): &(_, _, Option<_>)| Access { kind, sent: at(sent), answered: answered.map(at) };
        is_linearizable(&accesses.iter().map(access).collect::<Vec<_>>())
    }

    #[test]
    fn known_bad_histories_are_caught() {
        let stale_read = [(Write(1), 0, Some(1)), (Write(2), 2, Some(3)), (Read(Some(1)), 4, Some(5))];
        let lost_write = [(Write(1), 0, Some(1)), (Read(None), 2, Some(3))];
        let seen_then_undone = [(Write(1), 0, None), (Read(Some(1)), 1, Some(2)), (Read(None), 3, Some(4))];
        assert!(!judge(&stale_read) && !judge(&lost_write) && !judge(&seen_then_undone));
    }

    #[test]
    fn an_unanswered_write_may_land_late_or_never() {
        assert!(judge(&[(Write(1), 0, None), (Read(None), 1, Some(2)), (Read(Some(1)), 3, Some(4))]));
        assert!(judge(&[(Write(1), 0, None), (Read(None), 1, Some(2))]));
    }
}
