//! `jobs`: the slot moves and removals that the sentinels are carrying out, and the last that ended.

use std::fmt;

use anyhow::{Context, Result};
use picket_protocol::control::Request;
use picket_protocol::topology::JobId;
use serde::Serialize;

use super::{Consent, progress};
use crate::admin::Admin;
use crate::inspect::job_view::{JobView, slot_count};
use crate::output::{Format, Table, listed, printable, units};

#[derive(clap::Args)]
pub struct Jobs {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the jobs, as `jobs` alone does
    List(Format),
    /// Show a job's progress until it ends
    Watch { job: u64 },
    /// Stop a job. Slots that have moved stay moved, and the move under way is rolled back
    Cancel {
        job: u64,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Jobs {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let status = admin.status().await?;
        match self.action.unwrap_or(Action::List(self.format)) {
            Action::List(format) => {
                format.print(&List(status.jobs.iter().map(|job| JobView::of(&status, job)).collect()))
            }
            Action::Watch { job } => progress::follow(admin, JobId(job)).await,
            Action::Cancel { job: id, consent } => {
                let job = status.jobs.iter().find(|job| job.id == JobId(id));
                let job = job.with_context(|| format!("there is no job {id}; `cluster-cli jobs` lists them"))?;
                let moved = units::counted(slot_count(&job.done), "slot");
                let plan = format!("Cancel job {id} ({}), which has moved {moved}.", printable(&job.title));
                if consent.submit(admin, Request::CancelJob { job: job.id }, plan).await?.is_some() {
                    admin.until_spread().await?;
                    say!("Job {id} is cancelled.");
                }
                Ok(())
            }
        }
    }
}

#[derive(Serialize)]
struct List(Vec<JobView>);

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["JOB", "STATE", ">DONE", "BEGAN (UTC)", ">TOOK", "TASK", "DETAIL"]);
        for job in &self.0 {
            let took = job.ended_ms.map(|ended| units::millis(ended.saturating_sub(job.began_ms))).unwrap_or_default();
            let done = format!("{}%", job.percent);
            let began = units::timestamp(job.began_ms);
            let moves = || listed(job.moves.iter().map(|it| format!("{} to {}: {}", it.from, it.to, it.phase)));
            let detail = job.reason.as_deref().map_or_else(moves, printable);
            table.add(&[&job.id, &job.state, &done, &began, &took, &job.title, &detail]);
        }
        if self.0.is_empty() { f.write_str("There have been no jobs.") } else { table.fmt(f) }
    }
}
