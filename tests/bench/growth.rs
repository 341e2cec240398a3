//! What size does to memory and to restarts, and whether memory comes back when data shrinks.

use std::io;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::memory::bytes_an_item;
use crate::rows::{Row, print_heading};
use crate::subject::{SYSTEMS, Subject, system_named};

/// Memory has settled once it has not fallen by a fiftieth for this long.
const CALM: Duration = Duration::from_secs(3);
const MEGABYTE: f64 = 1e6;

pub async fn sizes(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Keys", "Bytes a key", "Restart, s", "Restart, ns a key"]);
    for row in rows {
        let subject = Subject::start(system_named(row.name()), "");
        let bytes = bytes_an_item(&subject, row.text(1)).await?;
        let seconds = reload(&subject).as_secs_f64();
        println!("| {} | {bytes:.1} | {seconds:.2} | {:.0} |", row.name(), seconds * 1e9 / subject.key_count() as f64);
    }
    println!();
    Ok(())
}

pub async fn shrinking(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Resident MB", "At most", "Settled", "Within, s", "Loaded afresh", "Ratio"]);
    for row in rows {
        let subject = Subject::start(SYSTEMS[0], "");
        let mut most = 0.0;
        for step in row.texts_from(1) {
            subject.fill(step).await?;
            most = subject.resident_bytes()?.max(most);
        }
        let (settled, time) = settle(&subject).await?;
        reload(&subject);
        let (fresh, _) = settle(&subject).await?;
        let [most, settled, fresh] = [most, settled, fresh].map(|bytes| bytes / MEGABYTE);
        let name = row.name();
        let seconds = time.as_secs_f64();
        println!("| {name} | {most:.0} | {settled:.0} | {seconds:.1} | {fresh:.0} | {:.2} |", settled / fresh);
    }
    Ok(())
}

/// Saves a snapshot and kills the server. Says how long it then takes to serve the same keys again.
fn reload(subject: &Subject) -> Duration {
    let keys = subject.key_count();
    subject.server().client().call::<()>("SAVE");
    subject.server().kill();
    let start = Instant::now();
    subject.server().start();
    let time = start.elapsed();
    assert_eq!(subject.key_count(), keys, "a restart keeps every key");
    time
}

/// Resident bytes once they have stopped falling, with all that `khugepaged` could ever add, and when that was.
async fn settle(subject: &Subject) -> io::Result<(f64, Duration)> {
    let start = Instant::now();
    let mut lowest = subject.resident_bytes()?;
    let mut fell_at = Duration::ZERO;
    while start.elapsed() < fell_at + CALM {
        sleep(CALM / 30).await;
        let resident = subject.resident_bytes()?;
        if resident < lowest * 0.98 {
            (lowest, fell_at) = (resident, start.elapsed());
        }
    }
    Ok((subject.resident_bytes()? + subject.server().refillable_bytes() as f64, fell_at))
}
