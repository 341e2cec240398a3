//! A script that takes long. Nothing may see its work half done, so it answers the other clients itself: with BUSY,
//! unless they ask for one of the few things that touch no data, such as SCRIPT KILL.

use picket_commands::{Error, Flags, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::Scripts;
use super::run::Kind;
use crate::clients::ClientKey;
use crate::engine::Engine;
use crate::engine::call::{Call, Nesting};

impl Scripts {
    /// The BUSY error, if a script is running.
    pub fn check_not_busy(&self) -> Outcome {
        self.run.as_ref().map_or(Ok(()), |run| Err(run.kind.busy()))
    }
}

impl Engine {
    /// Says whether the running script may go on.
    pub(super) fn watch_script(&mut self) -> bool {
        let Some(caller) = self.scripts.run.as_ref().map(|run| run.caller) else { return true };
        let memory_limit = self.lua_memory_limit(self.clients[caller].origin);
        let run = self.scripts.running();
        let now = self.host.micros();
        run.watch.millis = (now - *run.watch.started.get_or_insert(now)) / 1000;
        run.watch.is_slow |= (1..=run.watch.millis).contains(&self.keyspace.settings.busy_reply_threshold_ms);
        if run.to_be_logged > memory_limit {
            run.watch.stop_reason = Some("ERR Script stopped because its writes exceed lua-memory-limit.");
        } else if run.watch.is_slow {
            self.host.clone().script_is_slow(self);
        }
        self.scripts.running().watch.stop_reason.is_none()
    }

    /// What [`execute`](Self::execute) is to a host within [`script_is_slow`](crate::Host::script_is_slow).
    pub fn answer_while_busy(&mut self, client: ClientKey, request: Args, reply: &mut Reply) {
        let busy = self.scripts.running().kind.busy();
        let scope = self.scripts.running().scope.nested(Nesting::Interruption);
        let start = reply.len();
        let verdict = self.commands.resolve_checked(request).and_then(|resolved| {
            self.authorize(client, scope.nesting, resolved, request)?;
            let flags = resolved.command.flags;
            let would_queue = self.clients[client].transaction.is_some() && !flags.contains(Flags::UNQUEUED);
            if flags.contains(Flags::WHILE_BUSY) && !would_queue { Ok(resolved) } else { Err(busy) }
        });
        match verdict {
            Ok(resolved) => self.invoke(client, scope, resolved, request, reply),
            Err(error) => self.refuse(client, request, error, reply),
        };
        self.clients[client].reply_mode.apply(reply, start);
    }
}

pub fn kill(call: &mut Call, kind: Kind) -> Outcome {
    let run = call.engine.scripts.run.as_mut().ok_or(Error::new("NOTBUSY No scripts in execution right now."))?;
    if run.has_written {
        return Err(Error::new(
            "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait the \
             script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
        ));
    }
    if run.kind != kind {
        return Err(run.kind.busy());
    }
    run.watch.stop_reason = Some("ERR Script killed by user with SCRIPT KILL...");
    call.reply.ok();
    Ok(())
}
