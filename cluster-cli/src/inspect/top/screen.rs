//! What `top` draws: totals, the shards, the gateways, the selected shard's throughput and members, and events.

use picket_protocol::topology::{Decision, DecisionKind};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Min};
use ratatui::layout::{Flex, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, RenderDirection, Row, Sparkline, Table, TableState};

use super::sampler::{Activity, HEADINGS, Picture};
use crate::inspect::overview::{NodeView, ShardView};
use crate::output::{printable, units};

pub fn draw(frame: &mut Frame, picture: &Picture, selection: &mut TableState) {
    let height = frame.area().height;
    let rows = (picture.shards.len() as u16).saturating_add(2).min(height / 2);
    let gateway_rows = match picture.gateways.len() as u16 {
        0 => 0,
        count => count.saturating_add(1).min(height / 5),
    };
    let parts =
        Layout::vertical([Length(2), Length(rows), Length(gateway_rows), Length(height / 4), Fill(1), Length(1)]);
    let [totals, shards, gateways, detail, events, keys] = parts.areas(frame.area());
    frame.render_widget(Paragraph::new(vec![summary(picture), news(picture)]), totals);
    frame.render_stateful_widget(shard_table(picture), shards, selection);
    let lines: Vec<_> = picture.gateways.iter().map(|gateway| Line::from(gateway.to_string())).collect();
    frame.render_widget(
        Paragraph::new(lines).block(section(units::counted(picture.gateways.len(), "gateway"))),
        gateways,
    );
    if let Some(at) = selection.selected().filter(|&at| at < picture.shards.len()) {
        draw_shard(frame, detail, &picture.shards[at], &picture.overview.shards[at]);
    }
    let latest = picture.events.iter().rev().map(event).collect::<Vec<_>>();
    frame.render_widget(Paragraph::new(latest).block(section("Events, the latest first (UTC)".into())), events);
    frame.render_widget(Line::from("q quit   ↑↓ choose a shard").dim(), keys);
}

fn summary(picture: &Picture) -> Line<'static> {
    let sum = |figure: fn(&Activity) -> Option<u64>| picture.shards.iter().filter_map(figure).sum::<u64>();
    let sentinels = &picture.overview.sentinels;
    let figures = format!(
        "  {} ops/s  {} keys  {}  {}  {}/{} sentinels",
        units::brief(sum(|shard| shard.commands_per_second)),
        units::brief(sum(|shard| shard.keys)),
        units::bytes(sum(|shard| shard.used_memory)),
        units::counted(sum(|shard| Some(shard.clients)), "client"),
        sentinels.iter().filter(|sentinel| sentinel.up).count(),
        sentinels.len(),
    );
    Line::from(vec!["Picket".bold(), figures.into()])
}

/// The one thing that an operator should know first.
fn news(picture: &Picture) -> Line<'static> {
    let overview = &picture.overview;
    match (picture.trouble.as_ref().or(overview.problems.first().map(|it| &it.cause)), overview.jobs.first()) {
        (Some(trouble), _) => Line::styled(printable(trouble), colour(Color::Red)),
        (None, Some(job)) => {
            Line::styled(format!("Job {}: {}, {}% done", job.id, job.title, job.percent), colour(Color::Cyan))
        }
        (None, None) => Line::styled("All is well", colour(Color::Green)),
    }
}

fn shard_table(picture: &Picture) -> Table<'static> {
    let cells: Vec<_> = picture.shards.iter().map(Activity::cells).collect();
    let headings = HEADINGS.map(|heading| heading.trim_start_matches('>').to_owned());
    let widths = (0..HEADINGS.len())
        .map(|at| Length(cells.iter().chain([&headings]).map(|row| row[at].len()).fold(0, usize::max) as u16));
    let row = |cells: &[String; HEADINGS.len()]| {
        let aligned = |(heading, cell): (&&str, &String)| match heading.starts_with('>') {
            true => Line::from(cell.clone()).right_aligned(),
            false => Line::from(cell.clone()),
        };
        Row::new(HEADINGS.iter().zip(cells).map(aligned))
    };
    let rows = cells.iter().zip(&picture.shards).map(|(cells, shard)| row(cells).style(health(shard.state)));
    let table = Table::new(rows, widths).header(row(&headings).bold()).flex(Flex::SpaceBetween);
    table.block(section("Shards".into())).row_highlight_style(Style::new().reversed())
}

fn draw_shard(frame: &mut Frame, area: Rect, activity: &Activity, shard: &ShardView) {
    let member = |node: &NodeView| {
        Line::styled(format!("{} {} {}", node.role, node.address, node.state.name()), health(node.state.name()))
    };
    let mut lines: Vec<_> = shard.members.iter().map(member).collect();
    if shard.name.is_none() {
        lines.push(format!("{}: {}", units::counted(shard.slot_count, "slot"), units::slots(&shard.slots)).into());
    }
    let width = lines.iter().map(Line::width).fold(34, usize::max) as u16;
    let [members, chart] = Layout::horizontal([Length(width), Min(0)]).spacing(2).areas(area);
    frame.render_widget(Paragraph::new(lines).block(section(format!("Shard {}", shard.label))), members);

    let history: Vec<_> = activity.history.iter().copied().take(chart.width.into()).collect();
    let peak = units::brief(history.iter().copied().fold(0, u64::max));
    let sparkline =
        Sparkline::default().data(history).direction(RenderDirection::RightToLeft).style(colour(Color::Cyan));
    frame.render_widget(sparkline.block(section(format!("Ops/s, at most {peak}"))), chart);
}

fn event(decision: &Decision) -> Line<'static> {
    let style = match decision.kind {
        DecisionKind::Down | DecisionKind::Loss => colour(Color::Red),
        DecisionKind::Failover | DecisionKind::Handover => colour(Color::Yellow),
        _ => Style::new(),
    };
    let time = format!("{} ", &units::timestamp(decision.at_ms)[11..19]);
    Line::from(vec![time.dim(), Span::styled(printable(&decision.summary), style)])
}

fn section(title: String) -> Block<'static> {
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(format!("{title} ").bold().not_dim())
}

fn health(state: &str) -> Style {
    match state {
        "serving" | "in sync" | "following" => Style::new(),
        "down" => colour(Color::Red),
        _ => colour(Color::Yellow),
    }
}

fn colour(colour: Color) -> Style {
    if console::colors_enabled() { Style::new().fg(colour) } else { Style::new() }
}
