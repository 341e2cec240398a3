//! A B+tree whose branches count the keys below them, so that a rank is found as quickly as a key.
//!
//! Leaves grow and shrink in small steps, so a half-full leaf wastes nothing.

use std::ops::Range;
use std::vec::Drain;

use super::cut::{Cut, Key, Name};
use crate::structures::block::Block;

/// With its share of spare room and of the branches.
pub(super) const BYTES_PER_KEY: usize = 19;
/// A node splits when it has this many keys or children. Tests want tall trees.
const FULL: usize = if cfg!(test) { 12 } else { 64 };
/// A node with fewer joins its neighbour.
const SPARSE: usize = FULL / 4;
/// In keys. It goes from one of the allocator's size classes to the next.
const LEAF_STEP: usize = 8;

/// Only a root is ever empty.
pub(super) enum Node<N> {
    Leaf(Vec<Key<N>>),
    Branch(Box<Branch<N>>),
}

pub(super) struct Branch<N> {
    /// At least two.
    children: Vec<Node<N>>,
    /// One between each two children: after all of the first, and not after any of the second.
    bounds: Vec<Key<Block>>,
    /// For each child, how many keys it and those before it hold.
    ends: Vec<usize>,
}

impl<N> Default for Node<N> {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl<N: Name> Node<N> {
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
            let mut root = Branch::new(vec![std::mem::take(self)], Vec::new());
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

    #[inline]
    fn descend(&self, choose: impl Fn(&Branch<N>, usize) -> usize) -> (usize, &[Key<N>]) {
        let (mut node, mut first) = (self, 0);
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
                keys.reserve_exact((keys.len() + 1).next_multiple_of(LEAF_STEP) - keys.len());
                keys.insert(at, key);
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
                if keys.capacity() > keys.len() + 2 * LEAF_STEP {
                    keys.shrink_to((keys.len() + 1).next_multiple_of(LEAF_STEP));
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
    fn new(children: Vec<Node<N>>, bounds: Vec<Key<Block>>) -> Box<Self> {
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
                let (bound, upper) = (bound_between(&keys[half - 1], &keys[half]), keys.split_off(half));
                keys.shrink_to_fit();
                (bound, Node::Leaf(upper))
            }
            Node::Branch(lower) => {
                let upper = Self::new(lower.children.split_off(half), lower.bounds.split_off(half));
                lower.ends.truncate(half);
                (lower.bounds.remove(half - 1), Node::Branch(upper))
            }
        };
        self.children.insert(child + 1, upper);
        self.bounds.insert(child, bound);
        self.recount();
    }

    /// Makes one node of a child and the next, or two even ones if that would be too full.
    fn join(&mut self, child: usize) {
        let (bound, upper) = (self.bounds.remove(child), self.children.remove(child + 1));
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

/// It has as much of the upper name as tells the two names apart.
fn bound_between<N: Name>(lower: &Key<N>, upper: &Key<N>) -> Key<Block> {
    let name = upper.name.bytes();
    let shared = name.iter().zip(lower.name.bytes()).take_while(|(one, other)| one == other).count();
    Key { score: upper.score, name: Block::concat(&[&name[..name.len().min(shared + 1)]]) }
}
