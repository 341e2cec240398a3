//! Showing a plan, and asking whether to go ahead with it.

use std::fmt::Display;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use picket_protocol::control::{Answer, Request};

use crate::admin::Admin;

#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask before going ahead
    #[arg(short, long)]
    yes: bool,
    /// Check and show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Consent {
    /// Has the sentinels check a request, shows its plan, and submits it if the user agrees. None after a dry run.
    pub async fn submit(self, admin: &mut Admin, request: Request, plan: impl Display) -> Result<Option<Answer>> {
        admin.request(Request::DryRun(Box::new(request.clone()))).await?;
        if !self.approves(plan)? {
            return Ok(None);
        }
        admin.request(request).await.map(Some)
    }

    /// For a plan that destroys nothing.
    pub fn without_asking(self) -> Self {
        Self { yes: true, ..self }
    }

    /// Shows a plan. False for a dry run, and an error if the user declines.
    pub fn approves(self, plan: impl Display) -> Result<bool> {
        say!("{plan}");
        if self.dry_run {
            say!("This was a dry run; nothing was changed.");
        } else if !self.yes {
            ensure!(io::stdin().is_terminal(), "nothing was changed, as there is no terminal to ask on; add --yes");
            eprint!("Go ahead? [y/N] ");
            let mut answer = String::new();
            io::stdin().read_line(&mut answer)?;
            ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        }
        Ok(!self.dry_run)
    }
}
