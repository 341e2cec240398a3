//! One key on its way to a node.

use picket_protocol::slot::key_slot;
use picket_protocol::topology::RunId;
use picket_rdb::{Decoder, Key, Value, write};

pub struct Item {
    pub db: u64,
    pub key: Vec<u8>,
    /// In Unix milliseconds, or 0 for none, as `RESTORE` takes it.
    pub deadline: u64,
    pub payload: Vec<u8>,
    /// It was sent and never confirmed, so it may be there already.
    pub is_in_doubt: bool,
    /// The lists that its payload was pushed onto, one an attempt, if it is too long for one request.
    pub piece_lists: Vec<Vec<u8>>,
}

impl Item {
    pub fn new(key: &Key) -> Self {
        let mut payload = Vec::new();
        write::payload(&mut payload, &key.value);
        let deadline = key.deadline.map_or(0, |deadline| deadline.max(1));
        Self { db: key.db, key: key.name.into(), deadline, payload, is_in_doubt: false, piece_lists: Vec::new() }
    }

    /// An unused name in the key's slot. Each attempt has its own, since pieces of the last may still be arriving.
    pub fn new_piece_list(&mut self) -> Vec<u8> {
        let slot = key_slot(&self.key);
        // The key itself cannot be the tag: it may have braces.
        let tag = (0u32..).find(|tag| key_slot(tag.to_string().as_bytes()) == slot).expect("every slot has a number");
        let name = format!("picket-import:{{{tag}}}:{}", RunId::random()).into_bytes();
        self.piece_lists.push(name.clone());
        name
    }

    /// Whether a node's `DUMP` and `PEXPIRETIME` show this very item.
    pub fn is_same_as(&self, dump: &[u8], deadline: i64) -> bool {
        let mut our_decoder = Decoder::default();
        let mut their_decoder = Decoder::default();
        match (our_decoder.payload(&self.payload), their_decoder.payload(dump)) {
            (Ok(ours), Ok(theirs)) => u64::try_from(deadline).unwrap_or(0) == self.deadline && are_equal(ours, theirs),
            _ => false,
        }
    }
}

/// Servers list the members of sets and hashes in orders of their own.
fn are_equal(ours: Value, theirs: Value) -> bool {
    fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
        let mut items: Vec<_> = items.collect();
        items.sort_unstable();
        items
    }
    let payload = |value: &Value| {
        let mut payload = Vec::new();
        write::payload(&mut payload, value);
        payload
    };
    // Adding zero turns -0 into 0.
    let bits = |(member, score): (_, f64)| (member, (score + 0.0).to_bits());
    match (ours, theirs) {
        (Value::Set(ours), Value::Set(theirs)) => sorted(ours) == sorted(theirs),
        (Value::Hash(ours), Value::Hash(theirs)) => sorted(ours) == sorted(theirs),
        (Value::SortedSet(ours), Value::SortedSet(theirs)) => sorted(ours.map(bits)) == sorted(theirs.map(bits)),
        (ours, theirs) => payload(&ours) == payload(&theirs),
    }
}

#[cfg(test)]
mod tests {
    use picket_rdb::{ValueType, Version};

    use super::*;

    fn set_of(members: &[&str]) -> Vec<u8> {
        let mut payload = vec![ValueType::Set as u8];
        write::length(&mut payload, members.len());
        for member in members {
            write::string(&mut payload, member.as_bytes());
        }
        write::seal_payload(&mut payload, 0, Version::REDIS_5);
        payload
    }

    fn item(name: &[u8], payload: &[u8]) -> Item {
        Item::new(&Key { db: 0, name, deadline: None, value: Decoder::default().payload(payload).unwrap() })
    }

    #[test]
    fn a_key_is_recognised_by_its_members_and_its_deadline() {
        let item = item(b"k", &set_of(&["a", "b"]));
        assert!(item.is_same_as(&set_of(&["b", "a"]), -1));
        assert!(!item.is_same_as(&set_of(&["a", "c"]), -1));
        assert!(!item.is_same_as(&set_of(&["a", "b"]), 4102444800000));
    }

    #[test]
    fn pieces_go_to_the_slot_of_any_key() {
        for key in [&b""[..], b"plain", b"a}b", b"{}x", b"{tag}x"] {
            assert_eq!(key_slot(&item(key, &set_of(&["a"])).new_piece_list()), key_slot(key));
        }
    }
}
