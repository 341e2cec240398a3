//! A primary's part in a slot move, as its source or its target.
//!
//! Once the source has said that it is ready, the flip may commit at any time. From then on only the topology releases
//! the slots: by giving them away, or by dropping the move.

use std::time::Duration;

use picket_protocol::control::{Export, ExportPhase};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{Epoch, MoveId, Shard, ShardId, Strays, Topology};

use super::Order;

/// How long the slots' commands may be held for the last of their log.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
/// For how long the target's word that it has stored the keys counts, if it has no replica in sync, and if it has. A flip
/// can commit long after it was proposed, as when the sentinels are lost in between.
const LONE_TARGET_TRUSTED_FOR: Duration = Duration::from_millis(500);
const TARGET_TRUSTED_FOR: Duration = Duration::from_secs(2);
/// After how long strays that could not be set aside are tried again.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Moves {
    export: Option<Export>,
    is_exporting: bool,
    finish_by: Duration,
    /// When the target said that it has stored all the keys.
    stored_at: Duration,
    import: Option<MoveId>,
    /// The other shard of the move, with its epoch when that began.
    partner: Option<(ShardId, Epoch)>,
    /// The slots that were last cleared of strays.
    dropped: Option<SlotSet>,
    /// A log cannot show that another shard has its strays: either may have gone back in time, or been lost. So they
    /// are unexplained until this primary has cleared them once, and only its own moves can leave more.
    strays: Strays,
    retry_at: Option<Duration>,
}

impl Moves {
    pub fn new() -> Self {
        Self {
            export: None,
            is_exporting: false,
            finish_by: Duration::ZERO,
            stored_at: Duration::ZERO,
            import: None,
            partner: None,
            dropped: None,
            strays: Strays::Unexplained,
            retry_at: None,
        }
    }

    pub fn slots_dropped(&mut self) {
        self.strays = Strays::Duplicates;
    }

    pub fn slots_kept(&mut self, now: Duration) {
        self.strays = Strays::Unexplained;
        self.retry_at = Some(now + RETRY_AFTER);
    }

    pub fn caught_up(&mut self, id: MoveId, outcome: Result<(), String>) {
        self.advance(id, &ExportPhase::Copying, outcome.map(|()| ExportPhase::CaughtUp));
    }

    pub fn finished(&mut self, now: Duration, id: MoveId, outcome: Result<(), String>) {
        self.stored_at = now;
        self.advance(id, &ExportPhase::Finishing, outcome.map(|()| ExportPhase::Ready));
    }

    pub fn export(&self) -> Option<Export> {
        self.export.clone()
    }

    /// Brings the data plane into line with the topology, and returns the slots whose commands must wait.
    pub fn review(&mut self, now: Duration, topology: &Topology, shard: &Shard, orders: &mut Vec<Order>) -> SlotSet {
        let attempt = topology.move_of(shard.id);
        let outgoing = attempt.filter(|it| it.from == shard.id);
        let incoming = attempt.filter(|it| it.to == shard.id);
        if self.export.take_if(|export| outgoing.is_none_or(|attempt| attempt.id != export.id)).is_some() {
            let has_flipped = self.dropped.as_ref() != Some(&shard.slots.complement());
            if has_flipped && !self.trusts_target(now, topology) {
                self.strays = Strays::Unexplained;
            }
        }
        if let Some(export) =
            self.export.as_mut().filter(|it| it.phase == ExportPhase::Finishing && now >= self.finish_by)
        {
            export.phase =
                ExportPhase::Failed { reason: "the target did not confirm the last writes in time".to_owned() };
        }
        let is_over = self.export.as_ref().is_none_or(|export| matches!(export.phase, ExportPhase::Failed { .. }));
        if is_over && std::mem::take(&mut self.is_exporting) {
            orders.push(Order::StopExport);
        }
        if self.import.take_if(|id| incoming.is_none_or(|attempt| attempt.id != *id)).is_some() {
            orders.push(Order::EndImport);
            self.dropped = None;
            if self.steady_partner(topology).is_none() {
                self.strays = Strays::Unexplained;
            }
        }
        if self.retry_at.take_if(|at| now >= *at).is_some() {
            self.dropped = None;
        }
        if shard.name.is_none() && shard.handover.is_none() && self.import.is_none() {
            self.drop_strays(now, shard, orders);
        }

        if let Some(attempt) = attempt.filter(|_| self.import.is_none() && self.export.is_none()) {
            let partner = if attempt.from == shard.id { attempt.to } else { attempt.from };
            self.partner = Some((partner, topology.shards[&partner].epoch));
        }
        if let Some(attempt) = incoming.filter(|_| self.import.is_none()) {
            self.import = Some(attempt.id);
            orders.push(Order::ExpectImport { id: attempt.id, slots: attempt.slots.clone() });
        }
        if let Some(attempt) = outgoing {
            let export = self.export.get_or_insert_with(|| {
                let target = topology.primary_of(&topology.shards[&attempt.to]).profile.address.clone();
                orders.push(Order::Export { id: attempt.id, slots: attempt.slots.clone(), target });
                self.is_exporting = true;
                Export { id: attempt.id, phase: ExportPhase::Copying }
            });
            if export.phase == ExportPhase::CaughtUp && attempt.sealed.is_some() {
                (export.phase, self.finish_by) = (ExportPhase::Finishing, now + FINISH_TIMEOUT);
                orders.push(Order::FinishExport(attempt.id));
            }
        }
        let is_last_stretch = match &self.export {
            Some(export) => matches!(export.phase, ExportPhase::Finishing | ExportPhase::Ready),
            None => incoming.is_some_and(|attempt| attempt.sealed.is_some()),
        };
        attempt.filter(|_| is_last_stretch).map(|attempt| attempt.slots.clone()).unwrap_or_default()
    }

    /// The primary's epoch has ended, and with it any move.
    pub fn abandon(self, orders: &mut Vec<Order>) {
        if self.is_exporting {
            orders.push(Order::StopExport);
        }
        if self.import.is_some() {
            orders.push(Order::EndImport);
        }
    }

    /// The other shard of the move, if the primary that had the other copy of its keys still leads there.
    fn steady_partner<'a>(&self, topology: &'a Topology) -> Option<&'a Shard> {
        let (id, epoch) = self.partner?;
        let is_steady =
            |shard: &&Shard| shard.epoch == epoch && shard.election.is_none() && !topology.primary_of(shard).down;
        topology.shards.get(&id).filter(is_steady)
    }

    fn trusts_target(&self, now: Duration, topology: &Topology) -> bool {
        let Some(target) = self.steady_partner(topology) else { return false };
        let has_replica = target.replicas().any(|replica| topology.is_in_sync(replica));
        now < self.stored_at + if has_replica { TARGET_TRUSTED_FOR } else { LONE_TARGET_TRUSTED_FOR }
    }

    /// Strays are left by a flip at the source, by an abort at the target, and by a predecessor that died on either.
    fn drop_strays(&mut self, now: Duration, shard: &Shard, orders: &mut Vec<Order>) {
        let foreign = shard.slots.complement();
        if self.dropped.as_ref() != Some(&foreign) {
            orders.push(Order::DropSlots { slots: foreign.clone(), strays: self.strays, at: now });
            self.dropped = Some(foreign);
        }
    }

    fn advance(&mut self, id: MoveId, from: &ExportPhase, to: Result<ExportPhase, String>) {
        if let Some(export) = self.export.as_mut().filter(|export| export.id == id && export.phase == *from) {
            export.phase = to.unwrap_or_else(|reason| ExportPhase::Failed { reason });
        }
    }
}
