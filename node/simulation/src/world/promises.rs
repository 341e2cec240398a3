//! The clients' view: every reply is checked against all that were released before it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use picket_protocol::slot::SLOT_COUNT;
use picket_protocol::topology::{DecisionKind, Epoch, NodeId, Shard, ShardId, Topology};
use picket_rules::State;

use super::keys::{KEYS, Writes, keys_of};

/// The nodes' `replica-max-lag-ms`.
const LEASE: Duration = Duration::from_millis(100);

/// What the gate has let through to a client.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub key: usize,
    pub shard: ShardId,
    pub epoch: Epoch,
    pub sent_at: Duration,
    /// What the key held once the command had run.
    pub saw: Writes,
    /// What had been acknowledged before it was sent.
    pub expected: Writes,
    /// The number of its write, if it made one.
    pub wrote: Option<usize>,
    /// The writes that it made or saw, and that no fault of a single host may undo.
    pub vouches_for: Writes,
}

#[derive(Default)]
pub struct Promises {
    /// Whether a primary may be cut off, so that its last plain writes may be lost.
    pub allows_cut_off: bool,
    /// For a scenario in which the promises cannot hold.
    pub ignores_replies: bool,
    /// The first promise that was broken.
    pub broken: Option<String>,
    pub last_reply: [Duration; KEYS],
    pub longest_outage: Duration,
    keys: [Ledger; KEYS],
    last_reply_in: BTreeMap<Epoch, Duration>,
    /// With the time of its first reply.
    newest_to_reply: BTreeMap<ShardId, (Epoch, Duration)>,
    /// The epochs in which a handover began.
    handing_over: BTreeSet<Epoch>,
    /// The epochs that were ended by a failover.
    failed: BTreeSet<Epoch>,
    /// The lineage of each node when it was last in sync.
    lineages: BTreeMap<NodeId, u64>,
}

#[derive(Default)]
struct Ledger {
    issued: usize,
    acknowledged: Writes,
    vouched_for: Writes,
    /// Lost with every copy, or by an operator's leave.
    written_off: Writes,
    /// Plain writes that a primary took with it when it was cut off.
    lost: Writes,
    /// The writes that each host has acknowledged.
    by_host: BTreeMap<usize, Writes>,
    /// When, and in which epoch, each write was acknowledged.
    receipts: BTreeMap<usize, (Duration, Epoch)>,
}

impl Promises {
    /// The number of a write that the key has not had, unless all are used up.
    pub(super) fn new_write(&mut self, key: usize) -> Option<usize> {
        let number = Some(self.keys[key].issued).filter(|&number| number < Writes::CAPACITY)?;
        self.keys[key].issued += 1;
        Some(number)
    }

    pub fn acknowledged(&self, key: usize) -> Writes {
        self.keys[key].acknowledged
    }

    /// Those that no accepted loss excuses.
    pub fn owed(&self, key: usize) -> Writes {
        self.keys[key].acknowledged & !self.keys[key].written_off
    }

    /// The writes that a host acknowledged and a failover has lost, as the promises allow.
    pub fn lost_by(&self, host: usize, key: usize) -> Writes {
        self.keys[key].lost & self.keys[key].by_host.get(&host).copied().unwrap_or_default()
    }

    pub(super) fn released(&mut self, now: Duration, host: usize, reply: Reply) {
        if self.ignores_replies {
            return;
        }
        let Reply { key, shard, epoch, sent_at, saw, expected, wrote, vouches_for } = reply;
        let (newest, since) = self.newest_to_reply.entry(shard).or_default();
        if epoch > *newest {
            (*newest, *since) = (epoch, now);
        }
        // What a handover has drained is with the successor, so its reply may leave at any time.
        let may_be_drained = self.handing_over.contains(&epoch) && sent_at < *since;
        if *newest > epoch && !may_be_drained {
            self.broken.get_or_insert(format!("a deposed primary answered in epoch {epoch}, after that of {newest}"));
        }
        let missing = expected & self.keys[key].acknowledged & !self.keys[key].written_off & !saw;
        if !(missing & self.keys[key].vouched_for).is_empty() {
            self.broken.get_or_insert(format!("a confirmed write to key {key} was lost in epoch {epoch}: {missing:?}"));
        } else if !missing.is_empty() && !self.may_be_lost(key, missing) {
            self.broken
                .get_or_insert(format!("an acknowledged write to key {key} was lost in epoch {epoch}: {missing:?}"));
        }
        let ledger = &mut self.keys[key];
        ledger.acknowledged = ledger.acknowledged & !missing | Writes::from_iter(wrote) | vouches_for;
        // A loss that was accepted later can make its host the primary again, with the write still in its log.
        ledger.lost = ledger.lost & !saw | missing;
        *ledger.by_host.entry(host).or_default() |= Writes::from_iter(wrote);
        ledger.vouched_for |= vouches_for;
        ledger.receipts.extend(wrote.map(|number| (number, (now, epoch))));
        self.last_reply_in.insert(epoch, now);
        self.longest_outage = self.longest_outage.max(now - self.last_reply[key]);
        self.last_reply[key] = now;
    }

    /// Only the last lease's worth of a failed primary's plain writes.
    fn may_be_lost(&self, key: usize, missing: Writes) -> bool {
        let mut receipts =
            self.keys[key].receipts.iter().filter(|&(&number, _)| missing.includes(Writes::only(number)));
        let is_last = |&(at, epoch): &(Duration, Epoch)| {
            self.failed.contains(&epoch) && self.last_reply_in[&epoch] <= picket_rules::lease::outlived(at, LEASE)
        };
        self.allows_cut_off && receipts.all(|(_, receipt)| is_last(receipt))
    }

    pub(super) fn committed(&mut self, old: &State, new: &State) {
        let before = &old.topology;
        let after = &new.topology;
        for shard in after.shards.values().filter(|shard| shard.version == after.version) {
            let was = before.shards.get(&shard.id);
            let ended_election = was.filter(|was| was.election.is_some() && shard.election.is_none());
            if let Some(was) = ended_election {
                let was_forced = was.election.as_ref().is_some_and(|election| election.forced.is_some());
                let took_a_loss = new.history.back().is_some_and(|last| last.kind == DecisionKind::Loss);
                if was_forced || !took_a_loss && self.had_no_good_copy(before, was) {
                    self.write_off(shard);
                }
            }
            if let Some(was) = was.filter(|was| was.election.is_none() && shard.election.is_some()) {
                self.failed.insert(was.epoch);
            }
            if shard.handover.is_some() {
                self.handing_over.insert(shard.epoch);
            }
            let in_sync = shard.members.iter().filter(|&&id| after.is_in_sync(id));
            self.lineages.extend(in_sync.map(|&id| (id, after.nodes[&id].profile.lineage)));
            if !shard.in_sync.members.keys().all(|id| shard.members.contains(id)) {
                self.broken.get_or_insert(format!("the in-sync set of {shard} has a stranger"));
            }
        }
        let owned: usize = after.shards.values().map(|shard| shard.slots.len()).sum();
        if owned != 0 && (owned, after.assigned_slots().len()) != (SLOT_COUNT, SLOT_COUNT) {
            self.broken.get_or_insert("a slot has no owner, or two".to_owned());
        }
    }

    /// Every in-sync member lost its memory, and the one that had written everything lost some of its disk too.
    fn had_no_good_copy(&self, topology: &Topology, shard: &Shard) -> bool {
        let is_damaged = |id| topology.nodes[id].retired || topology.nodes[id].profile.lineage != self.lineages[id];
        let has_just_taken_over = shard.in_sync.lineage.is_none();
        (is_damaged(&shard.primary) || has_just_taken_over && shard.in_sync.members.keys().any(is_damaged))
            && shard.members.iter().all(|&id| !topology.is_in_sync(id) || topology.nodes[&id].retired)
    }

    fn write_off(&mut self, shard: &Shard) {
        for key in keys_of(shard) {
            self.keys[key].written_off = (0..self.keys[key].issued).collect();
        }
    }
}
