//! `events`: the sentinels' history of decisions.

use std::time::Duration;

use anyhow::Result;
use console::{StyledObject, style};
use picket_protocol::topology::{Decision, DecisionKind};
use tokio::time::sleep;

use crate::admin::Admin;
use crate::output::{Format, listed, print_line, printable, units};

const POLL_PERIOD: Duration = Duration::from_millis(200);

/// How many polls a change of primary is held back for, so that it is printed with its last step.
const POLLS_TO_RESUME: usize = 10;

#[derive(clap::Args)]
pub struct Events {
    /// Go on printing events as they happen; as JSON, one object a line
    #[arg(short, long)]
    follow: bool,
    /// How many past events to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 30)]
    count: usize,
    #[command(flatten)]
    format: Format,
}

impl Events {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        admin.status().await?;
        let past = admin.events(0, self.count.max(1)).await?;
        let mut last = past.last().map_or(0, |decision| decision.number);
        let past = &past[past.len().saturating_sub(self.count)..];
        if self.format.json && !self.follow {
            say!("{}", serde_json::to_string_pretty(past)?);
            return Ok(());
        }
        let mut is_read = self.print(past)?;
        let mut held_back = 0;
        while self.follow && is_read {
            sleep(POLL_PERIOD).await;
            let new = admin.events(last, usize::MAX).await?;
            held_back = if new.iter().any(is_unfinished) && held_back < POLLS_TO_RESUME { held_back + 1 } else { 0 };
            if held_back == 0 {
                last = new.last().map_or(last, |decision| decision.number);
                is_read = self.print(&new)?;
            }
        }
        Ok(())
    }

    /// False once nobody reads the output any more.
    fn print(&self, decisions: &[Decision]) -> Result<bool> {
        for decision in decisions {
            let text = if self.format.json { serde_json::to_string(decision)? } else { describe(decision) };
            if !print_line(format_args!("{text}")) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn is_unfinished(decision: &Decision) -> bool {
    matches!(decision.kind, DecisionKind::Failover | DecisionKind::Handover)
        && decision.steps.last().is_none_or(|step| step.name != "resume")
}

fn describe(decision: &Decision) -> String {
    let time = units::timestamp(decision.at_ms);
    let summary = printable(&decision.summary);
    let mut text = format!("{}  {:<8}  {summary}", style(format!("{time}Z")).dim(), kind(decision.kind));
    let steps = decision.steps.iter().map(|step| format!("{} {}", printable(&step.name), units::millis(step.ms)));
    for (title, detail) in [("votes", listed(&decision.voters)), ("steps", listed(steps))] {
        if !detail.is_empty() {
            text += &format!("\n{:>34}  {detail}", style(title).dim());
        }
    }
    text
}

fn kind(kind: DecisionKind) -> StyledObject<&'static str> {
    match kind {
        DecisionKind::Down => style("down").red(),
        DecisionKind::Loss => style("loss").red().bold(),
        DecisionKind::Failover => style("failover").yellow().bold(),
        DecisionKind::Handover => style("handover").yellow(),
        DecisionKind::Up => style("up").green(),
        DecisionKind::InSync => style("in-sync"),
        DecisionKind::Job => style("job").cyan(),
        DecisionKind::Move => style("move").cyan(),
        DecisionKind::Membership => style("members"),
        DecisionKind::Settings => style("settings"),
        DecisionKind::Other => style("other"),
    }
}
