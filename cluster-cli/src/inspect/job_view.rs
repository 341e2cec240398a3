//! How far a job has come.

use picket_protocol::control::{ExportPhase, ExportProgress, Status};
use picket_protocol::topology::{Job, JobId, JobState, Move, ShardId, Transfer};
use serde::Serialize;

use crate::output::printable;

/// A job, as reports show it.
#[derive(Serialize)]
pub struct JobView {
    pub id: JobId,
    pub title: String,
    pub state: &'static str,
    /// Why it failed.
    pub reason: Option<String>,
    pub percent: u8,
    pub began_ms: u64,
    pub ended_ms: Option<u64>,
    pub pending: Vec<Transfer>,
    pub done: Vec<Transfer>,
    /// The pending transfers that are under way.
    pub moves: Vec<MoveView>,
}

#[derive(Serialize)]
pub struct MoveView {
    pub from: ShardId,
    pub to: ShardId,
    pub phase: &'static str,
    #[serde(flatten)]
    copied: ExportProgress,
}

impl MoveView {
    fn of(status: &Status, attempt: &Move) -> Self {
        let (export, copied) = status.progress(attempt).unzip();
        let phase = match export.map(|export| &export.phase) {
            None => "starting",
            Some(ExportPhase::Copying) => "copying",
            Some(ExportPhase::CaughtUp) => "caught-up",
            Some(ExportPhase::Finishing) => "finishing",
            Some(ExportPhase::Ready) => "ready",
            Some(ExportPhase::Failed { .. }) => "failing",
        };
        Self { from: attempt.from, to: attempt.to, phase, copied: copied.unwrap_or_default() }
    }
}

impl JobView {
    pub fn of(status: &Status, job: &Job) -> Self {
        let Job { id, title, state, pending, done, began_ms, ended_ms, .. } = job.clone();
        let (state, reason) = match state {
            JobState::Running => ("running", None),
            JobState::Done => ("done", None),
            JobState::Cancelled => ("cancelled", None),
            JobState::Failed { reason } => ("failed", Some(reason)),
        };
        let title = printable(&title);
        let percent = (fraction_done(status, job) * 100.0) as u8;
        let moves = moves(status, job).map(|attempt| MoveView::of(status, attempt)).collect();
        Self { id, title, state, reason, percent, began_ms, ended_ms, pending, done, moves }
    }
}

/// From 0 to 1. A transfer counts for its share of the slots, and one under way by the keys that it has copied.
pub fn fraction_done(status: &Status, job: &Job) -> f64 {
    let under_way = moves(status, job).filter_map(|attempt| {
        let (_, ExportProgress { keys, total_keys, .. }) = status.progress(attempt)?;
        Some(attempt.slots.len() as f64 * keys.min(total_keys) as f64 / total_keys.max(1) as f64)
    });
    match (slot_count(&job.done), slot_count(&job.pending)) {
        (0, 0) => f64::from(job.state == JobState::Done),
        (done, pending) => (done as f64 + under_way.sum::<f64>()) / (done + pending) as f64,
    }
}

pub fn moves<'a>(status: &'a Status, job: &Job) -> impl Iterator<Item = &'a Move> {
    status.topology.moves.iter().filter(|attempt| attempt.job == job.id)
}

pub fn slot_count(transfers: &[Transfer]) -> usize {
    transfers.iter().map(|transfer| transfer.slots.len()).sum()
}
