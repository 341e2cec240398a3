//! The clients' view: every reply is checked against all that were released before it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use picket_protocol::slot::SLOT_COUNT;
use picket_protocol::topology::{DecisionKind, Epoch, NodeId, Shard, ShardId, Topology};
use picket_rules::State;

use crate::log::{KEYS, Writes, keys_in, served_by};
use crate::plane::LEASE;

/// An executed command whose reply the gate holds.
#[derive(Clone, Copy, Debug)]
pub struct Reply {
    pub key: usize,
    pub shard: ShardId,
    pub epoch: Epoch,
    /// What the key held once the command had run.
    pub saw: Writes,
    /// What had been acknowledged before it ran.
    pub expected: Writes,
    pub wrote: Writes,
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
    newest_to_reply: BTreeMap<ShardId, Epoch>,
    /// The epochs that were ended by a failover.
    failed: BTreeSet<Epoch>,
    /// The lineage of each node when it was last in sync.
    lineages: BTreeMap<NodeId, u64>,
}

#[derive(Default)]
struct Ledger {
    issued: u32,
    acknowledged: Writes,
    vouched_for: Writes,
    /// Lost with every copy, or by an operator's leave.
    written_off: Writes,
    /// When, and in which epoch, each write was acknowledged.
    receipts: BTreeMap<Writes, (Duration, Epoch)>,
}

impl Promises {
    /// A write that the key has not had, or none if all are used up.
    pub fn new_write(&mut self, key: usize) -> Writes {
        self.keys[key].issued += 1;
        Writes::unbounded_shl(1, self.keys[key].issued - 1)
    }

    pub fn acknowledged(&self, key: usize) -> Writes {
        self.keys[key].acknowledged
    }

    /// Those that no accepted loss excuses.
    pub fn owed(&self, key: usize) -> Writes {
        self.keys[key].acknowledged & !self.keys[key].written_off
    }

    pub fn released(&mut self, now: Duration, reply: Reply) {
        if self.ignores_replies {
            return;
        }
        let Reply { key, shard, epoch, saw, expected, wrote, vouches_for } = reply;
        let newest = self.newest_to_reply.entry(shard).or_default();
        *newest = epoch.max(*newest);
        if *newest > epoch {
            self.broken.get_or_insert(format!("a deposed primary answered in epoch {epoch}, after that of {newest}"));
        }
        let missing = expected & self.keys[key].acknowledged & !self.keys[key].written_off & !saw;
        if missing & self.keys[key].vouched_for != 0 {
            self.broken.get_or_insert(format!("a confirmed write to key {key} was lost in epoch {epoch}"));
        } else if missing != 0 && !self.may_be_lost(key, missing) {
            self.broken.get_or_insert(format!("an acknowledged write to key {key} was lost in epoch {epoch}"));
        }
        let ledger = &mut self.keys[key];
        ledger.acknowledged = ledger.acknowledged & !missing | wrote | vouches_for;
        ledger.vouched_for |= vouches_for;
        ledger.receipts.insert(wrote, (now, epoch));
        self.last_reply_in.insert(epoch, now);
        self.longest_outage = self.longest_outage.max(now - self.last_reply[key]);
        self.last_reply[key] = now;
    }

    /// Only the last lease's worth of a failed primary's plain writes.
    fn may_be_lost(&self, key: usize, missing: Writes) -> bool {
        let mut receipts = self.keys[key].receipts.iter().filter(|&(write, _)| write & missing != 0);
        let is_last = |&(at, epoch): &(Duration, Epoch)| {
            self.failed.contains(&epoch) && self.last_reply_in[&epoch] <= picket_rules::lease::outlived(at, LEASE)
        };
        self.allows_cut_off && receipts.all(|(_, receipt)| is_last(receipt))
    }

    pub fn committed(&mut self, old: &State, new: &State) {
        let (before, after) = (&old.topology, &new.topology);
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
        for key in keys_in(&served_by(shard)) {
            self.keys[key].written_off = !Writes::MAX.unbounded_shl(self.keys[key].issued);
        }
    }
}
