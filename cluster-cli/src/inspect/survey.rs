//! A walk over one node's keys, a short slice at a time, that finds what each slot holds and the largest keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use picket_protocol::resp::Value;
use picket_protocol::slot::Slot;
use picket_protocol::topology::Address;
use serde::Serialize;

use crate::access::Access;
use crate::lookup;

#[derive(Default)]
pub struct Survey {
    pub slots: BTreeMap<Slot, Size>,
    /// By the names that `TYPE` gives.
    pub types: BTreeMap<String, Size>,
    /// The largest first.
    pub largest: Vec<Large>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Size {
    pub keys: u64,
    pub bytes: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Large {
    pub db: u32,
    pub key: Vec<u8>,
    pub kind: String,
    pub bytes: u64,
}

impl Size {
    pub fn add(&mut self, other: Self) {
        *self = Self { keys: self.keys + other.keys, bytes: self.bytes + other.bytes };
    }
}

impl Survey {
    /// Keeps the `count` largest keys.
    pub async fn take(access: &Access, node: &Address, count: usize) -> Result<Self> {
        let mut connection = access.connect(node).await?;
        let mut survey = Self::default();
        let info = connection.info(&["cluster", "keyspace"]).await?;
        for db in info.databases() {
            connection.select(db.into(), info.text("cluster_enabled") == "1").await?;
            let mut cursor = "0".to_owned();
            loop {
                let reply = connection.call(&["PICKET.SURVEY", &cursor, &count.to_string()]).await?;
                cursor = survey.absorb(db, &reply).ok_or_else(|| connection.garbled())?;
                // As with SCAN, a key may come up twice.
                survey.largest.sort();
                survey.largest.dedup_by(|a, b| (a.db, &a.key) == (b.db, &b.key));
                survey.largest.sort_by_key(|large| Reverse(large.bytes));
                survey.largest.truncate(count);
                if cursor == "0" {
                    break;
                }
            }
        }
        Ok(survey)
    }

    /// Adds one slice, and returns the next cursor.
    fn absorb(&mut self, db: u32, reply: &Value) -> Option<String> {
        let [cursor, slots, types, largest] = reply.as_array()? else { return None };
        let number = |value: &Value| u64::try_from(value.as_integer()?).ok();
        let size = |keys, bytes| Some(Size { keys: number(keys)?, bytes: number(bytes)? });
        for [slot, keys, bytes] in slots.as_array()?.as_chunks().0 {
            self.slots.entry(lookup::slot(slot)?).or_default().add(size(keys, bytes)?);
        }
        for [kind, keys, bytes] in types.as_array()?.as_chunks().0 {
            self.types.entry(kind.as_str()?.into()).or_default().add(size(keys, bytes)?);
        }
        for [key, kind, bytes] in largest.as_array()?.as_chunks().0 {
            self.largest.push(Large {
                db,
                key: key.as_bytes()?.into(),
                kind: kind.as_str()?.into(),
                bytes: number(bytes)?,
            });
        }
        cursor.as_str().map(str::to_owned)
    }
}
