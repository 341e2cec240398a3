//! One run of a script or a function: whether it may start, what it may call, and what its client is told.

use picket_protocol::resp::{Args, Protocol, Reply};
use picket_protocol::slot::Slot;

use super::busy::Watch;
use super::convert::Raised;
use super::flags::ScriptFlags;
use super::{SMALL_SCRIPT, Sandbox, convert};
use crate::admission::Refusal;
use crate::clients::{ClientKey, Origin};
use crate::command::{Call, Error, Flags, Outcome, Resolved};
use crate::engine::Engine;
use crate::lua::{Failure, Fault, Kept, Place, Stack};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Script,
    Function,
}

pub struct Program<'a> {
    pub kind: Kind,
    pub name: &'a [u8],
    pub code: Kept,
    pub flags: ScriptFlags,
    /// It was called by a `_RO` command.
    pub is_read_only: bool,
    pub key_count: usize,
}

pub struct Run {
    pub kind: Kind,
    pub caller: ClientKey,
    flags: ScriptFlags,
    /// That of the replies to its commands.
    pub protocol: Protocol,
    pub has_written: bool,
    /// The size of its writes and messages, which wait in memory to be logged as one record.
    pub to_be_logged: usize,
    /// The host's spare memory, if a cgroup's limit binds the script.
    pub spare_at_start: Option<isize>,
    /// The one slot that it has touched, if it is to keep to one.
    slot: Option<Slot>,
    /// What the last of its commands to fail replied.
    pub last_error: Option<String>,
    pub watch: Watch,
}

/// `args` are a name, the count, the keys and the other arguments.
pub fn key_count(count: i64, args: Args) -> Outcome<usize> {
    match usize::try_from(count) {
        Ok(count) if count <= args.len() - 2 => Ok(count),
        Ok(_) => Err(Error::new("ERR Number of keys can't be greater than number of args")),
        Err(_) => Err(Error::new("ERR Number of keys can't be negative")),
    }
}

#[inline]
pub fn run(Call { engine, caller, args, reply }: &mut Call, program: Program) -> Outcome {
    let (keys, values) = (args.slice(2..2 + program.key_count), args.from(2 + program.key_count));
    let mut flags = program.flags;
    if !flags.contains(ScriptFlags::UNDECLARED) && engine.clients[*caller].origin == Origin::User {
        engine.admit_script(*caller, &program, keys)?;
    }
    flags.set(ScriptFlags::NO_WRITES, program.is_read_only || flags.contains(ScriptFlags::NO_WRITES));
    let slot = keys.get(0).filter(|_| engine.db.is_cluster()).map(|key| engine.db.known_place(key).slot);
    let is_bound = engine.conditions.has_cgroup_limit && !engine.db.is_replaying();
    engine.scripts.run = Some(Run {
        kind: program.kind,
        caller: *caller,
        flags,
        protocol: Protocol::Resp2,
        has_written: false,
        to_be_logged: 0,
        spare_at_start: is_bound.then(|| engine.host.spare_memory()),
        slot,
        last_error: None,
        watch: Watch::default(),
    });
    if program.kind == Kind::Function {
        engine.scripts.libraries.note_call(*args);
    }
    engine.db.claim();

    let db = engine.clients[*caller].db;
    let outcome = engine.with_sandbox(|sandbox, engine| execute(sandbox, engine, &program, [keys, values], reply));
    engine.clients[*caller].db = db;

    let run = engine.scripts.run.take().expect("the run is still there");
    if run.watch.is_slow {
        engine.host.slow_script_has_ended();
    }
    if let (Err(Error::Text(text)), Some(counted)) = (&outcome, run.last_error)
        && text.starts_with(&counted)
    {
        // The client is only passed an error that has been counted.
        engine.stats.forget_error(&counted);
    }
    outcome
}

#[inline]
fn execute(
    sandbox: &mut Sandbox,
    engine: &mut Engine,
    program: &Program,
    lists: [Args; 2],
    reply: &mut Reply,
) -> Outcome {
    let stack = sandbox.lua.stack();
    let function = stack.push_kept(program.code);
    pass_arguments(stack, sandbox.globals, program.kind, lists)?;
    match sandbox.lua.call(function, engine) {
        Ok(()) => convert::write_result(sandbox.lua.stack(), function, engine.running().protocol, reply),
        Err(failure) => Err(describe_failure(sandbox.lua.stack(), engine.running(), program, failure)),
    }
}

#[cold]
fn describe_failure(stack: &mut Stack, run: &Run, program: &Program, failure: Failure) -> Error {
    let somewhere = if program.kind == Kind::Script { "@user_script:?" } else { "@user_function:?" }.to_owned();
    let (text, place) = match failure {
        Failure::Raised => match convert::read_raised(stack) {
            Raised { text, place: Some(place) } => (text, place),
            Raised { text, place: None } => return text.into(),
        },
        Failure::OutOfMemory => (Error::from(Fault::OUT_OF_MEMORY).text("").into_owned(), somewhere),
        Failure::Stopped(place) => {
            let place = place.map_or(somewhere, |Place { chunk, line }| format!("{chunk}:{line}"));
            (run.watch.stop_reason.unwrap_or_default().to_owned(), place)
        }
    };
    format!("{text} script: {}, on {place}.", program.name.escape_ascii()).into()
}

/// A script finds its keys and its other arguments in globals. A function is given them, and has no such globals.
#[inline]
fn pass_arguments(stack: &mut Stack, globals: Kept, kind: Kind, lists: [Args; 2]) -> Result<(), Fault> {
    let globals = stack.push_kept(globals);
    for (name, list) in ["KEYS", "ARGV"].into_iter().zip(lists) {
        match kind {
            Kind::Script => convert::push_list(stack, list)?,
            Kind::Function => stack.push_nil(),
        }
        stack.set_field(globals, name);
    }
    stack.pop();
    lists.into_iter().filter(|_| kind == Kind::Function).try_for_each(|list| convert::push_list(stack, list))
}

impl Engine {
    pub(super) fn running(&mut self) -> &mut Run {
        self.scripts.run.as_mut().expect("a script is running")
    }

    /// A script that declares its flags is refused at the start, and not halfway.
    fn admit_script(&mut self, caller: ClientKey, program: &Program, keys: Args) -> Outcome {
        if program.flags.contains(ScriptFlags::NO_CLUSTER) && self.db.is_cluster() {
            return Err(Error::new("ERR Can not run script on cluster, 'no-cluster' flag is set."));
        }
        if program.flags.contains(ScriptFlags::NO_WRITES) {
            return Ok(());
        }
        if let Err(Refusal::Error(moved)) = self.route(caller, Flags::WRITE, keys) {
            return Err(moved);
        }
        self.check_writable()?;
        if program.is_read_only {
            return Err(Error::new("ERR Can not execute a script with write flag using *_ro command."));
        }
        if self.is_full && !program.flags.contains(ScriptFlags::ALLOW_OOM) { Err(Error::OUT_OF_MEMORY) } else { Ok(()) }
    }

    /// Runs a command for the running script. Says whether it succeeded; if not, its reply is the error.
    #[inline]
    pub(super) fn call_from_script(&mut self, request: Args, reply: &mut Reply) -> bool {
        let found = self.commands.resolve(request).filter(|found| !found.command.flags.contains(Flags::INTERNAL));
        let verdict = found.ok_or(Error::new("ERR Unknown Redis command called from script"));
        match verdict.and_then(|resolved| self.admit_from_script(resolved, request).map(|()| resolved)) {
            Ok(resolved) => {
                let caller = self.running().caller;
                self.invoke(caller, resolved, request, reply)
            }
            Err(error) => {
                found.into_iter().for_each(|resolved| self.stats.commands[resolved.id.index()].rejected += 1);
                self.stats.reply_error(reply, &error.text(""));
                false
            }
        }
    }

    #[inline]
    fn admit_from_script(&mut self, resolved: Resolved, request: Args) -> Outcome {
        let (command, &mut Run { caller, flags, has_written, .. }) = (resolved.command, self.running());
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
            self.check_writable()?;
            if self.is_full && command.flags.contains(Flags::DENYOOM) && !flags.contains(ScriptFlags::ALLOW_OOM) {
                return Err(Error::OUT_OF_MEMORY);
            }
        }
        if command.flags.contains(Flags::DENYOOM) && self.would_outgrow_cgroup(request) {
            return Err(Error::new("ERR Script writes more than there is memory for"));
        }
        if self.routes.is_some() {
            self.route_from_script(resolved, request)?;
        }
        if command.flags.intersects(Flags::WRITE | Flags::PUBLISHES) {
            let run = self.running();
            run.has_written |= command.flags.contains(Flags::WRITE);
            run.to_be_logged += request.encoded().len();
        }
        Ok(())
    }

    /// Whether the running script, which has taken much memory, could get the process killed by one more write.
    #[inline]
    fn would_outgrow_cgroup(&mut self, request: Args) -> bool {
        let Some(spare_at_start) = self.running().spare_at_start else { return false };
        // The request becomes a value and joins the journal, which is in memory twice while it moves.
        let (growth, spare) = (2 * request.encoded().len(), self.host.spare_memory());
        let needed = growth + self.db.changes.journal.next_move(request.encoded().len());
        let is_large = spare_at_start - spare + growth.cast_signed() > SMALL_SCRIPT.cast_signed();
        is_large && spare < needed.cast_signed() && self.db.check_room(needed + SMALL_SCRIPT).is_err()
    }

    fn route_from_script(&mut self, resolved: Resolved, request: Args) -> Outcome {
        let (caller, keys) = (self.running().caller, resolved.command.keys.of(request));
        let Some(first_key) = keys.clone().next() else { return self.route_keyless_from_script(caller, resolved) };
        match self.route(caller, resolved.command.flags, keys) {
            Ok(()) => {}
            Err(Refusal::Error(error)) if error.text("").starts_with("CROSSSLOT") => {
                let (name, problem) = (self.commands.full_name(resolved.id), "keys that don't hash to the same slot");
                return Err(format!("ERR Command '{name}' in script attempted to access {problem}").into());
            }
            Err(_) => return Err(Error::new("ERR Script attempted to access a non local key in a cluster node")),
        }
        if !self.running().flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS)
            && let slot = self.db.key_hash(first_key).slot
            && *self.running().slot.get_or_insert(slot) != slot
        {
            return Err(Error::new("ERR Script attempted to access keys that do not hash to the same slot"));
        }
        Ok(())
    }
}
