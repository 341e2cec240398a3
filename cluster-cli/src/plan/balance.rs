//! Which slots to move, so that the shards carry equal weight and as little as possible moves.
//!
//! Slots leave in runs from the end of a shard's ranges, which keeps the slot map short.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet};
use picket_protocol::topology::{ShardId, Transfer};

/// The slots of each shard.
pub type Holdings = BTreeMap<ShardId, SlotSet>;

/// What each slot weighs: its keys, its bytes, or just one.
pub struct Weights(pub Vec<u64>);

impl Weights {
    pub fn all(weight: u64) -> Self {
        Self(vec![weight; SLOT_COUNT])
    }

    pub fn of(&self, slot: Slot) -> u64 {
        self.0[usize::from(slot)]
    }

    pub fn total(&self, slots: &SlotSet) -> u64 {
        slots.iter().map(|slot| self.of(slot)).sum()
    }
}

/// Empties the shards that are `leaving`, and evens out the rest until no two differ by more than `tolerance`, as a
/// fraction of the mean, or no move would help. Some shard must stay.
pub fn rebalance(holdings: &Holdings, weights: &Weights, leaving: &[ShardId], tolerance: f64) -> Vec<Transfer> {
    let mut scales = Scales::without(holdings, weights, leaving);
    while scales.shift(tolerance) {}
    scales.transfers_from(holdings)
}

/// Deals out one shard's slots to those that have fewest, and moves nothing else. Some shard must stay.
pub fn drain(holdings: &Holdings, leaving: ShardId) -> Vec<Transfer> {
    Scales::without(holdings, &Weights::all(1), &[leaving]).transfers_from(holdings)
}

/// Takes `count` slots, at most as many as there are, from whichever of the sources have most.
pub fn take(sources: &Holdings, count: usize, to: ShardId) -> Vec<Transfer> {
    let mut kept: BTreeMap<_, _> = sources.iter().map(|(&shard, slots)| (shard, slots.len())).collect();
    for _ in 0..count {
        if let Some(most) = kept.values_mut().max() {
            *most = most.saturating_sub(1);
        }
    }
    let transfer = |(from, kept)| Transfer { slots: sources[&from].iter().skip(kept).collect(), from, to };
    kept.into_iter().map(transfer).filter(|transfer| !transfer.slots.is_empty()).collect()
}

/// Amends a plan that takes all slots to be alike, so that it stacks the slots of `databases` no higher than it must.
///
/// Such a slot stays where it is, or goes to another shard that takes slots, if that leaves it with fewer of the
/// others. An ordinary slot goes in its place, so each shard ends up with as many slots as planned.
pub fn spread(holdings: &Holdings, transfers: &[Transfer], databases: &SlotSet) -> Vec<Transfer> {
    let mut results = after(holdings, transfers);
    for Transfer { slots, from, to } in transfers {
        for slot in slots.intersection(databases).iter() {
            let database = SlotSet::from_iter([slot]);
            let company = |slots: &SlotSet| slots.intersection(databases).difference(&database).len();
            let options = results.iter().filter_map(|(&shard, slots)| {
                let offered = if shard == *from { slots.clone() } else { slots.difference(&holdings[&shard]) };
                Some((company(slots), shard, offered.difference(databases).iter().last()?))
            });
            if let Some((least, home, ordinary)) = options.min()
                && least < company(&results[to])
            {
                let back = Transfer { slots: SlotSet::from_iter([ordinary]), from: home, to: *to };
                results = after(&results, &[Transfer { slots: database, from: *to, to: home }, back]);
            }
        }
    }
    between(holdings, &results)
}

/// A slot that was shifted more than once moves only from where it began to where it ended.
fn between(holdings: &Holdings, results: &Holdings) -> Vec<Transfer> {
    let pairs = holdings.iter().flat_map(|before| results.iter().map(move |after| (before, after)));
    let transfers = pairs.map(|((&from, had), (&to, has))| Transfer { slots: had.intersection(has), from, to });
    transfers.filter(|transfer| transfer.from != transfer.to && !transfer.slots.is_empty()).collect()
}

/// The holdings once the transfers are done.
pub fn after(holdings: &Holdings, transfers: &[Transfer]) -> Holdings {
    let mut holdings = holdings.clone();
    for Transfer { slots, from, to } in transfers {
        holdings.entry(*from).and_modify(|held| *held = held.difference(slots));
        holdings.entry(*to).and_modify(|held| *held = held.union(slots));
    }
    holdings
}

struct Scales<'a> {
    weights: &'a Weights,
    pans: Vec<Pan>,
    total: u64,
}

struct Pan {
    shard: ShardId,
    slots: BTreeSet<Slot>,
    load: u64,
}

impl<'a> Scales<'a> {
    /// The shards that stay, with the slots of the others dealt out among them.
    fn without(holdings: &Holdings, weights: &'a Weights, leaving: &[ShardId]) -> Self {
        let staying = holdings.iter().filter(|(shard, _)| !leaving.contains(shard));
        let pans =
            staying.map(|(&shard, slots)| Pan { shard, slots: slots.iter().collect(), load: weights.total(slots) });
        let total = holdings.values().map(|slots| weights.total(slots)).sum();
        let mut scales = Self { weights, pans: pans.collect(), total };
        let mut heir = scales.lightest();
        let orphans = holdings.iter().filter(|(shard, _)| leaving.contains(shard)).flat_map(|(_, slots)| slots.iter());
        for slot in orphans {
            if scales.pans[heir].load + weights.of(slot) > scales.mean() {
                heir = scales.lightest();
            }
            scales.put(slot, heir);
        }
        scales
    }

    /// Moves some weight onto the lightest shard, if that helps. Each move narrows a gap, so this comes to an end.
    fn shift(&mut self, tolerance: f64) -> bool {
        let to = self.lightest();
        let tolerated = self.pans[to].load + (self.mean() as f64 * tolerance) as u64;
        let mut donors: Vec<_> = (0..self.pans.len()).filter(|&from| self.pans[from].load > tolerated).collect();
        donors.sort_by_key(|&from| Reverse(self.pans[from].load));
        let mut offers = donors.into_iter().map(|from| (from, self.offer(&self.pans[from], &self.pans[to])));
        let Some((from, slots)) = offers.find(|(_, slots)| !slots.is_empty()) else { return false };
        for slot in slots {
            self.pans[from].slots.remove(&slot);
            self.pans[from].load -= self.weights.of(slot);
            self.put(slot, to);
        }
        true
    }

    /// Slots that together weigh something, but less than the gap between the two.
    fn offer(&self, from: &Pan, to: &Pan) -> Vec<Slot> {
        let gap = from.load - to.load;
        let weight = |slot: &Slot| self.weights.of(*slot);
        let excess = from.load.saturating_sub(self.total.div_ceil(self.pans.len() as u64));
        let wanted = match excess.min(self.mean().saturating_sub(to.load)) {
            0 => gap / 2,
            wanted => wanted,
        };
        // One slot that is about what is wanted beats many, and could not be placed once they had filled the room.
        let movable = || from.slots.iter().rev().copied().filter(|slot| (1..gap).contains(&weight(slot)));
        let closest = movable().min_by_key(|slot| weight(slot).abs_diff(wanted));
        if let Some(slot) = closest.filter(|slot| weight(slot).abs_diff(wanted) <= wanted / 2) {
            return vec![slot];
        }
        let mut left = wanted;
        let fits = |slot: &Slot| left.checked_sub(weight(slot)).map(|rest| left = rest).is_some();
        let mut run: Vec<_> = from.slots.iter().rev().copied().filter(fits).collect();
        run.truncate(run.iter().rposition(|slot| weight(slot) > 0).map_or(0, |last| last + 1));
        if run.is_empty() { closest.into_iter().collect() } else { run }
    }

    fn put(&mut self, slot: Slot, pan: usize) {
        self.pans[pan].slots.insert(slot);
        self.pans[pan].load += self.weights.of(slot);
    }

    fn mean(&self) -> u64 {
        self.total / self.pans.len() as u64
    }

    fn lightest(&self) -> usize {
        (0..self.pans.len()).min_by_key(|&at| self.pans[at].load).expect("some shard stays")
    }

    fn transfers_from(&self, holdings: &Holdings) -> Vec<Transfer> {
        let results: Holdings = self.pans.iter().map(|pan| (pan.shard, pan.slots.iter().copied().collect())).collect();
        between(holdings, &results)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THIRDS: [&str; 3] = ["0-5460", "5461-10922", "10923-16383"];

    fn holdings(ranges: &[&str]) -> Holdings {
        (1..).map(ShardId).zip(ranges.iter().map(|text| text.parse().unwrap())).collect()
    }

    fn loads(holdings: &Holdings, transfers: &[Transfer], weights: &Weights) -> Vec<u64> {
        after(holdings, transfers).values().map(|slots| weights.total(slots)).collect()
    }

    fn moved(transfers: &[Transfer]) -> usize {
        transfers.iter().map(|transfer| transfer.slots.len()).sum()
    }

    #[test]
    fn growing_from_three_to_five_moves_the_least_possible_in_a_few_runs() {
        let before = holdings(&[&THIRDS[..], &["", ""]].concat());
        let weights = Weights::all(1);
        let transfers = rebalance(&before, &weights, &[], 0.0);
        assert_eq!(loads(&before, &transfers, &weights), [3277, 3277, 3277, 3277, 3276]);
        assert_eq!(moved(&transfers), 6553);
        assert!(transfers.iter().map(|transfer| transfer.slots.ranges().len()).sum::<usize>() <= 5, "{transfers:?}");
        assert_eq!(rebalance(&after(&before, &transfers), &weights, &[], 0.0), []);
    }

    #[test]
    fn a_difference_within_the_tolerance_is_left_alone() {
        let before = holdings(&["0-8249", "8250-16383"]);
        assert_eq!(rebalance(&before, &Weights::all(1), &[], 0.02), []);
        assert_eq!(moved(&rebalance(&before, &Weights::all(1), &[], 0.01)), 58);
    }

    #[test]
    fn leaving_shards_give_up_everything_even_what_weighs_nothing() {
        let before = holdings(&THIRDS);
        let mut weights = Weights::all(0);
        weights.0[..100].fill(10);
        let transfers = rebalance(&before, &weights, &[ShardId(1)], 0.0);
        assert_eq!(loads(&before, &transfers, &weights), [0, 500, 500]);
        assert_eq!(moved(&transfers), 5461);
    }

    #[test]
    fn of_two_giant_slots_one_moves_and_nothing_else() {
        let before = holdings(&["0-8191", "8192-16383"]);
        let mut weights = Weights::all(1);
        weights.0[5] = 1_000_000;
        weights.0[6] = 1_000_000;
        assert_eq!(moved(&rebalance(&before, &weights, &[], 0.02)), 1);
    }

    #[test]
    fn a_slot_that_outweighs_all_others_stays_and_the_rest_is_shared() {
        let before = holdings(&THIRDS);
        let mut weights = Weights::all(1);
        weights.0[0] = 1_000_000;
        let transfers = rebalance(&before, &weights, &[], 0.0);
        assert_eq!(loads(&before, &transfers, &weights).iter().max(), Some(&1_000_000));
        assert!(transfers.iter().all(|transfer| !transfer.slots.contains(0)));
    }

    #[test]
    fn uneven_weights_end_up_even() {
        let before = holdings(&["0-9999", "10000-15999", "16000-16383", ""]);
        let weights = Weights((0..SLOT_COUNT as u64).map(|slot| slot * slot % 997 * (slot % 7)).collect());
        let loads = loads(&before, &rebalance(&before, &weights, &[], 0.01), &weights);
        let (least, most) = (loads.iter().min().unwrap(), loads.iter().max().unwrap());
        assert!(most - least <= least / 100, "{loads:?}");
    }

    #[test]
    fn a_drained_shard_fills_the_smaller_ones_and_nothing_else_moves() {
        let before = holdings(&["0-9999", "10000-11999", "12000-12383", "12384-16383"]);
        let transfers = drain(&before, ShardId(4));
        assert!(transfers.iter().all(|transfer| transfer.from == ShardId(4)));
        assert_eq!(loads(&before, &transfers, &Weights::all(1)), [10_000, 2000, 4384, 0]);
    }

    #[test]
    fn a_database_stays_behind_rather_than_join_another() {
        let before = holdings(&["0-12999", "13000-16383"]);
        let (weights, databases) = (Weights::all(1), "12288,14336".parse().unwrap());
        let plain = rebalance(&before, &weights, &[], 0.0);
        assert!(plain[0].slots.contains(12288));
        let transfers = spread(&before, &plain, &databases);
        assert!(transfers.iter().all(|transfer| transfer.slots.intersection(&databases).is_empty()));
        assert_eq!((loads(&before, &transfers, &weights), moved(&transfers)), (vec![8192, 8192], moved(&plain)));
        assert_eq!(spread(&before, &plain, &"12288".parse().unwrap()), plain);
    }

    #[test]
    fn the_databases_of_a_drained_shard_are_dealt_out() {
        let before = holdings(&THIRDS);
        let databases = "1024,2048".parse().unwrap();
        let transfers = spread(&before, &drain(&before, ShardId(1)), &databases);
        assert!(transfers.iter().all(|transfer| transfer.from == ShardId(1)));
        let counts: Vec<_> = after(&before, &transfers).values().map(|it| it.intersection(&databases).len()).collect();
        assert_eq!((counts, loads(&before, &transfers, &Weights::all(1))), (vec![0, 1, 1], vec![0, 8192, 8192]));
    }

    #[test]
    fn a_count_is_taken_from_those_that_have_most() {
        let transfers = take(&holdings(&["0-99", "100-129", "130-139"]), 80, ShardId(9));
        assert_eq!(transfers.iter().map(|each| each.slots.to_string()).collect::<Vec<_>>(), ["25-99", "125-129"]);
    }
}
