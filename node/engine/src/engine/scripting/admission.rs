//! What a script may start, and what it may call, beyond [what every command must pass](crate::engine::admission).

use picket_commands::routes::Verdict;
use picket_commands::{Error, Flags, Misroute, Outcome, Reach, Resolved};
use picket_protocol::resp::{Args, Reply};

use super::flags::ScriptFlags;
use super::run::{Program, Run};
use crate::clients::{ClientKey, Origin};
use crate::engine::Engine;
use crate::engine::call::{Ending, Headroom};

const OUTSIDE_DECLARED_SLOT: Error = Error::new(
    "ERR Script attempted to access a key outside the slot of its KEYS; give them one {hash tag}, or use a database \
     other than 0",
);

/// The flags by which a script's write is judged. No script is let through as a mere deletion.
fn as_write(script: ScriptFlags, command: Flags) -> Flags {
    if script.contains(ScriptFlags::ALLOW_OOM) { Flags::WRITE } else { Flags::WRITE | command & Flags::DENYOOM }
}

impl Engine {
    /// A script that declares its flags is refused at the start, and not halfway.
    pub(super) fn admit_script(&self, caller: ClientKey, headroom: Headroom, program: &Program, keys: Args) -> Outcome {
        if program.flags.contains(ScriptFlags::NO_CLUSTER) && self.keyspace.is_cluster() && self.clients[caller].db == 0
        {
            return Err(Error::new("ERR Can not run script on cluster, 'no-cluster' flag is set."));
        }
        if program.flags.contains(ScriptFlags::NO_WRITES) {
            return Ok(());
        }
        if let Verdict::Refuse(misroute) = self.route(caller, Flags::WRITE, keys) {
            return Err(misroute.into());
        }
        if program.is_read_only {
            self.availability.check_writable(Flags::WRITE)?;
            return Err(Error::new("ERR Can not execute a script with write flag using *_ro command."));
        }
        self.check_write(as_write(program.flags, Flags::DENYOOM), headroom)
    }

    /// Runs a command for the running script. An error comes with its text.
    #[inline]
    pub(super) fn call_from_script(&mut self, request: Args, reply: &mut Reply) -> Result<(), (Error, String)> {
        let found = self.commands.resolve_public(request);
        let verdict = found.ok_or(Error::new("ERR Unknown Redis command called from script"));
        match verdict.and_then(|resolved| self.admit_from_script(resolved, request).map(|()| resolved)) {
            Ok(resolved) => {
                let &mut Run { caller, scope, .. } = self.scripts.running();
                let Ending::Failed(error) = self.invoke(caller, scope, resolved, request, reply) else { return Ok(()) };
                let text = error.text_for(self.commands.full_name(resolved.id), request).replace(['\r', '\n'], " ");
                Err((error, text))
            }
            Err(error) => {
                if let Some(resolved) = found {
                    self.stats.commands[resolved.id.index()].rejected += 1;
                }
                let text = error.text("").into_owned();
                self.stats.reply_error(reply, &text);
                Err((error, text))
            }
        }
    }

    #[inline]
    fn admit_from_script(&mut self, resolved: Resolved, request: Args) -> Outcome {
        let command = resolved.command;
        let &mut Run { caller, scope, flags, has_written, spare_at_start, .. } = self.scripts.running();
        if !command.accepts(request.len()) {
            return Err(Error::new("ERR Wrong number of args calling Redis command from script"));
        }
        if command.flags.contains(Flags::NOSCRIPT) {
            return Err(Error::new("ERR This Redis command is not allowed from script"));
        }
        if self.clients[caller].origin == Origin::Upstream {
            return Ok(());
        }
        self.authorize_in_script(caller, resolved, request)?;
        if flags.contains(ScriptFlags::NO_WRITES) && command.flags.intersects(Flags::WRITE | Flags::PUBLISHES) {
            return Err(Error::new("ERR Write commands are not allowed from read-only scripts."));
        }
        // Once it has written it is let finish, since half a script is worse than one too many.
        if command.flags.contains(Flags::WRITE) && !has_written {
            self.check_write(as_write(flags, command.flags), scope.headroom)?;
        }
        if self.would_outgrow_cgroup(spare_at_start, command.flags, request) {
            return Err(Error::new("ERR Script writes more than there is memory for"));
        }
        if self.keyspace.is_cluster() {
            if self.clients[caller].is_link() {
                self.keep_to_one_shard(resolved, request)?;
            }
            self.route_from_script(resolved, request)?;
        }
        if command.flags.intersects(Flags::WRITE | Flags::PUBLISHES) {
            let run = self.scripts.running();
            run.has_written |= command.flags.contains(Flags::WRITE);
            run.to_be_logged += request.encoded().len();
        }
        Ok(())
    }

    /// A gateway's client knows nothing of shards. So its script must not take one of them for the whole database, nor
    /// use a key that only happens to be here until the next reshard.
    fn keep_to_one_shard(&mut self, resolved: Resolved, request: Args) -> Outcome {
        let command = resolved.command;
        let &mut Run { caller, slot: declared, .. } = self.scripts.running();
        let is_sharded = self.clients[caller].db == 0;
        let spans_shards = match command.reach {
            Reach::AllData(_) => true,
            Reach::Database(_) => is_sharded && !command.flags.contains(Flags::BLOCKING),
            _ => false,
        };
        if spans_shards {
            let name = self.commands.full_name(resolved.id);
            return Err(format!("ERR Script attempted '{name}', which would reach only one shard").into());
        }
        if is_sharded && command.keys.of(request).any(|key| Some(self.keyspace.key_hash(key).slot) != declared) {
            return Err(OUTSIDE_DECLARED_SLOT);
        }
        Ok(())
    }

    fn route_from_script(&mut self, resolved: Resolved, request: Args) -> Outcome {
        let caller = self.scripts.running().caller;
        let flags = resolved.command.flags;
        let keys = resolved.command.keys.of(request);
        let Some(first_key) = keys.clone().next() else {
            // A flush would report success and spare the slots that are held.
            if flags.contains(Flags::WRITE) && self.route(caller, Flags::WRITE, keys) == Verdict::Hold {
                return Err(Error::new("TRYAGAIN Script attempted to change all keys while a slot is changing hands"));
            }
            return Ok(());
        };
        match self.route(caller, flags, keys) {
            Verdict::Serve => {}
            Verdict::Refuse(Misroute::CrossSlot) => {
                let name = self.commands.full_name(resolved.id);
                let problem = "keys that don't hash to the same slot";
                return Err(format!("ERR Command '{name}' in script attempted to access {problem}").into());
            }
            _ => return Err(Error::new("ERR Script attempted to access a non local key in a cluster node")),
        }
        if self.clients[caller].db == 0
            && !self.scripts.running().flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS)
            && let slot = self.keyspace.key_hash(first_key).slot
            && *self.scripts.running().slot.get_or_insert(slot) != slot
        {
            return Err(Error::new("ERR Script attempted to access keys that do not hash to the same slot"));
        }
        Ok(())
    }
}
