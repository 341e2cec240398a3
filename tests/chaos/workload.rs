//! One client's work: plain writes, locks, a counter, a job queue and, if asked, registers.

use std::thread;
use std::time::{Duration, Instant};

use crate::history::{Access, AccessKind, History, Ledger, key};
use crate::router::{Failure, Router};

const PAUSE: Duration = Duration::from_millis(3);

/// A fresh register this often keeps each history short enough to check, yet longer than a failover.
const REGISTER_LIFE: Duration = Duration::from_secs(4);

pub struct Worker {
    tag: &'static str,
    router: Router,
    began: Instant,
    with_registers: bool,
    /// No two operations of a run have the same token.
    token: u64,
    /// All the clients of a tag race through the same series of locks, which are never released.
    next_lock: u64,
}

impl Worker {
    pub fn new(number: u64, tag: &'static str, router: Router, began: Instant, with_registers: bool) -> Self {
        Self { tag, router, began, with_registers, token: number * 1_000_000_000, next_lock: 0 }
    }

    /// Tries one operation, and returns whether it succeeded.
    pub fn step(&mut self, history: &mut History) -> bool {
        thread::sleep(PAUSE);
        self.token += 1;
        let ledger = history.0.entry(self.tag).or_default();
        let sent = Instant::now();
        let result = match fastrand::u8(..if self.with_registers { 9 } else { 5 }) {
            0 => self.write(ledger, sent),
            1 => self.lock(ledger),
            2 => self.count(ledger),
            3 => self.router.call(("RPUSH", key(self.tag, "jobs", 0), self.token)),
            4 => self.router.call(("LPOP", key(self.tag, "jobs", 0))).map(|job: Option<u64>| ledger.pops.extend(job)),
            5 | 6 => self.write_register(ledger, sent),
            _ => self.read_register(ledger, sent),
        };
        ledger.successes.extend(result.is_ok().then(|| sent..Instant::now()));
        result.is_ok()
    }

    fn write(&mut self, ledger: &mut Ledger, sent: Instant) -> Result<(), Failure> {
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

    fn write_register(&mut self, ledger: &mut Ledger, sent: Instant) -> Result<(), Failure> {
        let register = self.register();
        let reply = self.router.call(("SET", key(self.tag, "register", register), self.token));
        if !matches!(reply, Err(Failure::Refused)) {
            let access =
                Access { kind: AccessKind::Write(self.token), sent, answered: reply.is_ok().then(Instant::now) };
            ledger.accesses.entry(register).or_default().push(access);
        }
        reply
    }

    fn read_register(&mut self, ledger: &mut Ledger, sent: Instant) -> Result<(), Failure> {
        let register = self.register();
        let kind = AccessKind::Read(self.router.call(("GET", key(self.tag, "register", register)))?);
        ledger.accesses.entry(register).or_default().push(Access { kind, sent, answered: Some(Instant::now()) });
        Ok(())
    }

    fn register(&self) -> u64 {
        self.began.elapsed().as_secs() / REGISTER_LIFE.as_secs()
    }
}
