//! Decides whether a command runs now, waits, or is refused.

use picket_commands::connection::only_listens;
use picket_commands::routes::Verdict;
use picket_commands::{Error, Flags, Resolved};
use picket_protocol::resp::Args;

use super::Engine;
use super::call::{Headroom, Nesting, SMALL_WORK, Scope};
use super::reclaimer::MemoryWait;
use crate::clients::transaction::is_exec;
use crate::clients::{Client, ClientKey, Origin};
use crate::store::keyspace::Expiry;

pub(super) enum NotAdmitted {
    /// Not now. The client hears nothing, and the request is tried again.
    Hold,
    /// The same, because the data is changing hands. If that takes long, the client is told.
    Unavailable,
    Error(Error),
}

impl From<Error> for NotAdmitted {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Engine {
    #[inline(always)]
    pub(super) fn admit(&mut self, key: ClientKey, resolved: Resolved, request: Args) -> Result<Scope, NotAdmitted> {
        let flags = resolved.command.flags;
        if self.clients[key].origin == Origin::Upstream {
            return Ok(Scope::top_level(Expiry::Ignore));
        }
        if flags.contains(Flags::INTERNAL) {
            return Err(self.commands.unknown(request).into());
        }
        self.authorize(key, Nesting::TopLevel, resolved, request)?;
        let client = &self.clients[key];
        if client.only_listens() && !flags.contains(Flags::WHILE_SUBSCRIBED) {
            return Err(only_listens(self.commands.full_name(resolved.id)).into());
        }
        let headroom = if client.transaction.is_some() {
            self.admit_in_transaction(key, resolved, request)?
        } else {
            self.admit_work(key, flags, || resolved.command.keys.of(request))?
        };
        // A message that a deposed primary took would never reach the gateway's subscribers.
        if flags.contains(Flags::PUBLISHES) && self.clients[key].is_link() && self.availability.holds_data() {
            return Err(NotAdmitted::Unavailable);
        }
        if flags.contains(Flags::RUNS_COMMANDS) && self.needs_script_from_gateway(key, resolved, request) {
            return Err(Error::NO_SCRIPT.into());
        }
        Ok(Scope { headroom, ..Scope::top_level(self.expiry_for(Origin::User)) })
    }

    /// How expired keys look to a command that starts now.
    #[inline]
    pub(super) fn expiry_for(&self, origin: Origin) -> Expiry {
        match origin {
            Origin::Upstream => Expiry::Ignore,
            Origin::User if self.may_write_unasked() => Expiry::Delete,
            Origin::User => Expiry::Hide,
        }
    }

    #[inline(always)]
    pub(super) fn route<'k>(&self, client: ClientKey, flags: Flags, keys: impl Iterator<Item = &'k [u8]>) -> Verdict {
        let Some(routes) = &self.availability.routes else { return Verdict::Serve };
        let Client { db, read_from, .. } = self.clients[client];
        if db != 0 {
            return routes.verdict_in_whole_database(db, flags, keys, read_from);
        }
        routes.verdict(flags, keys.map(|key| self.keyspace.known_hash(key).slot), read_from)
    }

    /// The last checks of a write, which a script's own writes must pass too.
    #[inline]
    pub(super) fn check_write(&self, flags: Flags, headroom: Headroom) -> Result<(), Error> {
        if flags.contains(Flags::WRITE) {
            self.availability.check_writable(flags)?;
        }
        if headroom == Headroom::None && flags.contains(Flags::DENYOOM) { Err(Error::OUT_OF_MEMORY) } else { Ok(()) }
    }

    /// The host's spare memory, if a cgroup's limit binds the commands of such a client.
    #[inline]
    pub(super) fn spare_memory_for(&self, origin: Origin) -> Option<isize> {
        (self.conditions().has_cgroup_limit && origin == Origin::User).then(|| self.host.spare_memory())
    }

    /// Whether one more command of a script or a transaction that has taken much memory could get the process killed.
    /// Those are admitted only once, so many small steps would otherwise go unchecked.
    #[inline]
    pub(super) fn would_outgrow_cgroup(&self, spare_at_start: Option<isize>, flags: Flags, request: Args) -> bool {
        let Some(spare_at_start) = spare_at_start.filter(|_| flags.intersects(Flags::DENYOOM | Flags::GROWS)) else {
            return false;
        };
        // The request becomes a value and joins the journal, which is in memory twice while it moves.
        let growth = 2 * request.encoded().len();
        let needed = growth + self.keyspace.changes.journal.next_move(request.encoded().len());
        let spare = self.host.spare_memory();
        let is_large = spare_at_start - spare + growth.cast_signed() > SMALL_WORK.cast_signed();
        is_large && spare < needed.cast_signed() && !self.can_afford(needed + SMALL_WORK)
    }

    pub(super) fn can_afford(&self, bytes: usize) -> bool {
        self.keyspace.budget.as_ref().is_none_or(|budget| budget.can_afford(bytes))
    }

    fn admit_in_transaction(
        &mut self,
        client: ClientKey,
        resolved: Resolved,
        request: Args,
    ) -> Result<Headroom, NotAdmitted> {
        let flags = resolved.command.flags;
        if flags.contains(Flags::NO_MULTI) {
            return Err(Error::new("ERR Command not allowed inside a transaction").into());
        }
        if !is_exec(resolved) {
            // Whatever is queued takes memory.
            let queued = if flags.contains(Flags::UNQUEUED) { Flags::empty() } else { Flags::DENYOOM };
            return self.admit_work(client, flags | queued, || resolved.command.keys.of(request));
        }
        let transaction = self.clients[client].transaction.take().expect("the client is in a transaction");
        let mut flags = transaction.flags - Flags::DELETES;
        if flags.contains(Flags::RUNS_COMMANDS | Flags::MAY_WRITE) && transaction.queue.len() > 1 {
            // Or a script could be refused memory after another command has written.
            flags |= Flags::DENYOOM;
        }
        let verdict = self.admit_work(client, flags, || transaction.keys());
        self.clients[client].transaction = Some(transaction);
        verdict
    }

    /// The checks that depend on what the work touches, and not on who asks.
    #[inline(always)]
    fn admit_work<'k, K: Iterator<Item = &'k [u8]>>(
        &mut self,
        client: ClientKey,
        flags: Flags,
        keys: impl Fn() -> K,
    ) -> Result<Headroom, NotAdmitted> {
        if self.availability.is_paused_for(flags) {
            return Err(NotAdmitted::Hold);
        }
        if self.availability.routes.is_some() {
            match self.route(client, flags, keys()) {
                Verdict::Serve => {}
                Verdict::Hold => return Err(NotAdmitted::Unavailable),
                Verdict::Refuse(misroute) => return Err(NotAdmitted::Error(misroute.into())),
            }
            if flags.contains(Flags::RUNS_COMMANDS) {
                self.wait_for_held_slots()?;
            }
        }
        if flags.intersects(Flags::TOUCHES_DATA) {
            if let Some(refusal) = &self.conditions().data_refusal {
                return Err(refusal.clone().into());
            }
            if self.availability.holds_data() {
                return Err(NotAdmitted::Unavailable);
            }
        }
        let may_write = flags.intersects(Flags::WRITE | Flags::MAY_WRITE);
        if !may_write && !flags.contains(Flags::DENYOOM) {
            return Ok(Headroom::Some);
        }
        // A write that is refused anyway must not evict.
        self.check_write(flags, Headroom::Some)?;
        if may_write
            && self.keyspace.is_snapshot_running()
            && self.keyspace.snapshot_holds(self.clients[client].db, keys())
        {
            return Err(NotAdmitted::Hold);
        }
        self.admit_to_memory(client, flags)
    }

    /// Makes room for a command that may take memory.
    #[inline(always)]
    fn admit_to_memory(&mut self, client: ClientKey, flags: Flags) -> Result<Headroom, NotAdmitted> {
        let may_grow = flags.intersects(Flags::DENYOOM | Flags::MAY_WRITE);
        let headroom = if self.reclaimer().make_room() { Headroom::Some } else { Headroom::None };
        // A watched key may have been evicted, and the command in waiting may be EXEC.
        self.deliver_notices(None);
        if headroom == Headroom::None {
            if may_grow && self.reclaimer().expects_cgroup_room() {
                return Err(NotAdmitted::Hold);
            }
            self.check_write(flags, headroom)?;
            if flags.contains(Flags::GROWS) && self.host.spare_memory() < 0 && !self.can_afford(SMALL_WORK) {
                return Err(Error::WORK_TOO_LARGE.into());
            }
        }
        if !may_grow || !flags.intersects(Flags::WRITE | Flags::MAY_WRITE) {
            return Ok(headroom);
        }
        if self.conditions().awaits_rewrite {
            return Err(NotAdmitted::Hold);
        }
        match self.reclaimer().reason_to_wait() {
            None => return Ok(headroom),
            // Each try evicts some more, and other clients get their turns in between.
            Some(MemoryWait::Eviction) => self.clients[client].wake(),
            Some(MemoryWait::Snapshot) => {}
        }
        Err(NotAdmitted::Hold)
    }

    fn wait_for_held_slots(&mut self) -> Result<(), NotAdmitted> {
        let is_held = self.availability.routes.as_ref().is_some_and(|routes| routes.holds_keyless(Flags::WRITE));
        if !is_held {
            self.script_hold.end();
        } else if self.script_hold.meet(self.keyspace.now()) {
            return Err(NotAdmitted::Unavailable);
        }
        Ok(())
    }
}
