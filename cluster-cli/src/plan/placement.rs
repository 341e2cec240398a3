//! Which nodes share a shard: those on different hosts, and then in different zones, as far as there is a choice.

use picket_protocol::slot::{SLOT_COUNT, Slot, SlotSet};
use picket_protocol::topology::Profile;

/// Where a node runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub host: String,
    pub zone: Option<String>,
}

/// How much fate some nodes share: the pairs on one host, and then the pairs in one zone. Less is better.
type Crowding = (usize, usize);

impl Site {
    pub fn of(profile: &Profile) -> Self {
        Self { host: profile.address.host.clone(), zone: profile.zone.clone() }
    }

    fn crowding_among<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Crowding {
        let shares_zone = |other: &Self| self.zone.is_some() && self.zone == other.zone;
        total(others.into_iter().map(|other| (usize::from(self.host == other.host), usize::from(shares_zone(other)))))
    }
}

/// Deals the sites out to shards, as indices with the primary first. Where all is equal, the first sites lead.
pub fn arrange(sites: &[Site], shard_count: usize) -> Vec<Vec<usize>> {
    let mut left: Vec<_> = (0..sites.len()).collect();
    let mut take_apart_from = |taken: &[usize]| {
        let crowding = |at: &usize| sites[left[*at]].crowding_among(taken.iter().map(|&other| &sites[other]));
        let best = (0..left.len()).min_by_key(crowding).expect("there is a site for each seat");
        left.remove(best)
    };
    let mut primaries = Vec::new();
    for _ in 0..shard_count {
        primaries.push(take_apart_from(&primaries));
    }
    let mut shards: Vec<_> = primaries.into_iter().map(|primary| vec![primary]).collect();
    for shard in (0..shard_count).cycle().take(sites.len() - shard_count) {
        let replica = take_apart_from(&shards[shard]);
        shards[shard].push(replica);
    }
    // The last shards had to take what was left.
    while swap_replicas(sites, &mut shards) {}
    shards
}

/// Swaps two replicas of different shards, if that helps.
fn swap_replicas(sites: &[Site], shards: &mut [Vec<usize>]) -> bool {
    let seats = shards.iter().enumerate().flat_map(|(shard, members)| (1..members.len()).map(move |at| (shard, at)));
    let seats: Vec<_> = seats.collect();
    let crowding = |site: usize, (shard, seat): (usize, usize)| {
        let others = shards[shard].iter().enumerate().filter(|&(at, _)| at != seat);
        sites[site].crowding_among(others.map(|(_, &other)| &sites[other]))
    };
    let pairs = seats.iter().flat_map(|&a| seats.iter().map(move |&b| (a, b)));
    let helpful = pairs.filter(|(a, b)| a.0 < b.0).find(|&(a, b)| {
        let (first, second) = (shards[a.0][a.1], shards[b.0][b.1]);
        total([crowding(first, b), crowding(second, a)]) < total([crowding(first, a), crowding(second, b)])
    });
    let Some((a, b)) = helpful else { return false };
    (shards[a.0][a.1], shards[b.0][b.1]) = (shards[b.0][b.1], shards[a.0][a.1]);
    true
}

/// The index of the shard that gains most from a replica at `site`: one with the fewest members, and none near it.
pub fn neediest(shards: &[Vec<Site>], site: &Site) -> Option<usize> {
    (0..shards.len()).min_by_key(|&at| (shards[at].len(), site.crowding_among(&shards[at])))
}

/// Cuts the slots into equal runs, at the same places as `redis-cli --cluster create`.
pub fn equal_runs(count: usize) -> impl Iterator<Item = SlotSet> {
    let cut = move |at: usize| ((at * SLOT_COUNT + count / 2) / count) as Slot;
    (0..count).map(move |at| (cut(at)..cut(at + 1)).collect())
}

fn total(parts: impl IntoIterator<Item = Crowding>) -> Crowding {
    parts.into_iter().fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Each word is a host's letter, and perhaps a zone's digit.
    fn sites(words: &str) -> Vec<Site> {
        let site = |word: &str| Site { host: word[..1].into(), zone: word.get(1..2).map(Into::into) };
        words.split(' ').map(site).collect()
    }

    fn all_differ<T: Ord>(members: &[usize], feature: impl Fn(usize) -> T) -> bool {
        members.iter().map(|&member| feature(member)).collect::<BTreeSet<_>>().len() == members.len()
    }

    #[test]
    fn on_one_host_the_first_nodes_lead_and_extra_ones_become_replicas() {
        assert_eq!(arrange(&sites("a a a a a a a"), 3), [vec![0, 3, 6], vec![1, 4], vec![2, 5]]);
    }

    #[test]
    fn no_shard_and_no_two_primaries_share_a_host_in_whatever_order_the_nodes_come() {
        for (words, shard_count) in [("a a b b c c", 3), ("a b c a b c", 3), ("a a a b b b c c c", 3), ("a a b b", 2)] {
            let mut sites = sites(words);
            for _ in 0..sites.len() {
                sites.rotate_left(1);
                let shards = arrange(&sites, shard_count);
                let host = |at: usize| &sites[at].host;
                assert!(shards.iter().all(|members| all_differ(members, host)), "{sites:?}: {shards:?}");
                assert!(all_differ(&shards.iter().map(|members| members[0]).collect::<Vec<_>>(), host));
            }
        }
    }

    #[test]
    fn zones_decide_among_different_hosts() {
        let sites = sites("a1 b1 c2 d2 e3 f3");
        assert!(arrange(&sites, 3).iter().all(|members| all_differ(members, |at| &sites[at].zone)));
    }

    #[test]
    fn a_new_replica_goes_where_copies_are_fewest_and_furthest() {
        let shards = [sites("a b"), sites("c"), sites("d")];
        assert_eq!(neediest(&shards, &sites("c")[0]), Some(2));
        assert_eq!(neediest(&shards, &sites("e")[0]), Some(1));
    }

    #[test]
    fn three_shards_get_the_ranges_that_redis_gives_them() {
        let runs: Vec<_> = equal_runs(3).map(|run| run.to_string()).collect();
        assert_eq!(runs, ["0-5460", "5461-10922", "10923-16383"]);
    }
}
