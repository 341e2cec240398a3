//! A closed loop of pipelined requests on one thread: each connection sends its next pipeline once the last is answered.

use std::cell::{Cell, RefCell};
use std::io;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::connection::Connection;
use crate::rows::number;
use crate::subject::Subject;
use crate::template::Template;

const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(500);

pub struct Load {
    pub connections: usize,
    pub depth: usize,
    /// It ends after this many requests or this long, whichever comes first.
    pub requests: usize,
    pub time: Duration,
}

impl Load {
    /// One round of a comparison.
    pub fn round(connections: usize, depth: usize) -> Self {
        Self { connections, depth, requests: usize::MAX, time: ROUND }
    }

    /// Thousands of requests a second for each subject.
    pub async fn compare<const N: usize>(&self, subjects: &[Subject; N], command: &str) -> io::Result<[f64; N]> {
        median_of_rounds(subjects, async |subject| Ok(self.run(subject, command).await? / 1000.0)).await
    }

    /// Requests a second.
    pub async fn run(&self, subject: &Subject, command: &str) -> io::Result<f64> {
        let (requests, time) = self.count(subject, command).await?;
        Ok(requests as f64 / time.as_secs_f64())
    }

    /// How many requests were answered, and in what time.
    pub async fn count(&self, subject: &Subject, command: &str) -> io::Result<(usize, Duration)> {
        let mut connections = Vec::new();
        for _ in 0..self.connections {
            connections.push(Connection::open(subject).await?);
        }
        let template = RefCell::new(Template::new(command));
        let unsent = Cell::new(self.requests);
        let start = Instant::now();
        let drive = async |mut connection: Connection| {
            while unsent.get() > 0 && start.elapsed() < self.time {
                let count = self.depth.min(unsent.get());
                unsent.set(unsent.get() - count);
                connection.exchange(|out| (0..count).map(|_| template.borrow_mut().append_to(out)).sum()).await?;
            }
            io::Result::Ok(())
        };
        try_join_all(connections.into_iter().map(&drive)).await?;
        Ok((self.requests - unsent.get(), start.elapsed()))
    }
}

/// For each subject, of a few rounds in which they take turns.
pub async fn median_of_rounds<const N: usize>(
    subjects: &[Subject; N],
    measure: impl AsyncFn(&Subject) -> io::Result<f64>,
) -> io::Result<[f64; N]> {
    let mut rounds = [[0.0; ROUNDS]; N];
    for round in 0..ROUNDS {
        for (subject, figures) in subjects.iter().zip(&mut rounds) {
            figures[round] = measure(subject).await?;
        }
    }
    Ok(rounds.map(|mut figures| *figures.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}

impl Subject {
    /// `fill` is a count and a command, or empty. Returns the count.
    pub async fn fill(&self, fill: &str) -> io::Result<usize> {
        let Some((count, command)) = fill.split_once(' ') else { return Ok(0) };
        let load = Load { connections: 8, depth: 32, requests: number(count), time: Duration::MAX };
        load.run(self, command).await.map(|_| load.requests)
    }
}
