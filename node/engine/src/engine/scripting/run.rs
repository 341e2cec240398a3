//! One run of a script or a function: whether it may start, what it may call, and what its client is told.

use picket_commands::{Error, Outcome};
use picket_protocol::resp::{Args, Protocol, Reply};
use picket_protocol::slot::Slot;

use super::convert::Raised;
use super::flags::ScriptFlags;
use super::{Sandbox, convert};
use crate::clients::{ClientKey, Origin};
use crate::engine::Engine;
use crate::engine::call::{Call, Nesting, Scope};
use crate::lua::{Failure, Fault, Kept, SourceLine, Stack};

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
    /// That of its commands.
    pub(super) scope: Scope,
    pub flags: ScriptFlags,
    /// That of the replies to its commands.
    pub protocol: Protocol,
    pub has_written: bool,
    /// The size of its writes and messages, which wait in memory to be logged as one record.
    pub to_be_logged: usize,
    /// The host's spare memory, if a cgroup's limit binds the script.
    pub spare_at_start: Option<isize>,
    /// The one slot that it has touched, if it is to keep to one.
    pub slot: Option<Slot>,
    /// The last of its commands' errors, with the text that the script got for it.
    pub last_error: Option<(Error, String)>,
    pub watch: Watch,
}

#[derive(Default)]
pub struct Watch {
    /// When it was first looked at. Most scripts end before that, and never read the clock.
    pub started: Option<u64>,
    pub millis: u64,
    /// It has run past `busy-reply-threshold`.
    pub is_slow: bool,
    pub stop_reason: Option<&'static str>,
}

impl Kind {
    pub fn busy(self) -> Error {
        Error::new(match self {
            Self::Script => "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
            Self::Function => {
                "BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE."
            }
        })
    }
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
pub fn run(call: &mut Call, program: Program) -> Outcome {
    let origin = call.client().origin;
    let Call { engine, caller, args, reply, scope, .. } = call;
    let keys = args.slice(2..2 + program.key_count);
    let values = args.from(2 + program.key_count);
    let mut flags = program.flags;
    if !flags.contains(ScriptFlags::UNDECLARED) && origin == Origin::User {
        engine.admit_script(*caller, scope.headroom, &program, keys)?;
    }
    flags.set(ScriptFlags::NO_WRITES, program.is_read_only || flags.contains(ScriptFlags::NO_WRITES));
    let slot = keys.get(0).filter(|_| engine.keyspace.is_cluster()).map(|key| engine.keyspace.known_hash(key).slot);
    engine.scripts.run = Some(Run {
        kind: program.kind,
        caller: *caller,
        scope: scope.nested(Nesting::Script),
        flags,
        protocol: Protocol::Resp2,
        has_written: false,
        to_be_logged: 0,
        spare_at_start: engine.spare_memory_for(origin),
        slot,
        last_error: None,
        watch: Watch::default(),
    });
    if program.kind == Kind::Function {
        engine.scripts.libraries.note_call(*args);
    }
    engine.keyspace.changes.claims.start_claiming();

    let db = engine.clients[*caller].db;
    let outcome =
        engine.with_sandbox(origin, |sandbox, engine| execute(sandbox, engine, &program, [keys, values], reply));
    engine.clients[*caller].db = db;

    let run = engine.scripts.run.take().expect("the run is still there");
    if run.watch.is_slow {
        engine.host.slow_script_has_ended();
    }
    match (outcome, run.last_error) {
        // Lua carries errors as text, so only that can show that the script has passed on a command's.
        (Err(Error::Text(text)), Some((cause, passed))) if text.starts_with(&passed) => {
            engine.stats.forget_error(&passed);
            Err(cause.reworded(text.into_owned()))
        }
        (outcome, _) => outcome,
    }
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
        Ok(()) => convert::write_result(sandbox.lua.stack(), function, engine.scripts.running().protocol, reply),
        Err(failure) => Err(describe_failure(sandbox.lua.stack(), engine.scripts.running(), program, failure)),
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
            let place = place.map_or(somewhere, |SourceLine { chunk, line }| format!("{chunk}:{line}"));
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
