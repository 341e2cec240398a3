//! What a hash tag's primary holds once the faults and the clients have stopped.

use std::collections::BTreeMap;

use picket_tests::Client;

use crate::history::{Ledger, key};
use crate::idioms::Item;

#[derive(Default)]
pub struct Holdings {
    /// The values of the keys that exist, by their numbers, among those of acknowledged plain writes.
    pub writes: BTreeMap<u64, u64>,
    /// The same among locks that were granted.
    pub locks: BTreeMap<u64, u64>,
    /// The same among keys that were deleted.
    pub deleted: BTreeMap<u64, u64>,
    pub counter: u64,
    pub jobs: Vec<u64>,
    pub list: Vec<u64>,
    pub stream: Vec<u64>,
    /// The items that had been taken, and were granted again.
    pub regranted: Vec<Item>,
}

impl Holdings {
    pub fn read(primary: &mut Client, tag: &str, ledger: &Ledger) -> Self {
        let entries: Vec<(String, (String, u64))> = primary.call(("XRANGE", key(tag, "stream", 0), "-", "+"));
        let is_granted = |item: &Item| item.take(primary, tag).expect("the primary answers");
        let regranted = ledger.takings.iter().copied().filter(is_granted).collect();
        Self {
            writes: values(primary, tag, "write", ledger.writes.iter().map(|(token, _)| *token).collect()),
            locks: values(primary, tag, "lock", ledger.grants.iter().map(|(lock, _)| *lock).collect()),
            deleted: values(primary, tag, "doomed", ledger.deletions.clone()),
            counter: primary.call::<Option<u64>>(("GET", key(tag, "counter", 0))).unwrap_or(0),
            jobs: primary.call(("LRANGE", key(tag, "jobs", 0), 0, -1)),
            list: primary.call(("LRANGE", key(tag, "list", 0), 0, -1)),
            stream: entries.into_iter().map(|(_id, (_field, token))| token).collect(),
            regranted,
        }
    }
}

fn values(primary: &mut Client, tag: &str, kind: &str, numbers: Vec<u64>) -> BTreeMap<u64, u64> {
    let mut found = BTreeMap::new();
    for numbers in numbers.chunks(1000) {
        let keys: Vec<_> = numbers.iter().map(|&number| key(tag, kind, number)).collect();
        let values: Vec<Option<u64>> = primary.call(("MGET", keys));
        found.extend(numbers.iter().zip(values).filter_map(|(&number, value)| Some((number, value?))));
    }
    found
}
