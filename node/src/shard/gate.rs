//! The reply gate: commands run at once, but nobody hears of the outcome until it is safe to.
//!
//! A reply is released when
//! 1. the log up to it is in the local file, and in the kernel's hands for every counted replica;
//! 2. the lease holds, so no successor can have started;
//! 3. the claims that it made or may have seen are confirmed by every counted replica.
//!
//! It is withheld for good, and its connection closed, if the role ends first, or the disk breaks, or the lease or the
//! disk stays away for so long that the client had better look elsewhere.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use picket_rules::lease::Lease;

use crate::config::{AppendFsync, ConfirmWrites};
use crate::log::{Locked, Log};
use crate::system::atomic::{AtomicEnum, Variants};
use crate::system::sync::Mutex;
use crate::system::{clock, task};

const UNLIMITED: u64 = u64::MAX;
/// How long a primary may lack its lease before it sends its clients to look for another.
const CUT_OFF_AFTER: Duration = Duration::from_secs(2);
/// How long replies may wait for one write or fsync before the disk counts as hung.
const HUNG_AFTER: Duration = Duration::from_secs(5);

/// What must hold before the replies of a batch are sent. The default asks for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    /// The log must be handed over up to here.
    pub written: u64,
    /// The log must be confirmed up to here.
    pub confirmed: u64,
    /// Its place among all tickets, from 1. It tells which role the node had, since offsets can repeat.
    serial: u64,
    /// Whether its replies vouch for a write, which a broken log has not stored.
    trusts_disk: bool,
}

impl Ticket {
    /// A ticket for the replies of this batch and of a `later` one.
    pub fn merge(self, later: Self) -> Self {
        Self {
            written: self.written.max(later.written),
            confirmed: self.confirmed.max(later.confirmed),
            serial: if self.serial == 0 { later.serial } else { self.serial },
            trusts_disk: self.trusts_disk || later.trusts_disk,
        }
    }
}

/// The replies must never be sent, because what they tell may not last. Close the connection.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the node lost its role or its disk before the reply was safe to send")]
pub struct Withheld;

impl Variants for ConfirmWrites {
    const ALL: &[Self] = &[Self::None, Self::Claims, Self::All];
}

impl Variants for AppendFsync {
    const ALL: &[Self] = &[Self::No, Self::EverySecond, Self::Always];
}

pub struct Gate {
    log: Arc<Log>,
    lease_ends_micros: AtomicU64,
    /// When a lease that still held was last replaced, since one that is withdrawn leaves no time behind.
    lease_held_micros: AtomicU64,
    /// Whether it was cut off or its disk hung when last looked at. It spares every other verdict the clock.
    may_be_stuck: AtomicBool,
    confirm_writes: AtomicEnum<ConfirmWrites>,
    append_fsync: AtomicEnum<AppendFsync>,
    /// Whether the local disk stands in for replicas when claims are confirmed.
    syncs_claims: AtomicBool,
    /// That of the newest ticket. The engine lock guards this field and the next two.
    last_serial: AtomicU64,
    /// Where the log ended when the batch began.
    batch_start: AtomicU64,
    /// The log's breakage then.
    batch_breakage: AtomicU64,
    /// Tickets up to this serial belong to a role that has ended.
    invalid_through: AtomicU64,
    /// Those among them that were safe before it ended.
    released: Mutex<Option<RangeInclusive<u64>>>,
    /// Up to where this role's log was found to be safe.
    drained: AtomicU64,
}

impl Gate {
    pub fn new(log: Arc<Log>) -> Self {
        Self {
            log,
            lease_ends_micros: AtomicU64::new(UNLIMITED),
            lease_held_micros: AtomicU64::new(0),
            may_be_stuck: AtomicBool::new(false),
            confirm_writes: AtomicEnum::new(ConfirmWrites::Claims),
            append_fsync: AtomicEnum::new(AppendFsync::EverySecond),
            syncs_claims: AtomicBool::new(false),
            last_serial: AtomicU64::new(0),
            batch_start: AtomicU64::new(0),
            batch_breakage: AtomicU64::new(0),
            invalid_through: AtomicU64::new(0),
            released: Mutex::default(),
            drained: AtomicU64::new(0),
        }
    }

    pub fn set_policy(&self, confirm_writes: ConfirmWrites, append_fsync: AppendFsync) {
        self.confirm_writes.set(confirm_writes);
        self.append_fsync.set(append_fsync);
        self.log.marks.notify();
    }

    pub fn set_syncs_claims(&self, syncs_claims: bool) {
        self.syncs_claims.store(syncs_claims, SeqCst);
        self.log.marks.notify();
    }

    pub fn set_lease(&self, lease: Lease) {
        let ends = match lease {
            Lease::Until(end) => end.as_micros() as u64,
            Lease::Unlimited => UNLIMITED,
        };
        if self.has_lease() {
            self.lease_held_micros.store(clock::uptime().as_micros() as u64, SeqCst);
        }
        self.lease_ends_micros.store(ends, SeqCst);
        self.log.marks.notify();
    }

    pub fn has_lease(&self) -> bool {
        let ends = self.lease_ends_micros.load(SeqCst);
        ends == UNLIMITED || (clock::uptime().as_micros() as u64) < ends
    }

    /// For how long there has been no lease.
    pub fn lease_lapse(&self) -> Duration {
        let ended = self.lease_ends_micros.load(SeqCst).max(self.lease_held_micros.load(SeqCst));
        clock::uptime().saturating_sub(Duration::from_micros(ended))
    }

    pub fn is_cut_off(&self) -> bool {
        self.lease_lapse() >= CUT_OFF_AFTER
    }

    pub fn is_disk_hung(&self) -> bool {
        self.log.disk_stall() >= HUNG_AFTER
    }

    /// Withholds the replies that wait for a lease or a disk that has been away too long. Call it now and then.
    pub fn end_hopeless_waits(&self) {
        self.log.writer.end_long_waits();
        let is_stuck = self.is_stuck();
        self.may_be_stuck.store(is_stuck, SeqCst);
        if is_stuck {
            self.log.marks.notify();
        }
    }

    /// The offset up to which claims are confirmed.
    pub fn confirmed(&self) -> u64 {
        let marks = &self.log.marks;
        let local = if self.confirms_on_disk() { &marks.synced } else { &marks.flushed };
        local.get().min(marks.acked.get())
    }

    /// What was logged until now, as by a start or a change of role, is no write of this batch's. Call it before the
    /// batch learns whether writes are refused.
    #[inline]
    pub fn begin_batch(&self, _: Locked) {
        self.batch_start.store(self.log.end(), Relaxed);
        self.batch_breakage.store(self.log.writer.breakage(), Relaxed);
    }

    /// Issues the ticket of a batch that has just been logged, and that made or saw claims up to the offset `claimed`.
    pub fn ticket(&self, _: Locked, claimed: u64) -> Ticket {
        let serial = self.last_serial.load(Relaxed) + 1;
        self.last_serial.store(serial, Relaxed);
        let start = self.batch_start.load(Relaxed);
        let written = self.log.end();
        let breakage = self.batch_breakage.load(Relaxed);
        // If the log was broken all through the batch, a read may still have expired keys, and only a client's deletion
        // has made a claim. One that was mended meanwhile has let any write in.
        let trusts_disk =
            if breakage != 0 && breakage == self.log.writer.breakage() { claimed > start } else { written != start };
        let confirmed = match self.confirm_writes.get() {
            ConfirmWrites::All => written,
            ConfirmWrites::Claims => claimed.min(written),
            ConfirmWrites::None => 0,
        };
        Ticket { written, confirmed, serial, trusts_disk }
    }

    /// Waits until the ticket's replies may be sent.
    pub async fn pass(&self, ticket: Ticket) -> Result<(), Withheld> {
        if let Some(verdict) = self.verdict(ticket) {
            return verdict;
        }
        let marks = &self.log.marks;
        if marks.flushed.get() < ticket.written {
            // Every other connection that is ready runs its batch first, and one write serves them all.
            task::yield_now().await;
        }
        let attempt = || {
            if marks.flushed.get() < ticket.written.min(marks.end.get()) {
                self.log.try_flush();
            }
            let verdict = self.verdict(ticket);
            if verdict.is_none() && self.sync_needed(ticket) > marks.synced.get() {
                self.log.writer.need_sync(self.sync_needed(ticket).min(marks.end.get()));
            }
            verdict
        };
        marks.wait_as_client(attempt).await
    }

    /// Waits until `ticket` and all before it are confirmed. They then pass even if the role ends before they are shown.
    pub async fn drain(&self, ticket: Ticket) -> Result<(), Withheld> {
        let first = self.invalid_through.load(SeqCst) + 1;
        self.pass(Ticket { confirmed: ticket.written, ..ticket }).await?;
        *self.released.lock() = Some(first..=ticket.serial);
        self.drained.store(ticket.written, SeqCst);
        Ok(())
    }

    /// Whether nothing has been logged since [`drain`](Self::drain).
    pub fn is_drained(&self) -> bool {
        self.drained.load(SeqCst) == self.log.end()
    }

    /// Withholds every ticket issued so far. Call it before loosening anything for a new role.
    pub fn invalidate_tickets(&self, _: Locked) {
        self.drained.store(0, SeqCst);
        self.invalid_through.store(self.last_serial.load(Relaxed), SeqCst);
        self.log.marks.notify();
    }

    /// Lets every ticket issued so far pass, before offsets start afresh.
    pub fn release_tickets(&self, locked: Locked) {
        *self.released.lock() = Some(self.invalid_through.load(SeqCst) + 1..=self.last_serial.load(Relaxed));
        self.invalidate_tickets(locked);
    }

    fn is_stuck(&self) -> bool {
        self.is_cut_off() || self.is_disk_hung()
    }

    fn confirms_on_disk(&self) -> bool {
        self.syncs_claims.load(SeqCst) && self.log.writer.is_persistent()
    }

    /// The offset up to which the ticket needs the log on the local disk.
    fn sync_needed(&self, ticket: Ticket) -> u64 {
        if self.append_fsync.get() == AppendFsync::Always && self.log.writer.is_persistent() {
            ticket.written
        } else if self.confirms_on_disk() {
            ticket.confirmed
        } else {
            0
        }
    }

    /// `None` while the ticket has to wait.
    ///
    /// It takes no lock, so a change of role can come between any two of its reads. Such a change loosens the marks and
    /// the lease, and may start offsets afresh, which can make an old ticket look safe. But it invalidates the tickets
    /// *before* it loosens anything, and this reads them in the opposite order: if the marks that it saw were already
    /// the new role's, it is certain to see the ticket invalidated. A log that breaks is caught in the same way.
    fn verdict(&self, ticket: Ticket) -> Option<Result<(), Withheld>> {
        // Its batch touched no data.
        if ticket.serial == 0 {
            return Some(Ok(()));
        }
        let marks = &self.log.marks;
        // In the file and on its way to the replicas, so that no kill loses it.
        let is_safe = ticket.written <= marks.flushed.get().min(marks.handed.get())
            // Its claims are with every replica that could be elected, or on the disk that stands in for them.
            && ticket.confirmed <= marks.acked.get()
            && self.sync_needed(ticket) <= marks.synced.get()
            // No successor can have started, so what it read is not stale.
            && self.has_lease();
        // Its role has ended, so `is_safe` may speak of another log. Only what was found safe before the end may leave.
        if ticket.serial <= self.invalid_through.load(SeqCst) {
            let is_released = self.released.lock().as_ref().is_some_and(|serials| serials.contains(&ticket.serial));
            return Some(if is_released { Ok(()) } else { Err(Withheld) });
        }
        if ticket.trusts_disk && self.log.writer.is_broken() {
            // `flushed` moves on over a broken log, so that reads go on, and says nothing of this write. A rewrite may
            // yet store it.
            return self.log.writer.has_given_up_on(ticket.written).then_some(Err(Withheld));
        }
        // The lease or the disk may never return. Withholding is always safe, since it promises the client nothing.
        if !is_safe && self.may_be_stuck.load(Relaxed) && self.is_stuck() {
            return Some(Err(Withheld));
        }
        is_safe.then_some(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use picket_protocol::topology::{Address, Incarnation};
    use tokio::net::{TcpListener, TcpStream};

    use super::*;
    use crate::fanout::Fanout;
    use crate::fanout::feed::{Feed, Outlet, Replica};
    use crate::fanout::frame::Ack;
    use crate::log::marks::Marks;
    use crate::log::tail::Tail;

    const FEED: u64 = 1;

    fn gate() -> Gate {
        gate_with_fanout().0
    }

    fn gate_with_fanout() -> (Gate, Arc<Fanout>) {
        let marks = Arc::<Marks>::default();
        let fanout = Arc::new(Fanout::new(marks.clone()));
        let log = Log::new(marks, fanout.clone());
        log.start_recording();
        (Gate::new(log), fanout)
    }

    fn write(gate: &Gate, is_claim: bool) -> Ticket {
        gate.begin_batch(Locked::ASSUMED);
        let end = gate.log.append(Locked::ASSUMED, 1, b"change");
        gate.ticket(Locked::ASSUMED, if is_claim { end } else { 0 })
    }

    fn read(gate: &Gate) -> Ticket {
        gate.begin_batch(Locked::ASSUMED);
        gate.ticket(Locked::ASSUMED, 0)
    }

    /// The verdict after a flush, or `None` if the reply is held.
    fn verdict(gate: &Gate, ticket: Ticket) -> Option<Result<(), Withheld>> {
        gate.log.flush();
        gate.pass(ticket).now_or_never()
    }

    fn acknowledge(fanout: &Fanout, received: u64) {
        fanout.acknowledge(FEED, Ack { received, is_live: true, ..Ack::default() }).unwrap();
    }

    /// Counts a replica that never reads, and returns its end of the link.
    async fn count_replica(fanout: &Fanout) -> TcpStream {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        socket.writable().await.unwrap();
        let member = Incarnation { node: Default::default(), run: Default::default() };
        let replica = Replica::new(Some(member), Address::default());
        assert!(fanout.attach(Feed::new(FEED, replica, Outlet::new(picket_runtime::net::Stream::plain(socket)), 0)));
        fanout.count(&[member]);
        acknowledge(fanout, 0);
        listener.accept().await.unwrap().0
    }

    #[tokio::test]
    async fn the_first_to_pass_flushes_for_all() {
        let gate = gate();
        let (first, second) = (write(&gate, false), write(&gate, true));
        assert_eq!(gate.verdict(first), None);
        assert_eq!(gate.pass(first).await, Ok(()));
        assert_eq!(gate.verdict(second), Some(Ok(())));
    }

    #[tokio::test]
    async fn even_a_read_waits_for_the_lease() {
        let gate = gate();
        gate.set_lease(Lease::Until(clock::uptime()));
        let mut passing = pin!(gate.pass(read(&gate)));
        assert_eq!(passing.as_mut().now_or_never(), None);
        assert_eq!(verdict(&gate, Ticket::default()), Some(Ok(())));
        gate.set_lease(Lease::Until(clock::uptime() + Duration::from_secs(600)));
        assert_eq!(passing.await, Ok(()));
    }

    #[tokio::test]
    async fn a_reply_does_not_wait_for_ever_for_the_lease() {
        let gate = gate();
        gate.set_lease(Lease::NONE);
        let held = write(&gate, true);
        gate.end_hopeless_waits();
        assert_eq!(verdict(&gate, held), None);

        gate.lease_held_micros.fetch_sub(CUT_OFF_AFTER.as_micros() as u64, SeqCst);
        gate.end_hopeless_waits();
        assert_eq!(verdict(&gate, held), Some(Err(Withheld)));
        gate.set_lease(Lease::Unlimited);
        assert_eq!(verdict(&gate, write(&gate, true)), Some(Ok(())));
    }

    #[tokio::test]
    async fn a_claim_waits_for_the_acknowledgement_and_a_plain_write_only_for_the_kernel() {
        let (gate, fanout) = gate_with_fanout();
        let _link = count_replica(&fanout).await;
        let (claim, plain) = (write(&gate, true), write(&gate, false));
        assert_eq!((verdict(&gate, claim), verdict(&gate, plain)), (None, Some(Ok(()))));
        acknowledge(&fanout, claim.written);
        assert_eq!(verdict(&gate, claim), Some(Ok(())));

        let unsent = write(&gate, false);
        fanout.detach(FEED);
        assert_eq!(verdict(&gate, unsent), None);
        fanout.count(&[]);
        assert_eq!(verdict(&gate, unsent), Some(Ok(())));
    }

    #[tokio::test]
    async fn a_change_of_role_withholds_all_that_was_not_drained() {
        let gate = gate();
        let drained = write(&gate, false);
        gate.drain(read(&gate)).await.unwrap();
        let late_read = read(&gate);
        gate.invalidate_tickets(Locked::ASSUMED);
        let verdicts = [drained, late_read, read(&gate)].map(|ticket| verdict(&gate, ticket).unwrap());
        assert_eq!(verdicts, [Ok(()), Err(Withheld), Ok(())]);
    }

    #[tokio::test]
    async fn a_write_that_misses_the_file_is_withheld_and_reads_go_on() {
        let gate = gate();
        let read_only = std::fs::File::open("/dev/null").unwrap();
        gate.log.writer.attach(Tail::new(read_only, 0), false, 0).unwrap();
        let lost = write(&gate, false);
        assert_eq!(verdict(&gate, lost), Some(Err(Withheld)));
        assert!(gate.log.disk_fault().is_some());
        assert_eq!(verdict(&gate, read(&gate)), Some(Ok(())));
    }

    #[tokio::test]
    async fn the_first_read_after_the_log_broke_passes_even_if_it_expires_a_key() {
        let gate = gate();
        assert_eq!(verdict(&gate, write(&gate, false)), Some(Ok(())));
        gate.log.writer.fail(&std::io::Error::other("an fsync failed"));
        let (expiry, deletion) = (write(&gate, false), write(&gate, true));
        assert_eq!((verdict(&gate, expiry), verdict(&gate, deletion)), (Some(Ok(())), None));
    }
}
