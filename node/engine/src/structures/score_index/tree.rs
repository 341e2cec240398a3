//! A B+tree whose branches count the keys below them, so that a rank is found as quickly as a key.
//!
//! Nodes grow and shrink in small steps, so one that is half full wastes little.

use std::ops::Range;
use std::vec::Drain;

use super::cut::{Cut, Key, Name};
use crate::structures::reallocate;

/// With its share of spare room and of the branches.
pub(super) const BYTES_PER_KEY: usize = 19;
/// A node splits when it has this many keys or children. Tests want tall trees.
const FULL: usize = if cfg!(test) { 12 } else { 64 };
/// A node with fewer joins its neighbour.
const SPARSE: usize = FULL / 4;
/// Room for this many keys or children is made at a time.
const STEP: usize = 8;

/// Only a root is ever empty.
pub(super) enum Node<N> {
    Leaf(Vec<Key<N>>),
    Branch(Box<Branch<N>>),
}

pub(super) struct Branch<N> {
    /// At least two.
    children: Vec<Node<N>>,
    /// One between each two children: after all of the first, and not after any of the second.
    bounds: Vec<Key<Prefix>>,
    /// For each child, how many keys it and those before it hold.
    ends: Vec<usize>,
}

/// The start of a name, which a search can mostly read without following a pointer.
enum Prefix {
    Short(u8, [u8; 22]),
    Long(Box<[u8]>),
}

impl Prefix {
    fn new(name: &[u8]) -> Self {
        let mut bytes = [0; _];
        let Some(room) = bytes.get_mut(..name.len()) else { return Self::Long(name.into()) };
        room.copy_from_slice(name);
        Self::Short(name.len() as u8, bytes)
    }
}

impl Name for Prefix {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Short(len, bytes) => &bytes[..usize::from(*len)],
            Self::Long(bytes) => bytes,
        }
    }
}

impl<N> Default for Node<N> {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl<N: Name> Node<N> {
    /// In no order. The branches are freed on the way.
    pub fn into_leaves(self) -> impl Iterator<Item = Vec<Key<N>>> {
        let mut nodes = vec![self];
        std::iter::from_fn(move || {
            loop {
                match nodes.pop()? {
                    Self::Leaf(keys) => return Some(keys),
                    Self::Branch(branch) => nodes.extend(branch.children),
                }
            }
        })
    }

    pub fn from_sorted(keys: Vec<Key<N>>) -> Self {
        let mut level: Vec<_> = deal(keys).map(Self::Leaf).collect();
        while level.len() > 1 {
            let branches = deal(level).map(|children| {
                let bounds = children
                    .array_windows()
                    .map(|[lower, upper]| bound_between(lower.key_at(lower.len() - 1), upper.key_at(0)));
                Self::Branch(Branch::new(bounds.collect(), children))
            });
            level = branches.collect();
        }
        level.pop().unwrap_or_default()
    }

    /// The leaf in which `cut` falls, and the rank of its first key.
    #[inline]
    pub fn leaf_of(&self, cut: Cut) -> (usize, &[Key<N>]) {
        self.descend(|branch, _| cut.count_before(&branch.bounds))
    }

    /// The same for the leaf that holds `rank`.
    #[inline]
    pub fn leaf_at(&self, rank: usize) -> (usize, &[Key<N>]) {
        self.descend(|branch, first| branch.child_at(rank - first))
    }

    /// For the root. The key is not in the tree yet.
    #[inline]
    pub fn insert(&mut self, key: Key<N>) {
        self.insert_below(key);
        if self.width() >= FULL {
            let mut root = Branch::new(Vec::new(), vec![std::mem::take(self)]);
            root.split(0);
            *self = Self::Branch(root);
        }
    }

    /// For the root. `visit` gets the keys as they leave, those of one leaf at a time.
    #[inline]
    pub fn remove(&mut self, mut ranks: Range<usize>, visit: &mut impl FnMut(Drain<Key<N>>)) {
        while !ranks.is_empty() {
            ranks.end -= self.remove_from_one_leaf(ranks.start, ranks.len(), visit);
            if let Self::Branch(root) = self
                && root.children.len() == 1
            {
                *self = root.children.remove(0);
            }
        }
    }

    /// Moves the nodes that start within `ranks` to new allocations, and shows `visit` the names of those leaves.
    pub fn reallocate(&mut self, ranks: Range<usize>, visit: &mut impl FnMut(&mut N)) {
        match self {
            Self::Leaf(keys) if ranks.start == 0 => {
                reallocate(keys);
                keys.iter().for_each(|key| key.name.prefetch());
                keys.iter_mut().for_each(|key| visit(&mut key.name));
            }
            Self::Leaf(_) => {}
            Self::Branch(branch) => {
                if ranks.start == 0 {
                    let copy = |bound: &Key<Prefix>| Key { score: bound.score, name: Prefix::new(bound.name.bytes()) };
                    *branch =
                        Branch::new(branch.bounds.iter().map(copy).collect(), branch.children.drain(..).collect());
                }
                for child in branch.child_at(ranks.start)..branch.children.len() {
                    let first = branch.start_of(child);
                    if first < ranks.end {
                        branch.children[child].reallocate(ranks.start.saturating_sub(first)..ranks.end - first, visit);
                    }
                }
            }
        }
    }

    #[inline]
    fn descend(&self, choose: impl Fn(&Branch<N>, usize) -> usize) -> (usize, &[Key<N>]) {
        let mut node = self;
        let mut first = 0;
        loop {
            match node {
                Self::Leaf(keys) => return (first, keys),
                Self::Branch(branch) => {
                    let child = choose(branch, first);
                    (node, first) = (&branch.children[child], first + branch.start_of(child));
                }
            }
        }
    }

    fn insert_below(&mut self, key: Key<N>) {
        let cut = Cut::After((key.name.bytes(), key.score));
        match self {
            Self::Leaf(keys) => {
                let at = cut.count_before(keys);
                insert_tightly(keys, at, key);
            }
            Self::Branch(branch) => {
                let child = cut.count_before(&branch.bounds);
                branch.ends[child..].iter_mut().for_each(|end| *end += 1);
                branch.children[child].insert_below(key);
                if branch.children[child].width() >= FULL {
                    branch.split(child);
                }
            }
        }
    }

    /// Removes up to `most` keys from `rank` on, and says how many.
    fn remove_from_one_leaf(&mut self, rank: usize, most: usize, visit: &mut impl FnMut(Drain<Key<N>>)) -> usize {
        match self {
            Self::Leaf(keys) => {
                let count = most.min(keys.len() - rank);
                visit(keys.drain(rank..rank + count));
                if keys.capacity() > keys.len() + 2 * STEP {
                    keys.shrink_to((keys.len() + 1).next_multiple_of(STEP));
                }
                count
            }
            Self::Branch(branch) => {
                let child = branch.child_at(rank);
                let rank = rank - branch.start_of(child);
                let count = branch.children[child].remove_from_one_leaf(rank, most, visit);
                branch.ends[child..].iter_mut().for_each(|end| *end -= count);
                if branch.children[child].width() < SPARSE {
                    branch.join(child.saturating_sub(1));
                }
                count
            }
        }
    }

    fn key_at(&self, rank: usize) -> &Key<N> {
        let (first, leaf) = self.leaf_at(rank);
        &leaf[rank - first]
    }

    #[inline]
    fn width(&self) -> usize {
        match self {
            Self::Leaf(keys) => keys.len(),
            Self::Branch(branch) => branch.children.len(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf(keys) => keys.len(),
            Self::Branch(branch) => branch.start_of(branch.ends.len()),
        }
    }
}

impl<N: Name> Branch<N> {
    fn new(bounds: Vec<Key<Prefix>>, children: Vec<Node<N>>) -> Box<Self> {
        let mut branch = Box::new(Self { children, bounds, ends: Vec::new() });
        branch.recount();
        branch
    }

    #[inline]
    fn start_of(&self, child: usize) -> usize {
        child.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }

    #[inline]
    fn child_at(&self, rank: usize) -> usize {
        self.ends.partition_point(|&end| end <= rank)
    }

    fn split(&mut self, child: usize) {
        let half = self.children[child].width() / 2;
        let (bound, upper) = match &mut self.children[child] {
            Node::Leaf(keys) => {
                let bound = bound_between(&keys[half - 1], &keys[half]);
                let upper = keys.split_off(half);
                keys.shrink_to_fit();
                (bound, Node::Leaf(upper))
            }
            Node::Branch(lower) => {
                let upper = Self::new(lower.bounds.split_off(half), lower.children.split_off(half));
                let bound = lower.bounds.remove(half - 1);
                lower.bounds.shrink_to_fit();
                lower.children.shrink_to_fit();
                lower.recount();
                (bound, Node::Branch(upper))
            }
        };
        insert_tightly(&mut self.children, child + 1, upper);
        insert_tightly(&mut self.bounds, child, bound);
        self.recount();
    }

    /// Makes one node of a child and the next, or two even ones if that would be too full.
    fn join(&mut self, child: usize) {
        let bound = self.bounds.remove(child);
        let upper = self.children.remove(child + 1);
        match (&mut self.children[child], upper) {
            (Node::Leaf(keys), Node::Leaf(upper)) => {
                keys.reserve_exact(upper.len());
                keys.extend(upper);
            }
            (Node::Branch(lower), Node::Branch(upper)) => {
                lower.bounds.extend([bound].into_iter().chain(upper.bounds));
                lower.children.extend(upper.children);
                lower.recount();
            }
            _ => unreachable!("all leaves are equally deep"),
        }
        if self.children[child].width() >= FULL { self.split(child) } else { self.recount() }
    }

    fn recount(&mut self) {
        let mut total = 0;
        self.ends.clear();
        self.ends.extend(self.children.iter().map(|child| {
            total += child.len();
            total
        }));
    }
}

#[inline]
fn insert_tightly<T>(items: &mut Vec<T>, at: usize, item: T) {
    items.reserve_exact((items.len() + 1).next_multiple_of(STEP) - items.len());
    items.insert(at, item);
}

/// Shares the items out evenly among nodes that have some room left.
fn deal<T>(items: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    let hands = items.len().div_ceil(FULL * 3 / 4);
    let mut items = items.into_iter();
    (1..=hands).rev().map(move |hands_left| {
        let share = items.len().div_ceil(hands_left);
        items.by_ref().take(share).collect()
    })
}

/// It has as much of the upper name as tells the two names apart.
fn bound_between<N: Name>(lower: &Key<N>, upper: &Key<N>) -> Key<Prefix> {
    let name = upper.name.bytes();
    let shared = name.iter().zip(lower.name.bytes()).take_while(|(one, other)| one == other).count();
    Key { score: upper.score, name: Prefix::new(&name[..name.len().min(shared + 1)]) }
}
