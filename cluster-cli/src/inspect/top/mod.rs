//! `top`: a live view of the shards. Sampling runs apart from drawing, so a hung node never freezes the screen.

mod sampler;
mod screen;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::Result;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::widgets::TableState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use self::sampler::{Picture, Sampler};
use crate::admin::Admin;
use crate::output::Format;

const INPUT_PERIOD: Duration = Duration::from_millis(30);

#[derive(clap::Args)]
pub struct Top {
    /// Between two samples. Without a terminal, or as JSON, one such interval is measured and printed
    #[arg(long, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(100..))]
    interval: u32,
    #[command(flatten)]
    format: Format,
}

impl Top {
    pub async fn run(self, admin: &mut Admin) -> Result<()> {
        let mut sampler = Sampler::default();
        let interval = Duration::from_millis(self.interval.into());
        let first = sampler.sample(admin).await?;
        if self.format.json || !io::stdout().is_terminal() {
            sleep(interval).await;
            return self.format.print(&sampler.sample(admin).await?);
        }
        let (pictures, latest) = watch::channel(first);
        let sampling = async {
            loop {
                sleep(interval).await;
                match sampler.sample(admin).await {
                    Ok(picture) => _ = pictures.send_replace(picture),
                    Err(error) => pictures.send_modify(|picture| picture.trouble = Some(format!("stale: {error:#}"))),
                }
            }
        };
        let mut terminated = signal(SignalKind::terminate())?;
        let mut terminal = ratatui::try_init()?;
        let result = tokio::select! {
            result = show(&mut terminal, latest) => result,
            _ = terminated.recv() => Ok(()),
            () = sampling => Ok(()),
        };
        ratatui::restore();
        result
    }
}

/// Draws until the user quits.
async fn show(terminal: &mut DefaultTerminal, mut latest: watch::Receiver<Picture>) -> Result<()> {
    let mut selection = TableState::default().with_selected(0);
    let mut is_stale = true;
    loop {
        if is_stale || latest.has_changed()? {
            terminal.draw(|frame| screen::draw(frame, &latest.borrow_and_update(), &mut selection))?;
        }
        is_stale = event::poll(Duration::ZERO)?;
        if !is_stale {
            sleep(INPUT_PERIOD).await;
        } else if let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Down | KeyCode::Char('j') => selection.select_next(),
                KeyCode::Up | KeyCode::Char('k') => selection.select_previous(),
                _ => {}
            }
        }
    }
}
