//! The data types. Each implements [`DataType`](super::DataType), and has a line in the list of them in `store/mod.rs`.

pub mod algebra;
pub mod bloom;
pub mod hash;
pub mod list;
pub mod sampler;
pub mod set;
pub mod sorted_set;
pub mod stream;
pub mod string;

use crate::structures::packed::same;

/// Whether a name comes twice, among the few of a packed value.
fn repeats<'a>(mut names: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> bool {
    if names.len() > 16 {
        let mut seen = ahash::AHashSet::with_capacity(names.len());
        return !names.all(|name| seen.insert(name));
    }
    std::iter::from_fn(|| names.next().map(|name| names.clone().any(|later| same(later, name)))).any(|repeats| repeats)
}

/// On sets, or on sorted sets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    /// What the first has and no other.
    Difference,
}
