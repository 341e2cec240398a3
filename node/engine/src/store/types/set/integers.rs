//! Unions, intersections and differences of small sets of integers, which are in order and so need only be merged.

use super::Set;
use super::small::Small;
use crate::store::Value;
use crate::store::types::Operation;

/// A union holds all its sets' members at once before it drops repeats, and a request can name one set many times.
const MOST_SETS: usize = 64;

/// The result in rising order, or `None` if there are many sets or any has another form.
pub fn combine_integers(sets: &[Value<Set>], operation: Operation) -> Option<Vec<i64>> {
    if sets.len() > MOST_SETS {
        return None;
    }
    let sets = sets.iter().map(|set| match set {
        Value::Packed(bytes) => Some(Small::new(bytes)).filter(|small| small.holds_integers() || small.len == 0),
        Value::Large(_) => None,
    });
    let sets: Vec<_> = sets.collect::<Option<_>>()?;
    let mut numbers: Vec<_> = sets[0].integers().collect();
    if operation == Operation::Union {
        sets[1..].iter().for_each(|set| numbers.extend(set.integers()));
        numbers.sort();
        numbers.dedup();
        return Some(numbers);
    }
    for set in &sets[1..] {
        // Which side steps on cannot be foreseen, so this is written to compile without branches.
        let mut ours = 0;
        let mut theirs = 0;
        let mut kept = 0;
        while ours < numbers.len() && theirs < set.len {
            let our = numbers[ours];
            let their = set.integer_at(theirs);
            numbers[kept] = our;
            kept += usize::from(if operation == Operation::Intersection { our == their } else { our < their });
            (ours, theirs) = (ours + usize::from(our <= their), theirs + usize::from(our >= their));
        }
        numbers.drain(kept..if operation == Operation::Intersection { numbers.len() } else { ours });
    }
    Some(numbers)
}
