//! The closing tables: what each kind of fault cost clients, and whether each promise held.

use std::collections::BTreeMap;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};

use crate::checks::Verdict;
use crate::faults::Episode;
use crate::history::{Span, overlap};

const VIOLATIONS_SHOWN: usize = 5;

/// `successes` has a list for each hash tag, in the order of the replies. `excuse` heads the column of what is excused.
pub fn print(successes: &[Vec<Span>], episodes: &[Episode], verdicts: &[Verdict], excuse: &str) {
    let mut outages = BTreeMap::<_, Vec<_>>::new();
    for episode in episodes {
        let worst = successes.iter().map(|successes| longest_silence(successes, episode)).max();
        outages.entry(episode.name).or_default().extend(worst);
    }
    let faults = outages.into_iter().map(|(name, mut outages)| {
        outages.sort();
        let milliseconds = |at: usize| format!("{} ms", outages[at].as_millis());
        [name.to_owned(), outages.len().to_string(), milliseconds(outages.len() / 2), milliseconds(outages.len() - 1)]
    });
    print_table(["Fault", "Times", "Median outage", "Longest outage"], faults);

    let promises = verdicts.iter().map(|verdict| {
        let word =
            if verdict.passed() { "held".to_owned() } else { format!("BROKEN {} times", verdict.violations.len()) };
        [verdict.promise.to_owned(), verdict.checked.to_string(), verdict.excused.to_string(), word]
    });
    print_table(["Promise", "Checked", excuse, "Verdict"], promises);
    for violation in verdicts.iter().flat_map(|verdict| verdict.violations.iter().take(VIOLATIONS_SHOWN)) {
        println!("{violation}");
    }
}

/// The longest time, around an episode, for which no client of a shard had a reply.
fn longest_silence(successes: &[Span], episode: &Episode) -> Duration {
    let first = successes.partition_point(|success| success.end < episode.span.start).saturating_sub(1);
    let silences = successes[first..].windows(2).map(|pair| pair[0].end..pair[1].end);
    let during = silences.take_while(|silence| overlap(silence, &episode.span));
    during.map(|silence| silence.end - silence.start).max().unwrap_or_default()
}

pub fn print_table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    println!("\n{table}");
}
