//! Jobs, and the slot moves that carry them out.
//!
//! A move is dropped whenever either of its shards changes primary. So a move that is still on record has had the same
//! two primaries throughout, and flipping it is conditional on both epochs.

use picket_protocol::slot::SlotSet;
use picket_protocol::topology::{DecisionKind, Job, JobId, JobState, Move, MoveId, NodeId, Shard, ShardId, Transfer};

use super::shards::check_disjoint;
use super::{Checked, State, invalid, require, still};

const MAX_FAILURES: u32 = 5;
const ENDED_JOBS_KEPT: usize = 20;

impl State {
    pub(super) fn reshard(&mut self, transfers: Vec<Transfer>) -> Checked<JobId> {
        require!(!transfers.is_empty(), "there is nothing to move");
        self.check_transfers(&transfers)?;
        let title = match transfers.as_slice() {
            [Transfer { slots, from, to }] => format!("move {} slots from shard {from} to shard {to}", slots.len()),
            many => format!("move {} slots", many.iter().map(|transfer| transfer.slots.len()).sum::<usize>()),
        };
        Ok(self.submit(title, transfers, None))
    }

    pub(super) fn remove_node(&mut self, id: NodeId, mut transfers: Vec<Transfer>) -> Checked<JobId> {
        let address = &self.node(id)?.profile.address;
        require!(!self.running_jobs().any(|job| job.remove == Some(id)), "{address} is already being removed");
        match self.topology.shard_of(id) {
            Some(shard) if shard.members.len() == 1 && !shard.slots.is_empty() => {
                let is_awaited = self.pending_transfers().any(|transfer| transfer.to == shard.id);
                require!(!is_awaited, "slots are on their way to {address}; let that job end, or cancel it");
                if transfers.is_empty() {
                    transfers = self.spread(shard)?;
                }
                let kept = transfers.iter().fold(shard.slots.clone(), |kept, each| kept.difference(&each.slots));
                require!(kept.is_empty(), "{address} holds the last copy of slots {kept}, which have nowhere to go");
                require!(transfers.iter().all(|each| each.to != shard.id), "{shard} cannot take slots while it drains");
            }
            Some(shard) if shard.members.len() > 1 && shard.primary == id => require!(
                shard.replicas().any(|replica| self.topology.is_in_sync(replica)),
                "{address} holds the last up-to-date copy of {shard}; wait until a replica is in sync"
            ),
            _ => self.check_may_leave(id)?,
        }
        self.check_transfers(&transfers)?;
        Ok(self.submit(format!("remove {address}"), transfers, Some(id)))
    }

    pub(super) fn cancel(&mut self, id: JobId) -> Checked {
        let job = self.jobs.get(&id).ok_or_else(|| invalid(format!("there is no job {id}")))?;
        require!(job.is_running(), "job {id} has already ended");
        self.end(id, JobState::Cancelled);
        Ok(())
    }

    pub(super) fn start_move(&mut self, job: JobId, transfer: Transfer) -> Checked {
        still(self.running_jobs().any(|each| each.id == job && each.pending.contains(&transfer)))?;
        let Transfer { slots, from, to } = transfer;
        still(self.is_free_to_move(from) && self.is_free_to_move(to))?;
        let id = self.last_move.advance();
        self.topology.moves.push(Move {
            id,
            job,
            slots,
            from,
            to,
            sealed: None,
            began_ms: self.clock_ms,
            sealed_ms: 0,
        });
        self.announce(from, to);
        Ok(())
    }

    pub(crate) fn is_free_to_move(&self, id: ShardId) -> bool {
        let shard = &self.topology.shards[&id];
        let is_steady = shard.election.is_none() && shard.handover.is_none() && !self.topology.primary_of(shard).down;
        is_steady && self.topology.move_of(id).is_none()
    }

    pub(super) fn seal_move(&mut self, id: MoveId) -> Checked {
        let mut unsealed = self.topology.moves.iter_mut().filter(|attempt| attempt.sealed.is_none());
        let Some(attempt) = unsealed.find(|attempt| attempt.id == id) else { return still(false) };
        (attempt.sealed, attempt.sealed_ms) = (Some(self.topology.version), self.clock_ms);
        let from = attempt.from;
        let to = attempt.to;
        self.announce(from, to);
        Ok(())
    }

    pub(super) fn flip(&mut self, id: MoveId, keys: u64, slots_revision: u64) -> Checked {
        let Move { job, slots, from, to, began_ms, sealed_ms, .. } = self.take_move(id)?;
        let source = self.edit_shard(from);
        source.slots = source.slots.difference(&slots);
        source.slots_revision = slots_revision;
        let target = self.edit_shard(to);
        target.slots = target.slots.union(&slots);
        target.slots_revision = slots_revision;

        let summary =
            format!("job {job}: {} slots with {keys} keys moved from shard {from} to shard {to}", slots.len());
        let mut copy = self.step("copy", began_ms);
        let flip = self.step("flip", sealed_ms);
        copy.ms = copy.ms.saturating_sub(flip.ms);
        self.record(DecisionKind::Move, Some(to), summary).steps = vec![copy, flip];
        let job = self.job_mut(job);
        job.pending.retain(|transfer| transfer.slots != slots);
        job.done.push(Transfer { slots, from, to });
        job.failures = 0;
        Ok(())
    }

    pub(super) fn fail_move(&mut self, id: MoveId, reason: String) -> Checked {
        let job = self.abort_move(id, &reason)?;
        self.job_mut(job).failures += 1;
        if self.jobs[&job].failures == MAX_FAILURES {
            self.end(job, JobState::Failed { reason });
        }
        Ok(())
    }

    /// Drops the shard's move, if it has one. Its job tries again later.
    pub(super) fn interrupt_move(&mut self, shard: ShardId, reason: &str) {
        if let Some(id) = self.topology.move_of(shard).map(|attempt| attempt.id) {
            self.abort_move(id, reason).expect("the move is on record");
        }
    }

    pub(super) fn finish_job(&mut self, id: JobId) -> Checked {
        still(self.running_jobs().any(|job| job.id == id && job.pending.is_empty()))?;
        let leaver = self.jobs[&id].remove.filter(|node| self.topology.nodes.contains_key(node));
        let state = match leaver.map_or(Ok(()), |node| self.forget(node)) {
            Ok(()) => JobState::Done,
            Err(refusal) if refusal.is_transient() => return Err(refusal),
            Err(refusal) => JobState::Failed { reason: refusal.to_string() },
        };
        self.end(id, state);
        Ok(())
    }

    pub(crate) fn running_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| job.is_running())
    }

    pub(super) fn pending_transfers(&self) -> impl Iterator<Item = &Transfer> {
        self.running_jobs().flat_map(|job| &job.pending)
    }

    fn check_transfers(&self, transfers: &[Transfer]) -> Checked {
        check_disjoint(transfers.iter().map(|transfer| &transfer.slots))?;
        for Transfer { slots, from, to } in transfers {
            let source = self.shard(*from)?;
            let target = self.shard(*to)?;
            require!(target.name.is_none(), "{target} is not part of the cluster");
            require!(!slots.is_empty(), "there is nothing to move from {source}");
            require!(from != to, "slots {slots} are already in {target}");
            let foreign = slots.difference(&source.slots);
            require!(foreign.is_empty(), "slots {foreign} are not in {source}");
            require!(!self.is_draining(target), "{target} is being removed");
            for job in self.running_jobs() {
                let overlap =
                    job.pending.iter().map(|other| other.slots.intersection(slots)).find(|both| !both.is_empty());
                if let Some(both) = overlap {
                    return Err(invalid(format!("job {} is moving slots {both}; let it end, or cancel it", job.id)));
                }
            }
        }
        Ok(())
    }

    fn is_draining(&self, shard: &Shard) -> bool {
        shard.members.len() == 1 && self.running_jobs().any(|job| job.remove == Some(shard.primary))
    }

    /// Deals a shard's slots out to the other shards, in equal runs.
    fn spread(&self, shard: &Shard) -> Checked<Vec<Transfer>> {
        let others = self.topology.cluster_shards().filter(|other| other.id != shard.id && !self.is_draining(other));
        let heirs: Vec<_> = others.map(|other| other.id).collect();
        require!(!heirs.is_empty(), "{} holds the last copy of the cluster's data", self.address(shard.primary));
        let slots: Vec<_> = shard.slots.iter().collect();
        let runs = slots.chunks(slots.len().div_ceil(heirs.len())).map(|run| run.iter().copied().collect::<SlotSet>());
        Ok(runs.zip(heirs).map(|(slots, to)| Transfer { slots, from: shard.id, to }).collect())
    }

    fn submit(&mut self, title: String, pending: Vec<Transfer>, remove: Option<NodeId>) -> JobId {
        let id = self.last_job.advance();
        self.record(DecisionKind::Job, None, format!("job {id} began: {title}"));
        let state = JobState::Running;
        let done = Vec::new();
        let began_ms = self.clock_ms;
        self.jobs.insert(id, Job { id, title, state, pending, done, remove, failures: 0, began_ms, ended_ms: None });
        id
    }

    fn end(&mut self, id: JobId, state: JobState) {
        while let Some(attempt) = self.topology.moves.iter().find(|attempt| attempt.job == id) {
            self.interrupt_move(attempt.from, "its job ended");
        }
        let summary = match &state {
            JobState::Failed { reason } => format!("job {id} failed: {reason}"),
            JobState::Cancelled => format!("job {id} was cancelled"),
            _ => format!("job {id} is done"),
        };
        let ended_ms = self.clock_ms;
        let total = self.step("total", self.jobs[&id].began_ms);
        self.record(DecisionKind::Job, None, summary).steps = vec![total];
        let job = self.job_mut(id);
        (job.state, job.ended_ms) = (state, Some(ended_ms));

        let ended = || self.jobs.values().filter(|job| !job.is_running());
        let oldest = ended().min_by_key(|job| job.ended_ms).filter(|_| ended().count() > ENDED_JOBS_KEPT);
        if let Some(oldest) = oldest.map(|job| job.id) {
            self.jobs.remove(&oldest);
        }
    }

    fn abort_move(&mut self, id: MoveId, reason: &str) -> Checked<JobId> {
        let Move { job, from, to, .. } = self.take_move(id)?;
        self.announce(from, to);
        let summary = format!("job {job}: the move from shard {from} to shard {to} was rolled back: {reason}");
        self.record(DecisionKind::Move, Some(from), summary);
        Ok(job)
    }

    fn take_move(&mut self, id: MoveId) -> Checked<Move> {
        let index = self.topology.moves.iter().position(|attempt| attempt.id == id);
        index.map(|index| self.topology.moves.remove(index)).ok_or_else(|| invalid("the move is over"))
    }

    /// Has the members of both shards told at once.
    fn announce(&mut self, from: ShardId, to: ShardId) {
        self.edit_shard(from);
        self.edit_shard(to);
    }

    fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).expect("a running job is on record")
    }
}
