//! A primary's part in a slot move, as its source or its target.
//!
//! Once the source has said that it is ready, the flip may commit at any time. From then on only the topology releases
//! the slots: by giving them away, or by dropping the move.

use std::time::Duration;

use picket_protocol::control::{Export, ExportPhase};
use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{MoveId, Shard, Strays, Topology};

use super::Order;

/// How long the slots' commands may be held for the last of their log.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Moves {
    export: Option<Export>,
    is_exporting: bool,
    finish_by: Duration,
    import: Option<MoveId>,
    /// The slots that were last cleared of strays.
    dropped: Option<SlotSet>,
    /// A log cannot show that another shard has its strays: either may have gone back in time, or been lost. So they
    /// are unexplained until this primary has cleared them once, and only its own moves can leave more.
    strays: Strays,
}

impl Moves {
    pub fn new() -> Self {
        let strays = Strays::Unexplained;
        Self { export: None, is_exporting: false, finish_by: Duration::ZERO, import: None, dropped: None, strays }
    }

    pub fn slots_dropped(&mut self) {
        self.strays = Strays::Duplicates;
    }

    pub fn caught_up(&mut self, id: MoveId, outcome: Result<(), String>) {
        self.advance(id, &ExportPhase::Copying, outcome.map(|()| ExportPhase::CaughtUp));
    }

    pub fn finished(&mut self, id: MoveId, outcome: Result<(), String>) {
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
        self.export.take_if(|export| outgoing.is_none_or(|attempt| attempt.id != export.id));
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
        }
        if shard.name.is_none() && shard.handover.is_none() && self.import.is_none() {
            self.drop_strays(shard, orders);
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
        orders.extend(self.is_exporting.then_some(Order::StopExport));
        orders.extend(self.import.map(|_| Order::EndImport));
    }

    /// Strays are left by a flip at the source, by an abort at the target, and by a predecessor that died on either.
    fn drop_strays(&mut self, shard: &Shard, orders: &mut Vec<Order>) {
        let foreign = shard.slots.complement();
        if self.dropped.as_ref() != Some(&foreign) {
            orders.push(Order::DropSlots(foreign.clone(), self.strays));
            self.dropped = Some(foreign);
        }
    }

    fn advance(&mut self, id: MoveId, from: &ExportPhase, to: Result<ExportPhase, String>) {
        if let Some(export) = self.export.as_mut().filter(|export| export.id == id && export.phase == *from) {
            export.phase = to.unwrap_or_else(|reason| ExportPhase::Failed { reason });
        }
    }
}
