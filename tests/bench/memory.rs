//! Bytes of overhead an item, beside both peers.

use std::io;

use crate::rows::{Row, print_heading};
use crate::subject::{SETTLING, SYSTEMS, Subject};

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Bytes of overhead an item", "Picket", "Redis", "Valkey", "Ratio"]);
    for row in rows {
        let mut overheads = [0.0; 3];
        for (program, overhead) in SYSTEMS.into_iter().zip(&mut overheads) {
            *overhead = bytes_an_item(&Subject::start(program, ""), row.text(2)).await? - row.number(1) as f64;
        }
        let [picket, redis, valkey] = overheads;
        println!("| {} | {picket:.1} | {redis:.1} | {valkey:.1} | {:.2} |", row.name(), picket / redis.min(valkey));
    }
    Ok(())
}

/// By how much each request of a fill makes resident memory grow.
pub async fn bytes_an_item(subject: &Subject, fill: &str) -> io::Result<f64> {
    let before = subject.resident_bytes()?;
    let items = subject.fill(fill).await?;
    tokio::time::sleep(SETTLING).await;
    Ok((subject.resident_bytes()? - before) / items as f64)
}
