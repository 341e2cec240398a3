//! Decides whether a command runs now, waits, or is refused.

use picket_protocol::resp::Args;

use crate::clients::{ClientKey, Origin};
use crate::command::{Error, Flags, Resolved};
use crate::engine::{Engine, Role};
use crate::keyspace::Millis;
use crate::transaction::is_exec;

/// What the node knows that keeps commands from running.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    /// Commands that touch data wait: the node has no role yet, or is handing it over.
    pub awaits_role: bool,
    /// They also wait while it shuts down.
    pub is_stopping: bool,
    /// The reply to commands that touch data, such as LOADING or MASTERDOWN.
    pub data_refusal: Option<Error>,
    /// The reply to writes, such as MISCONF or NOREPLICAS.
    pub write_refusal: Option<Error>,
    /// Whether commands that only delete keys are exempt from that.
    pub admits_deletions: bool,
    /// Writes that add data wait, since a rewrite of the log needs the disk space that they would take.
    pub awaits_rewrite: bool,
    /// Writes are refused while the host [is near that limit](crate::Host::is_near_cgroup_limit).
    pub has_cgroup_limit: bool,
}

impl Conditions {
    #[inline]
    fn holds_data(&self) -> bool {
        self.awaits_role || self.is_stopping
    }
}

/// What CLIENT PAUSE holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    Writes,
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub hold: Hold,
    pub until: Millis,
}

pub(crate) enum Refusal {
    /// Not now. The client hears nothing, and the request is tried again.
    Hold,
    /// The same, because the data is changing hands. If that takes long, the client is told.
    Unavailable,
    Error(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Engine {
    pub fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    pub fn change_conditions(&mut self, change: impl FnOnce(&mut Conditions)) {
        change(&mut self.conditions);
        self.act_for(Origin::User);
        self.wake_held();
    }

    pub(crate) fn set_pause(&mut self, pause: Option<Pause>) {
        self.pause = pause;
        self.blocking.note_change_to_all();
        self.act_for(Origin::User);
        self.wake_held();
    }

    /// Has every held client try again.
    pub fn wake_held(&mut self) {
        self.held.drain().for_each(|client| self.clients[client].wake());
    }

    /// Whether the engine may expire and evict.
    #[inline]
    pub(crate) fn may_write_unasked(&self) -> bool {
        self.role == Role::Primary
            && self.db.replayed_version().is_none()
            && self.pause.is_none()
            && !self.lease_has_lapsed
            && !self.conditions.holds_data()
            && self.conditions.data_refusal.is_none()
    }

    #[inline(always)]
    pub(crate) fn admit(&mut self, key: ClientKey, resolved: Resolved, request: Args) -> Result<(), Refusal> {
        let (client, flags) = (&self.clients[key], resolved.command.flags);
        if client.origin == Origin::Upstream {
            return Ok(());
        }
        if flags.contains(Flags::INTERNAL) {
            return Err(self.commands.unknown(request).into());
        }
        self.authorize(key, resolved, request)?;
        let client = &self.clients[key];
        if client.only_listens() && !flags.contains(Flags::WHILE_SUBSCRIBED) {
            return Err(self.refuse_subscriber(resolved).into());
        }
        if client.transaction.is_some() {
            return self.admit_in_transaction(key, resolved, request);
        }
        self.admit_work(key, flags, || resolved.command.keys.of(request))
    }

    fn admit_in_transaction(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> Result<(), Refusal> {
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
    ) -> Result<(), Refusal> {
        let may_write = flags.intersects(Flags::WRITE | Flags::MAY_WRITE);
        if self.pause.is_some_and(|pause| may_write || flags.contains(Flags::PUBLISHES) || pause.hold == Hold::All) {
            return Err(Refusal::Hold);
        }
        if self.routes.is_some() {
            self.route(client, flags, keys())?;
            if flags.contains(Flags::RUNS_COMMANDS) {
                self.wait_for_held_slots(client)?;
            }
        }
        if flags.intersects(Flags::TOUCHES_DATA) {
            if let Some(refusal) = &self.conditions.data_refusal {
                return Err(refusal.clone().into());
            }
            if self.conditions.holds_data() || self.lease_has_lapsed && self.role == Role::Primary {
                return Err(Refusal::Unavailable);
            }
        }
        if flags.contains(Flags::WRITE)
            && let Err(refusal) = self.check_writable()
            && !(flags.contains(Flags::DELETES) && self.conditions.admits_deletions && self.role == Role::Primary)
        {
            return Err(refusal.into());
        }
        self.db.changes.db = self.clients[client].db;
        if may_write && self.db.is_snapshot_running() && self.db.snapshot_holds(keys()) {
            return Err(Refusal::Hold);
        }
        self.is_full = (may_write || flags.contains(Flags::DENYOOM)) && !self.make_room();
        if self.is_full && flags.intersects(Flags::DENYOOM | Flags::MAY_WRITE) && self.wants_cgroup_room_from_snapshot()
        {
            return Err(Refusal::Hold);
        }
        if self.is_full && flags.contains(Flags::DENYOOM) {
            return Err(Error::OUT_OF_MEMORY.into());
        }
        if may_write
            && flags.intersects(Flags::DENYOOM | Flags::MAY_WRITE)
            && (self.conditions.awaits_rewrite || self.must_wait_for_memory(client))
        {
            return Err(Refusal::Hold);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check_writable(&self) -> Result<(), Error> {
        match &self.conditions.write_refusal {
            _ if self.role == Role::Replica => Err(Error::READ_ONLY),
            Some(refusal) => Err(refusal.clone()),
            None => Ok(()),
        }
    }
}
