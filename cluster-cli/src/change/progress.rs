//! Submitting a job to the sentinels, and showing how far it has come.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use picket_protocol::control::{Answer, ExportProgress, Request, Status};
use picket_protocol::topology::{Job, JobId, JobState, MoveId};

use super::Consent;
use crate::admin::{Admin, unexpected};
use crate::inspect::job_view::{fraction_done, moves, slot_count};
use crate::output::units;

const BAR_STEPS: u64 = 1000;

/// Between two lines of progress, where there is no terminal to draw a bar on.
const LINE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::Args)]
pub struct JobOptions {
    #[command(flatten)]
    consent: Consent,
    /// Return once the job has begun
    #[arg(long)]
    detach: bool,
}

impl JobOptions {
    pub async fn run(self, admin: &mut Admin, request: Request, plan: impl Display) -> Result<()> {
        let Some(answer) = self.consent.submit(admin, request, plan).await? else { return Ok(()) };
        let Answer::Job { job } = answer else { return Err(unexpected()) };
        say!("Job {job} has begun. It goes on if you leave; see `cluster-cli jobs`.");
        if self.detach { Ok(()) } else { follow(admin, job).await }
    }
}

/// Shows a job's progress until it ends. It is an error if it ends undone.
pub async fn follow(admin: &mut Admin, id: JobId) -> Result<()> {
    let mut meter = Meter::new();
    let status = admin
        .watch(|status| match status.jobs.iter().find(|job| job.id == id) {
            Some(job) if job.is_running() => {
                meter.show(status, job);
                Ok(false)
            }
            // Another sentinel than the leader may not have heard of it yet.
            job => Ok(job.is_some() || status.leader == Some(status.answered_by)),
        })
        .await;
    meter.bar.finish_and_clear();
    let jobs = status?.jobs;
    let job = jobs.iter().find(|job| job.id == id).with_context(|| format!("there is no job {id}"))?;
    let moved = format!("{} moved", units::counted(slot_count(&job.done), "slot"));
    match &job.state {
        JobState::Failed { reason } => bail!("job {id} failed, with {moved}: {reason}"),
        JobState::Cancelled => bail!("job {id} was cancelled, with {moved}"),
        JobState::Done | JobState::Running => {}
    }
    admin.until_spread().await?;
    let took = job.ended_ms.unwrap_or(job.began_ms).saturating_sub(job.began_ms);
    say!("Job {id} is done, after {}.", units::millis(took));
    Ok(())
}

struct Meter {
    bar: ProgressBar,
    began: Instant,
    last_line: Instant,
    /// The fraction done, and what each move had copied, at the first look. The job may be older than this meter.
    baseline: Option<(f64, ExportProgress)>,
    copied: BTreeMap<MoveId, ExportProgress>,
}

impl Meter {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:24.cyan/blue} {wide_msg}").expect("a valid template");
        let bar = ProgressBar::new(BAR_STEPS).with_style(style);
        let now = Instant::now();
        Self { bar, began: now, last_line: now, baseline: None, copied: BTreeMap::new() }
    }

    fn show(&mut self, status: &Status, job: &Job) {
        self.copied.extend(moves(status, job).filter_map(|attempt| Some((attempt.id, status.progress(attempt)?.1))));
        let fraction = fraction_done(status, job);
        let text = format!("{:.0}%  {}", fraction * 100.0, self.pace(fraction));
        if self.bar.is_hidden() && self.last_line.elapsed() > LINE_PERIOD {
            self.last_line = Instant::now();
            eprintln!("{text}");
        }
        self.bar.set_position((fraction * BAR_STEPS as f64) as u64);
        self.bar.set_message(text);
    }

    fn pace(&mut self, fraction: f64) -> String {
        let keys = self.copied.values().map(|copied| copied.keys).sum();
        let bytes = self.copied.values().map(|copied| copied.bytes).sum();
        let (start, before) = *self.baseline.get_or_insert((fraction, ExportProgress { keys, bytes, total_keys: 0 }));
        let seconds = self.began.elapsed().as_secs_f64();
        let rate = |now: u64, before: u64| (now.saturating_sub(before) as f64 / seconds) as u64;
        let keys = units::count(rate(keys, before.keys));
        let bytes = units::bytes(rate(bytes, before.bytes));
        match Duration::try_from_secs_f64(seconds * (1.0 - fraction) / (fraction - start)) {
            Ok(left) => format!("{keys} keys/s  {bytes}/s  {} left", units::duration(left)),
            Err(_) => format!("{keys} keys/s  {bytes}/s"),
        }
    }
}
