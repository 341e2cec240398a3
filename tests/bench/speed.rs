//! Requests a second, beside both peers.

use std::{env, fs, io};

use tokio::task::JoinSet;

use crate::chart::{self, Bar, DEEP};
use crate::connection::Connection;
use crate::load::Load;
use crate::rows::{Row, print_heading};
use crate::subject::{SYSTEMS, Subject};

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Thousands a second", "Depth", "Picket", "Redis", "Valkey", "Ratio"]);
    let mut bars = Vec::new();
    for row in rows {
        let [picket, redis, valkey] = measure(&row).await?;
        let name = row.name();
        let depth = row.number(2);
        let ratio = picket / redis.max(valkey);
        let places = usize::from(picket < 100.0);
        println!("| {name} | {depth} | {picket:.places$} | {redis:.places$} | {valkey:.places$} | {ratio:.2} |");
        bars.push(Bar { name, ratio, is_deep: depth >= DEEP });
    }

    let logarithms: Vec<_> = bars.iter().filter(|bar| bar.is_deep).map(|bar| bar.ratio.ln()).collect();
    if !logarithms.is_empty() {
        let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
        println!("\nThe geometric mean of the {} rows of depth {DEEP} or more is {mean:.2}.", logarithms.len());
    }
    let path = env::current_exe()?.with_file_name("speed.svg");
    fs::write(&path, chart::draw(bars))?;
    eprintln!("The chart is in {}.", path.display());
    Ok(())
}

async fn measure(row: &Row) -> io::Result<[f64; 3]> {
    let subjects = SYSTEMS.map(|program| Subject::start(program, row.text(5)));
    let mut subscribers = JoinSet::new();
    for subject in &subjects {
        subject.fill(row.text(3)).await?;
        for _ in 0..if row.text(6).is_empty() { 0 } else { row.number(6) } {
            subscribers.spawn(Connection::open(subject).await?.listen());
        }
    }
    Load::round(row.number(1), row.number(2)).compare(&subjects, row.text(4)).await
}
