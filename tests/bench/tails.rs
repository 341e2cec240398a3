//! How long one client waits for a `GET` while the server has other work.
//!
//! That client sends its next request as soon as the last is answered, so it meets every pause.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep;

use crate::connection::Connection;
use crate::rows::{Row, print_heading};
use crate::subject::{Subject, system_named};
use crate::template::Template;

const GOAL: Duration = Duration::from_millis(10);
/// In a fill, the one moment at which all its keys expire.
const DUE: &str = "<due>";
/// Enough for a fill to end.
const UNTIL_DUE: Duration = Duration::from_secs(4);
const LONGEST_WAIT_FOR_MEMORY: Duration = Duration::from_secs(15);

pub async fn run(rows: Vec<Row>) -> io::Result<()> {
    print_heading(&["Waits in ms", "Seconds", "Replies", "p99.9", "Worst", "Over 10 ms"]);
    for row in rows {
        let subject = Subject::start(system_named(row.name()), row.text(3));
        let (mut waits, time) = if row.text(1).contains(DUE) {
            avalanche(&subject, row.text(1)).await?
        } else {
            subject.fill(row.text(1)).await?;
            probe_during(&subject, subject.fill(row.text(2))).await?
        };
        waits.sort_unstable();
        let name = row.name();
        let seconds = time.as_secs_f64();
        let count = waits.len();
        let [rare, worst] = [count * 999 / 1000, count - 1].map(|rank| waits[rank].as_secs_f64() * 1000.0);
        let late = waits.iter().filter(|&&wait| wait > GOAL).count();
        println!("| {name} | {seconds:.1} | {count} | {rare:.2} | {worst:.1} | {late} |");
    }
    Ok(())
}

/// Probes from the moment at which the keys expire until the system has nine tenths of their memory back.
async fn avalanche(subject: &Subject, fill: &str) -> io::Result<(Vec<Duration>, Duration)> {
    let due = SystemTime::now() + UNTIL_DUE;
    let empty = subject.resident_bytes()?;
    let unix_ms = due.duration_since(SystemTime::UNIX_EPOCH).map_err(io::Error::other)?.as_millis();
    subject.fill(&fill.replace(DUE, &unix_ms.to_string())).await?;
    let enough = empty + (subject.resident_bytes()? - empty) / 10.0;
    let rest = due.duration_since(SystemTime::now());
    sleep(rest.map_err(|_| io::Error::other("the keys expired before all were written"))?).await;

    let memory_is_back = async {
        let start = Instant::now();
        while subject.resident_bytes()? > enough && start.elapsed() < LONGEST_WAIT_FOR_MEMORY {
            sleep(GOAL).await;
        }
        Ok(())
    };
    probe_during(subject, memory_is_back).await
}

/// Each wait, and how long the work took.
async fn probe_during<T>(
    subject: &Subject,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<(Vec<Duration>, Duration)> {
    let mut connection = Connection::open(subject).await?;
    let mut request = Template::new("GET probe");
    let mut waits = Vec::with_capacity(1 << 22);
    let start = Instant::now();
    let probe = async {
        loop {
            let sent = Instant::now();
            connection.exchange(|out| request.append_to(out)).await?;
            waits.push(sent.elapsed());
        }
    };
    tokio::select! { outcome = work => outcome, failure = probe => failure }?;
    Ok((waits, start.elapsed()))
}
