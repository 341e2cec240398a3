//! SCAN and its kin, whose cursors must outlast failovers and slot moves.
//!
//! A node's cursor is a slot and a position in an order of keys that is that process's own. So the cursors that clients
//! get also carry a few bits that tell one order from another. Where they do not match, the scan starts that slot, or that
//! value, again: it may repeat items, as Redis allows, but it misses none. All cursors fit a double, for JavaScript's sake.

use bytes::Bytes;
use picket_commands::{Outcome, parse};
use picket_engine::CURSOR_BITS;
use picket_protocol::gateway::Terms;
use picket_protocol::resp::{Args, OwnedArgs};
use picket_protocol::slot::{SLOT_COUNT, Slot, key_slot, slot_of};

use super::Client;
use crate::routing::{Failure, HOME_SLOT, merge};

const ORDER_BITS: u32 = 13;
/// A cursor with a slot in it lacks room for the last bits of a position. They are zero unless the slot is huge.
const DROPPED_BITS: u32 = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Cursor {
    slot: Slot,
    /// Zero if it is not known, as of a cursor that a transaction returned.
    order: u64,
    position: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scanned {
    /// The keys of a sharded database.
    Slots,
    /// A whole database, or one value.
    OneTable,
}

impl Scanned {
    fn dropped_bits(self) -> u32 {
        if self == Self::Slots { DROPPED_BITS } else { 0 }
    }

    fn encode(self, Cursor { slot, order, position }: Cursor) -> u64 {
        let order = if position == 0 { 0 } else { order };
        let position_bits = CURSOR_BITS - self.dropped_bits();
        (u64::from(slot) << ORDER_BITS | order) << position_bits | position >> self.dropped_bits()
    }

    fn decode(self, cursor: u64) -> Cursor {
        let position_bits = CURSOR_BITS - self.dropped_bits();
        let slot = if self == Self::Slots { cursor >> (position_bits + ORDER_BITS) } else { 0 };
        Cursor {
            slot: slot.min(SLOT_COUNT as u64 - 1) as Slot,
            order: low_bits(cursor >> position_bits, ORDER_BITS),
            position: low_bits(cursor, position_bits) << self.dropped_bits(),
        }
    }
}

impl Client {
    pub(super) async fn scan(&mut self, request: Args<'_>, cursor_at: usize) -> Outcome {
        let map = self.upstream.directory.map();
        let database = self.upstream.database;
        let is_of_keys = cursor_at == 1;
        let scanned = if is_of_keys && map.is_sharded(database) { Scanned::Slots } else { Scanned::OneTable };
        let table_slot = match (map.is_cluster, is_of_keys) {
            (false, _) => HOME_SLOT,
            (true, true) => map.home_of(database),
            (true, false) => slot_of(database, &request[1]),
        };
        let mut cursor = scanned.decode(parse::cursor(&request[cursor_at])?);
        let mut found = Vec::new();
        loop {
            let node_cursor = (u64::from(cursor.slot) << CURSOR_BITS | cursor.position).to_string();
            let mut words: Vec<_> = request.collect();
            words[cursor_at] = node_cursor.as_bytes();
            let (slot, terms) = match scanned {
                Scanned::Slots => (cursor.slot, Terms::CHECKS_SLOTS),
                Scanned::OneTable => (table_slot, Terms::empty()),
            };
            let bundle = self.upstream.bundle(OwnedArgs::new(words).args(), terms);
            let (mut answer, map) = self.upstream.send(slot, bundle).await?;
            let reply = answer.replies.pop().ok_or(Failure::Down)?;
            let Ok([next, page]) = <[Bytes; 2]>::try_from(merge::items(&reply)) else {
                self.reply().raw(&reply);
                return Ok(());
            };
            let order = low_bits(answer.key_order.into(), ORDER_BITS).max(1);
            if cursor.position != 0 && cursor.order != 0 && cursor.order != order {
                cursor.position = 0;
                continue;
            }
            let next = parse::cursor(merge::string(&next).unwrap_or_default())?;
            let mut next = Cursor { slot: (next >> CURSOR_BITS) as Slot, order, position: low_bits(next, CURSOR_BITS) };
            let mut page = merge::items(&page);
            if scanned == Scanned::Slots {
                // The node goes on into its next range of slots, but other shards' come first.
                let ranges = map.owner(slot).expect("it has answered").slots.ranges();
                let last = *ranges.iter().find(|range| range.contains(&slot)).expect("it is the owner").end();
                page.retain(|key| merge::string(key).is_some_and(|key| key_slot(key) <= last));
                if next.slot > last || scanned.encode(next) == 0 {
                    next = Cursor { slot: (last + 1) % SLOT_COUNT as Slot, ..Cursor::default() };
                }
            }
            found.append(&mut page);
            let is_stuck = next.slot == cursor.slot
                && next.position != 0
                && next.position >> scanned.dropped_bits() == cursor.position >> scanned.dropped_bits();
            cursor = next;
            if !is_stuck || scanned == Scanned::OneTable {
                break;
            }
        }
        let reply = self.reply();
        reply.array(2);
        reply.bulk_integer(scanned.encode(cursor));
        reply.array(found.len());
        found.iter().for_each(|item| reply.raw(item));
        Ok(())
    }
}

fn low_bits(number: u64, count: u32) -> u64 {
    number & ((1 << count) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_cursors_fit_a_double_and_come_back() {
        let order = low_bits(u64::MAX, ORDER_BITS);
        let position = low_bits(u64::MAX, CURSOR_BITS);
        let in_slot = Cursor { slot: 16383, order, position: position >> DROPPED_BITS << DROPPED_BITS };
        for (scanned, cursor) in [(Scanned::Slots, in_slot), (Scanned::OneTable, Cursor { slot: 0, order, position })] {
            assert!(scanned.encode(cursor) < 1 << f64::MANTISSA_DIGITS);
            assert_eq!(scanned.decode(scanned.encode(cursor)), cursor);
        }
    }
}
