//! One client's work: plain writes, claims of every kind and, if asked, registers.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use crate::history::{Access, AccessKind, History, Ledger, key};
use crate::idioms::{IDIOMS, Item};
use crate::router::{Failure, Router};

const PAUSE: Duration = Duration::from_millis(3);

/// A fresh register this often keeps each history short enough to check, yet longer than a failover.
const REGISTER_LIFE: Duration = Duration::from_secs(4);

/// A thing is taken or deleted this many turns after it was made. By then the replicas have it, so a cut that loses
/// the taking brings the thing back.
const SHELF_LIFE: usize = 8;

/// One step of a client.
pub type Operation = fn(&mut Worker, &mut Ledger) -> Result<(), Failure>;

pub const PLAIN_WRITES: &[Operation] = &[Worker::write];
pub const CLAIMS: &[Operation] = &[
    Worker::lock,
    Worker::count,
    Worker::push_job,
    Worker::pop_job,
    Worker::take,
    Worker::append_to_list,
    Worker::append_to_stream,
    Worker::delete,
];
pub const REGISTERS: &[Operation] =
    &[Worker::write_register, Worker::write_register, Worker::read_register, Worker::read_register];

pub struct Worker {
    tag: &'static str,
    router: Router,
    began: Instant,
    /// Each step is one of these, at random.
    operations: Vec<Operation>,
    /// No two operations of a run have the same token.
    token: u64,
    /// All the clients of a tag race through the same series of locks, which are never released.
    next_lock: u64,
    /// Items that it has offered and not yet tried to take, oldest first.
    offered: VecDeque<Item>,
    /// The same for keys to delete.
    doomed: VecDeque<u64>,
}

impl Worker {
    pub fn new(number: u64, tag: &'static str, router: Router, began: Instant, operations: Vec<Operation>) -> Self {
        let token = number * 1_000_000_000;
        Self { tag, router, began, operations, token, next_lock: 0, offered: VecDeque::new(), doomed: VecDeque::new() }
    }

    /// Tries one operation, and returns whether it succeeded.
    pub fn step(&mut self, history: &mut History) -> bool {
        thread::sleep(PAUSE);
        self.token += 1;
        let ledger = history.0.entry(self.tag).or_default();
        let operation = self.operations[fastrand::usize(..self.operations.len())];
        let sent = Instant::now();
        let result = operation(self, ledger);
        ledger.successes.extend(result.is_ok().then(|| sent..Instant::now()));
        result.is_ok()
    }

    fn write(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        let sent = Instant::now();
        self.router.call::<()>(("SET", key(self.tag, "write", self.token), self.token))?;
        ledger.writes.push((self.token, sent..Instant::now()));
        Ok(())
    }

    fn lock(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        let is_granted: bool = self.router.call(("SET", key(self.tag, "lock", self.next_lock), self.token, "NX"))?;
        ledger.grants.extend(is_granted.then_some((self.next_lock, self.token)));
        self.next_lock += 1;
        Ok(())
    }

    fn count(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        let reply = self.router.call(("INCR", key(self.tag, "counter", 0)));
        ledger.unanswered_counts += u64::from(matches!(reply, Err(Failure::Unknown)));
        reply.map(|count| ledger.counts.push(count))
    }

    fn push_job(&mut self, _: &mut Ledger) -> Result<(), Failure> {
        self.router.call(("RPUSH", key(self.tag, "jobs", 0), self.token))
    }

    fn pop_job(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        let job: Option<u64> = self.router.call(("LPOP", key(self.tag, "jobs", 0)))?;
        ledger.pops.extend(job);
        Ok(())
    }

    /// Takes the oldest item on offer if there are enough, and otherwise offers one.
    fn take(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        if let Some(item) = ripe(&mut self.offered) {
            if self.router.exchange(|client| item.take(client, self.tag))? {
                ledger.takings.push(item);
            }
        } else {
            let item = Item { idiom: &IDIOMS[fastrand::usize(..IDIOMS.len())], number: self.token };
            self.router.exchange(|client| item.offer(client, self.tag))?;
            self.offered.push_back(item);
        }
        Ok(())
    }

    fn append_to_list(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        self.router.call::<()>(("RPUSH", key(self.tag, "list", 0), self.token))?;
        ledger.list_appends.push(self.token);
        Ok(())
    }

    fn append_to_stream(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        self.router.call::<()>(("XADD", key(self.tag, "stream", 0), "*", "token", self.token))?;
        ledger.stream_appends.push(self.token);
        Ok(())
    }

    /// Deletes the oldest of its keys if there are enough, and otherwise makes one.
    fn delete(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        if let Some(number) = ripe(&mut self.doomed) {
            let key = key(self.tag, "doomed", number);
            match fastrand::u8(..4) {
                0 => self.router.call::<()>(("DEL", key))?,
                1 => self.router.call::<()>(("UNLINK", key))?,
                2 => self.router.call::<()>(("PEXPIREAT", key, 1))?,
                _ => self.router.call::<()>(("SET", key, 1, "PXAT", 1))?,
            }
            ledger.deletions.push(number);
        } else {
            self.router.call::<()>(("SET", key(self.tag, "doomed", self.token), 1))?;
            self.doomed.push_back(self.token);
        }
        Ok(())
    }

    fn write_register(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        let sent = Instant::now();
        let register = self.register();
        let reply = self.router.call(("SET", key(self.tag, "register", register), self.token));
        if !matches!(reply, Err(Failure::Refused)) {
            let access =
                Access { kind: AccessKind::Write(self.token), sent, answered: reply.is_ok().then(Instant::now) };
            ledger.accesses.entry(register).or_default().push(access);
        }
        reply
    }

    fn read_register(&mut self, ledger: &mut Ledger) -> Result<(), Failure> {
        let sent = Instant::now();
        let register = self.register();
        let kind = AccessKind::Read(self.router.call(("GET", key(self.tag, "register", register)))?);
        ledger.accesses.entry(register).or_default().push(Access { kind, sent, answered: Some(Instant::now()) });
        Ok(())
    }

    fn register(&self) -> u64 {
        self.began.elapsed().as_secs() / REGISTER_LIFE.as_secs()
    }
}

fn ripe<T>(shelf: &mut VecDeque<T>) -> Option<T> {
    if shelf.len() < SHELF_LIFE { None } else { shelf.pop_front() }
}
