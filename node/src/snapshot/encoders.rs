//! Threads that encode what clients are waiting to change, however far a snapshot's consumer has come.
//!
//! They touch no socket and no file, and there are several, so that one huge value holds up the writers of no other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use parking_lot::{Condvar, Mutex};
use picket_engine::Engine;
use picket_engine::keyspace::{Entry, Piece};
use picket_engine::types::Output;
use picket_rdb::write;

use super::queue::{Chunk, Limits, Place, Queue};
use crate::node::Node;

const THREADS: usize = 4;

const SPILL_ABOVE: usize = 4 << 20;
/// The queue comes on top of `maxmemory`, so it gets only a sixteenth of that, within these bounds.
const LEAST_MEMORY: usize = 8 << 20;
const MOST_MEMORY: usize = 64 << 20;
const PATIENCE: Duration = Duration::from_secs(2);

/// A piece, and its place in the queue.
pub struct Job {
    pub piece: Piece,
    pub place: Place,
}

/// Dropping it closes the queue, and waits until the threads have let go of every value.
pub struct Encoders {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    queue: Arc<Queue>,
    work: Mutex<Work>,
    has_work: Condvar,
}

#[derive(Default)]
struct Work {
    /// In the queue's order, so the run that the consumer waits for is never behind another.
    jobs: VecDeque<Job>,
    /// Whether writers have left pieces in the engine.
    is_called: bool,
    is_over: bool,
}

enum Task {
    Collect,
    Encode(Job),
}

impl Encoders {
    pub fn start(node: &Arc<Node>) -> Self {
        let settings = node.config.get();
        let memory = match settings.maxmemory {
            0 => MOST_MEMORY,
            limit => (limit / 16).clamp(LEAST_MEMORY, MOST_MEMORY),
        };
        let queue = Queue::new(&settings.dir, Limits { spill_above: SPILL_ABOVE, memory, patience: PATIENCE });
        *node.snapshots.queue.lock() = Arc::downgrade(&queue);
        let shared = Arc::new(Shared { queue, work: Mutex::default(), has_work: Condvar::new() });
        let mut threads = Vec::new();
        for _ in 0..THREADS {
            let (node, own) = (node.clone(), shared.clone());
            match thread::Builder::new().name("snapshot-encode".into()).spawn(move || own.serve(&node)) {
                Ok(thread) => threads.push(thread),
                Err(error) => shared.queue.close(&format!("cannot start a thread: {error}")),
            }
        }
        Self { shared, threads }
    }

    pub fn queue(&self) -> &Arc<Queue> {
        &self.shared.queue
    }

    /// For the engine to call them with.
    pub fn waker(&self) -> Waker {
        Waker::from(self.shared.clone())
    }

    /// Call it in the same hold of the engine's lock that gave the piece.
    pub fn assign(&self, piece: Piece) {
        self.shared.assign(piece);
    }
}

impl Drop for Encoders {
    fn drop(&mut self) {
        self.shared.queue.close("it has ended");
        self.shared.work.lock().is_over = true;
        self.shared.has_work.notify_all();
        for thread in self.threads.drain(..) {
            thread.join().expect("encoding does not panic");
        }
        // The engine's waker keeps the rest alive.
        let jobs = mem::take(&mut self.shared.work.lock().jobs);
        drop(jobs);
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.queue.hurry();
        self.work.lock().is_called = true;
        self.has_work.notify_one();
    }
}

impl Shared {
    fn assign(&self, piece: Piece) {
        self.work.lock().jobs.push_back(Job { piece, place: self.queue.begin_run() });
        self.has_work.notify_one();
    }

    fn serve(&self, node: &Node) {
        while let Some(task) = self.next_task() {
            match task {
                Task::Collect => node.with_engine(|engine| self.collect(engine)),
                Task::Encode(job) => {
                    if let Err(error) = self.encode(job) {
                        // The job's run stays unfinished, so the consumer cannot take the snapshot for a whole one.
                        node.with_engine(|engine| engine.db.abandon_snapshot());
                        self.queue.close(&error.to_string());
                    }
                    node.with_engine(Engine::wake_held);
                }
            }
        }
    }

    fn next_task(&self) -> Option<Task> {
        let mut work = self.work.lock();
        while !work.is_over {
            if let Some(job) = work.jobs.pop_front() {
                return Some(Task::Encode(job));
            }
            if mem::take(&mut work.is_called) {
                return Some(Task::Collect);
            }
            self.has_work.wait(&mut work);
        }
        None
    }

    fn collect(&self, engine: &mut Engine) {
        let mut pieces = Vec::new();
        engine.db.take_saved(&mut pieces);
        pieces.into_iter().for_each(|piece| self.assign(piece));
    }

    fn encode(&self, Job { piece, mut place }: Job) -> io::Result<()> {
        self.queue.check_open()?;
        let mut push = |chunk| self.queue.wait_for_room(place).map(|()| self.queue.push(&mut place, chunk));
        match piece {
            Piece::Records { bytes, keys } => push(Chunk { bytes, keys: Some(keys) }),
            Piece::Heavy { db, entry } => {
                let mut rest = Vec::new();
                let mut outcome = Ok(());
                let mut drain = |bytes: &[u8]| {
                    if outcome.is_ok() {
                        outcome = push(Chunk { bytes: bytes.to_vec(), keys: None });
                    }
                };
                encode_entry(db, entry, Output::draining(&mut rest, &mut drain));
                outcome?;
                push(Chunk { bytes: rest, keys: Some(1) })
            }
        }
    }
}

/// A piece as bytes, with its number of keys.
pub fn whole_records(piece: Piece) -> (Vec<u8>, u64) {
    match piece {
        Piece::Records { bytes, keys } => (bytes, keys),
        Piece::Heavy { db, entry } => {
            let mut bytes = Vec::new();
            encode_entry(db, entry, Output::new(&mut bytes));
            (bytes, 1)
        }
    }
}

fn encode_entry(db: usize, entry: Entry, mut out: Output) {
    write::select_db(out.bytes, db);
    entry.save(&mut out);
}
