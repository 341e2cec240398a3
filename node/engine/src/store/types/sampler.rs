//! Drawing from a collection at random.

use ahash::AHashSet;
use fastrand::Rng;

use crate::structures::table::Bucket;

/// A collection that is not empty.
pub trait Sampler: Copy {
    type Item: Copy;

    fn size(self) -> usize;

    fn items(self) -> impl Iterator<Item = Self::Item>;

    /// A random item in constant time, or `None` from a form that can only be walked.
    fn draw(self, rng: &mut Rng) -> Option<(Bucket, Self::Item)>;

    /// The item at `index` among the [`items`](Self::items).
    fn item_at(self, index: usize) -> Option<Self::Item> {
        self.items().nth(index)
    }

    /// Visits `count` different items, or all if there are no more than that.
    fn draw_distinct(self, count: usize, rng: &mut Rng, mut visit: impl FnMut(Self::Item)) {
        if count == 1 {
            return visit(self.draw_one(rng));
        }
        let mut unseen = self.size();
        let mut wanted = count.min(unseen);
        if wanted <= unseen / 3 {
            let mut drawn = AHashSet::new();
            while wanted > 0
                && let Some((position, item)) = self.draw(rng)
            {
                if drawn.insert(position) {
                    visit(item);
                    wanted -= 1;
                }
            }
        }
        let mut items = self.items();
        while wanted > 0
            && let Some(item) = items.next()
        {
            if rng.usize(..unseen) < wanted {
                visit(item);
                wanted -= 1;
            }
            unseen -= 1;
        }
    }

    fn draw_one(self, rng: &mut Rng) -> Self::Item {
        let drawn = self.draw(rng).map(|(_, item)| item);
        drawn.or_else(|| self.item_at(rng.usize(..self.size()))).expect("a sampler is not empty")
    }
}
