//! MULTI, EXEC and WATCH.

use picket_protocol::resp::{Args, OwnedArgs, Reply};

use crate::clients::ClientKey;
use crate::command::{Call, Command, Error, Family, Flags, Group, Keys, Outcome, Resolved};
use crate::engine::Engine;

const UNQUEUED: Flags = Flags::UNQUEUED.union(Flags::NOSCRIPT);
const CONTROL: Flags = UNQUEUED.union(Flags::WHILE_BUSY);
const WRITES: Flags = Flags::WRITE.union(Flags::MAY_WRITE).union(Flags::PUBLISHES);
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

#[derive(Default)]
pub(crate) struct Transaction {
    pub queue: Vec<(Resolved, OwnedArgs)>,
    /// The memory that the queue takes.
    pub bytes: usize,
    /// Of all its commands together.
    pub flags: Flags,
    /// A command was refused while queueing.
    is_doomed: bool,
}

#[derive(Default)]
pub(crate) struct Watched {
    pub keys: Vec<WatchedKey>,
    /// The memory that they take, here and among the watchers.
    pub bytes: usize,
    pub has_changed: bool,
}

pub(crate) struct WatchedKey {
    db: usize,
    key: Vec<u8>,
    existed: bool,
}

impl Transaction {
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.queue.iter().flat_map(|(resolved, request)| resolved.command.keys.of(request.args()))
    }

    /// If so, whatever it writes is a claim: a read beside a write, as in GET then SET, can hand something out.
    fn reads_or_claims(&self) -> bool {
        self.flags.intersects(Flags::READONLY | Flags::RUNS_COMMANDS)
            || self.queue.iter().any(|(resolved, _)| resolved.command.is_claim())
    }
}

pub(crate) fn is_exec(resolved: Resolved) -> bool {
    resolved.command.name == "exec"
}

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
    call.engine.check_watches_of(call.caller, None);
    let has_changed = call.client().watched.has_changed;
    call.engine.discard_transaction(call.caller);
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
        call.engine.db.claim();
    }
    call.reply.array(transaction.queue.len());
    let mut may_abort = transaction.flags.intersects(WRITES) && !call.engine.db.is_replaying();
    for (resolved, request) in &transaction.queue {
        let (start, flags) = (call.reply.bytes.len(), resolved.command.flags);
        let has_failed = match call.engine.authorize_in_exec(call.caller, *resolved, request.args()) {
            Ok(()) => !call.engine.invoke(call.caller, *resolved, request.args(), call.reply),
            Err(error) => {
                call.engine.stats.reply_error(call.reply, &error.text(""));
                continue;
            }
        };
        // A script may have written before it failed, and so may a write whose error found no room.
        may_abort &= !(flags.contains(Flags::MAY_WRITE) || flags.contains(Flags::WRITE) && call.reply.has_overflowed());
        // Or `LRANGE` and then `DEL` would delete what nobody got.
        if may_abort && has_failed && lacked_memory(call.reply, start) {
            return Err(NO_ROOM);
        }
        may_abort &= !flags.intersects(WRITES);
    }
    if !is_known_claim && call.engine.db.changes.claims.is_claiming() {
        // An option such as NX made it a claim, perhaps after some of its writes had been taken for plain.
        transaction.keys().for_each(|key| call.engine.db.mark_claimed(key));
    }
    Ok(())
}

/// Whether the command that failed at `start` found no room for its work or its reply, or even for its error.
fn lacked_memory(reply: &Reply, start: usize) -> bool {
    reply.has_overflowed() || reply.bytes[start..].starts_with(b"-OOM ")
}

fn discard(call: &mut Call) -> Outcome {
    call.client().transaction.as_ref().ok_or(Error::new("ERR DISCARD without MULTI"))?;
    call.engine.discard_transaction(call.caller);
    call.reply.ok();
    Ok(())
}

fn watch(Call { engine, caller, args, reply }: &mut Call) -> Outcome {
    if engine.clients[*caller].transaction.is_some() {
        return Err(Error::new("ERR WATCH inside MULTI is not allowed"));
    }
    let db = engine.db.selected();
    for key in *args {
        // If the key has expired, it goes now and not under the watch.
        let existed = engine.db.existing(key).is_some();
        engine.notify_observers();
        if !engine.watchers.clients(db, key).any(|watcher| watcher == *caller) {
            engine.watchers.add(db, key, *caller);
            let watched = &mut engine.clients[*caller].watched;
            watched.keys.push(WatchedKey { db, key: key.to_vec(), existed });
            watched.bytes += 2 * (size_of::<WatchedKey>() + key.len());
            engine.note_observers();
        }
    }
    reply.ok();
    Ok(())
}

fn unwatch(call: &mut Call) -> Outcome {
    call.engine.discard_transaction(call.caller);
    call.reply.ok();
    Ok(())
}

impl Engine {
    pub fn watched_key_count(&self) -> usize {
        self.watchers.key_count()
    }

    /// Says whether the request was queued, and so is not to run now.
    #[inline]
    pub(crate) fn queue_in_transaction(&mut self, client: ClientKey, resolved: Resolved, request: Args) -> bool {
        match &mut self.clients[client].transaction {
            Some(transaction) if !resolved.command.flags.contains(Flags::UNQUEUED) => {
                transaction.flags |= resolved.command.flags;
                let names_no_key = resolved.command.keys.first(request).is_none();
                if names_no_key && resolved.command.flags.intersects(Flags::TOUCHES_DATA) {
                    transaction.flags |= Flags::ANY_SLOT;
                }
                let request = OwnedArgs::from(request);
                transaction.bytes += size_of::<(Resolved, OwnedArgs)>() + request.memory();
                transaction.queue.push((resolved, request));
                true
            }
            _ => false,
        }
    }

    /// Dooms or ends the client's transaction, if it has one, and returns the error as the client should get it.
    pub(crate) fn refuse_in_transaction(
        &mut self,
        client: ClientKey,
        resolved: Option<Resolved>,
        error: String,
    ) -> String {
        if !resolved.is_some_and(is_exec) {
            self.clients[client].transaction.iter_mut().for_each(|transaction| transaction.is_doomed = true);
            return error;
        }
        self.discard_transaction(client);
        if ["MOVED", "CROSSSLOT", "CLUSTERDOWN"].iter().any(|code| error.starts_with(code)) {
            return error;
        }
        format!("EXECABORT Transaction discarded because of: {}", error.strip_prefix("ERR ").unwrap_or(&error))
    }

    /// Also forgets the client's watched keys.
    pub(crate) fn discard_transaction(&mut self, client: ClientKey) {
        self.clients[client].transaction = None;
        for watched in std::mem::take(&mut self.clients[client].watched).keys {
            self.watchers.remove(watched.db, &watched.key, client);
        }
        self.note_observers();
    }

    pub(crate) fn spoil_watches(&mut self, db: usize, key: &[u8]) {
        self.watchers.clients(db, key).for_each(|client| self.clients[client].watched.has_changed = true);
    }

    /// After a change to many keys at once.
    pub(crate) fn check_watches(&mut self, swapped: Option<[usize; 2]>) {
        let watching = self.clients.iter().filter(|(_, client)| client.is_watching());
        for client in watching.map(|(key, _)| key).collect::<Vec<_>>() {
            self.check_watches_of(client, swapped);
        }
    }

    /// Finds the changes that come with no notice: keys that expired unseen, were flushed or were swapped.
    fn check_watches_of(&mut self, client: ClientKey, swapped: Option<[usize; 2]>) {
        let watched = &mut self.clients[client].watched;
        for WatchedKey { db, key, existed } in &watched.keys {
            let exists = self.db.in_database(*db, |db| db.existing(key).is_some());
            watched.has_changed |= exists != *existed || exists && swapped.is_some_and(|pair| pair.contains(db));
        }
    }
}
