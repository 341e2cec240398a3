//! Containers that know nothing of commands or keys.

pub mod bits;
pub mod block;
pub mod deque;
pub mod garbage;
pub mod geo;
pub mod hyperloglog;
pub mod long_double;
pub mod packed;
pub mod score_index;
pub mod short_integer;
pub mod subsequence;
pub mod table;
pub mod undo;
pub mod vectors;

/// An allocation of this many bytes shares no page with others, so defragmentation leaves it where it is.
const OWN_PAGES: usize = 16 * 1024;

/// Moves the items to a new allocation with no spare room, unless they fill pages of their own.
pub fn reallocate<T>(items: &mut Vec<T>) {
    if size_of_val(&items[..]) < OWN_PAGES {
        let mut moved = Vec::with_capacity(items.len());
        moved.append(items);
        *items = moved;
    }
}

/// An estimate in bytes for a `BTreeMap` or `BTreeSet` of `len` entries. A node has room for 11, and holds about 6.
#[inline]
pub fn btree_memory<Entry>(len: usize) -> usize {
    let nodes = if len == 0 { 0 } else { (len / 6).max(1) };
    nodes * (11 * size_of::<Entry>() + 16)
}
