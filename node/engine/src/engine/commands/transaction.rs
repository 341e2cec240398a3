//! MULTI, EXEC and WATCH.

use picket_commands::{Error, Flags, Group, Keys, Outcome, Resolved};

use crate::clients::transaction::Transaction;
use crate::engine::Engine;
use crate::engine::call::{Call, Command, Ending, Family, Nesting};

const UNQUEUED: Flags = Flags::UNQUEUED.union(Flags::NOSCRIPT);
const CONTROL: Flags = UNQUEUED.union(Flags::WHILE_BUSY);
const WRITES: Flags = Flags::WRITE.union(Flags::MAY_WRITE).union(Flags::PUBLISHES);
const ROOM_FOR_AN_ERROR: usize = 128;
const NO_ROOM: Error = Error::new("EXECABORT Transaction discarded because of: OOM there is not enough memory for it");

pub(crate) const FAMILY: Family = Family {
    group: Group::Transactions,
    commands: &[
        Command::server("multi", 1, multi, "Starts a transaction.").with(CONTROL).fast(),
        Command::server("exec", 1, exec, "Runs the transaction's commands as one.").with(UNQUEUED),
        Command::server("discard", 1, discard, "Drops the transaction.").with(CONTROL).fast(),
        Command::server("watch", -2, watch, "Makes the next EXEC fail if a key changes.")
            .with(CONTROL)
            .keys(Keys::ALL)
            .fast(),
        Command::server("unwatch", 1, unwatch, "Forgets the watched keys.")
            .with(Flags::NOSCRIPT.union(Flags::WHILE_BUSY))
            .fast(),
    ],
};

fn multi(call: &mut Call) -> Outcome {
    if call.client().transaction.is_some() {
        return Err(Error::new("ERR MULTI calls can not be nested"));
    }
    call.client().transaction = Some(Transaction::default());
    call.reply.ok();
    Ok(())
}

fn exec(call: &mut Call) -> Outcome {
    let transaction = call.client().transaction.take().ok_or(Error::new("ERR EXEC without MULTI"))?;
    let is_watching = call.client().is_watching();
    let watched = &mut call.engine.clients[call.caller].watched;
    watched.check(&mut call.engine.keyspace, call.scope.expiry, None);
    let has_changed = watched.has_changed;
    forget_watches(call);
    if transaction.is_doomed {
        return Err(Error::new("EXECABORT Transaction discarded because of previous errors."));
    }
    call.engine.touched_data |= is_watching;
    if has_changed {
        call.reply.null_array();
        return Ok(());
    }
    let is_known_claim = is_watching || transaction.reads_or_claims();
    if is_known_claim {
        call.db().claim();
    }
    let outcome = run_queue(call, &transaction);
    call.reply.hold_back(0);
    outcome?;
    let keyspace = &mut call.engine.keyspace;
    if !is_known_claim && keyspace.changes.claims.is_claiming() {
        // An option such as NX made it a claim, perhaps after some of its writes had been taken for plain.
        transaction.keys().for_each(|key| keyspace.mark_claimed(key));
    }
    Ok(())
}

/// Gives up if a command finds no memory before anything is written. Or `LRANGE` and then `DEL` would delete what
/// nobody got.
fn run_queue(call: &mut Call, transaction: &Transaction) -> Outcome {
    let scope = call.scope.nested(Nesting::Transaction);
    let mut may_abort = transaction.flags.intersects(WRITES) && !call.db().is_replaying();
    let Call { engine, caller, reply, .. } = call;
    let database = engine.clients[*caller].db;
    let spare_at_start = engine.spare_memory_for(engine.clients[*caller].origin);
    // Each command keeps room for an error. If the whole reply overflowed, what had been popped would be lost with it.
    let mut held_back = if may_abort { transaction.queue.len() * ROOM_FOR_AN_ERROR } else { 0 };
    reply.array(transaction.queue.len());
    if may_abort && !reply.hold_back(held_back) {
        return Err(NO_ROOM);
    }
    for (resolved, request) in &transaction.queue {
        held_back = held_back.saturating_sub(ROOM_FOR_AN_ERROR);
        reply.hold_back(held_back);
        let flags = resolved.command.flags;
        let mut verdict = engine.authorize_in_exec(*caller, *resolved, request.args());
        if verdict.is_ok() && engine.would_outgrow_cgroup(spare_at_start, flags, request.args()) {
            if may_abort {
                engine.clients[*caller].db = database;
                return Err(NO_ROOM);
            }
            verdict = Err(Error::WORK_TOO_LARGE);
        }
        if let Err(error) = verdict {
            engine.stats.reply_error(reply, &error.text(""));
            continue;
        }
        let changes_before = engine.commanded_changes();
        let ending = engine.invoke(*caller, scope, *resolved, request.args(), reply);
        may_abort &= engine.commanded_changes() == changes_before && !acts_beyond_keys(*resolved);
        if let Ending::Failed(error) = ending
            && may_abort
            && (reply.has_overflowed() || matches!(error.cause(), Error::NoMemory(_)))
        {
            engine.clients[*caller].db = database;
            return Err(NO_ROOM);
        }
    }
    Ok(())
}

fn discard(call: &mut Call) -> Outcome {
    call.client().transaction.as_ref().ok_or(Error::new("ERR DISCARD without MULTI"))?;
    forget_watches(call);
    call.reply.ok();
    Ok(())
}

fn watch(call: &mut Call) -> Outcome {
    if call.client().transaction.is_some() {
        return Err(Error::new("ERR WATCH inside MULTI is not allowed"));
    }
    for key in call.args {
        // If the key has expired, it goes now and not under the watch.
        let existed = call.db().existing(key).is_some();
        call.engine.deliver_notices(None);
        call.engine.watches.add(&mut call.engine.clients, call.caller, key, existed);
    }
    call.reply.ok();
    Ok(())
}

pub(super) fn unwatch(call: &mut Call) -> Outcome {
    forget_watches(call);
    call.reply.ok();
    Ok(())
}

/// And the transaction, if there is one.
fn forget_watches(call: &mut Call) {
    call.engine.watches.discard(&mut call.engine.clients, call.caller);
}

/// Whether the command can change the node, or tell others, in a way that the count of changes does not show.
fn acts_beyond_keys(resolved: Resolved) -> bool {
    let command = resolved.command;
    let is_keyless_write = command.flags.contains(Flags::WRITE) && matches!(command.keys, Keys::None);
    is_keyless_write || command.flags.intersects(Flags::ADMIN | Flags::PUBSUB | Flags::MAY_WRITE)
}

impl Engine {
    /// The count of changes, but for keys that have expired.
    fn commanded_changes(&self) -> u64 {
        self.change_count().wrapping_sub(self.keyspace.stats.expired_keys)
    }
}
