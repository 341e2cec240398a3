//! Function libraries: loading one, and keeping the names of all their functions apart.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use picket_commands::{Error, Outcome, printable};
use picket_protocol::resp::{Args, OwnedArgs, split_words};

use super::flags::{ScriptFlags, split_first_line};
use super::{Sandbox, Scripts, convert};
use crate::clients::Origin;
use crate::engine::{Engine, LogLevel};
use crate::lua::{CompileError, Failure, Fault, Kept, Stack, StackIndex, Value};

const BAD_NAME: &str =
    "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long";
/// The longest name of a library or a function.
const MAX_NAME: usize = 1024;
const LOAD_TIMEOUT_MICROS: u64 = 500_000;

pub struct Library {
    pub name: String,
    pub source: Vec<u8>,
    /// Empty if it was stored, and does not load in this version.
    pub functions: Vec<Arc<Function>>,
}

pub struct Function {
    pub name: String,
    pub description: Option<Vec<u8>>,
    pub flags: ScriptFlags,
    pub code: Kept,
}

#[derive(Default)]
pub struct Libraries {
    by_name: BTreeMap<String, Library>,
    /// By their names in lower case.
    functions: AHashMap<Vec<u8>, Arc<Function>>,
    wanted: Vec<u8>,
    /// The arguments of the last FCALL, for FUNCTION STATS.
    pub last_call: OwnedArgs,
}

/// What becomes of the libraries that are there when others are installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    /// They stay, and a new one with the name of one of them is refused.
    Add,
    /// The same, for FUNCTION RESTORE, whose refusal is worded a little differently.
    Append,
    Replace,
    Flush,
}

/// Where a library comes from. One that was stored is data, and is kept even if this version's Lua cannot load it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// FUNCTION LOAD.
    New,
    /// FUNCTION RESTORE.
    Dump,
    /// The log, a snapshot or the primary.
    Replay,
}

enum LoadError {
    Syntax(Error),
    Other(Error),
}

/// A library whose code is running, to register its functions.
pub struct Load {
    functions: Vec<Arc<Function>>,
    /// One that has loaded before gets all the time that it needs.
    deadline: Option<u64>,
}

impl Load {
    pub fn may_go_on(&self, now: u64) -> bool {
        self.deadline.is_none_or(|deadline| now < deadline)
    }
}

impl Libraries {
    pub fn iter(&self) -> impl Iterator<Item = &Library> {
        self.by_name.values()
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }

    /// In any letter case.
    pub fn function(&mut self, name: &[u8]) -> Option<Arc<Function>> {
        self.wanted.clear();
        self.wanted.extend(name.iter().take(MAX_NAME + 1).map(u8::to_ascii_lowercase));
        self.functions.get(&self.wanted).cloned()
    }

    /// The reply to a call of a function that is not there.
    pub fn not_found(&self) -> Error {
        match self.iter().find(|library| library.functions.is_empty()) {
            None => Error::new("ERR Function not found"),
            Some(Library { name, .. }) => format!(
                "ERR Function not found. It may be in the library '{name}', which does not load in this version: see \
                 the server's log"
            )
            .into(),
        }
    }

    pub fn note_call(&mut self, args: Args) {
        let shown = args.slice(0..args.len().min(32));
        self.last_call.begin(shown.len());
        shown.for_each(|word| self.last_call.push(&word[..word.len().min(MAX_NAME)]));
    }

    fn check_names(&self, new: &[Library], policy: Policy) -> Outcome {
        let is_replaced = |old: &&Library| policy == Policy::Flush || new.iter().any(|new| new.name == old.name);
        let mut taken = AHashSet::new();
        let functions = self.iter().filter(|old| !is_replaced(old)).chain(new).flat_map(|library| &library.functions);
        match functions.into_iter().find(|function| !taken.insert(function.name.to_lowercase())) {
            Some(twin) => Err(format!("ERR Function {} already exists", twin.name).into()),
            None => Ok(()),
        }
    }
}

impl Scripts {
    pub fn libraries(&self) -> impl Iterator<Item = &Library> {
        self.libraries.iter()
    }

    /// The source of each function library, for a snapshot.
    pub fn library_sources(&self) -> impl Iterator<Item = &[u8]> {
        self.libraries.iter().map(|library| library.source.as_slice())
    }

    pub(crate) fn forget_libraries(&mut self) {
        for name in self.libraries.by_name.keys().cloned().collect::<Vec<_>>() {
            self.remove_library(&name);
        }
    }

    /// Says whether it was there.
    pub(super) fn remove_library(&mut self, name: &str) -> bool {
        let Some(library) = self.libraries.by_name.remove(name) else { return false };
        for function in &library.functions {
            self.libraries.functions.remove(function.name.to_lowercase().as_bytes());
        }
        self.release_code(library.functions.iter().map(|function| function.code));
        true
    }
}

impl Engine {
    /// Installs all of the libraries or none, and returns their names.
    pub(super) fn install_libraries(
        &mut self,
        sources: &[&[u8]],
        policy: Policy,
        provenance: Provenance,
    ) -> Outcome<Vec<String>> {
        let mut new: Vec<Library> = Vec::new();
        let outcome = sources.iter().try_for_each(|source| {
            let (name, code) = parse_header(source)?;
            let is_installed =
                matches!(policy, Policy::Add | Policy::Append) && self.scripts.libraries.by_name.contains_key(&name);
            if is_installed || new.iter().any(|library| library.name == name) {
                let name = if policy == Policy::Add { format!("'{name}'") } else { name };
                return Err(format!("ERR Library {name} already exists").into());
            }
            let functions = self.load_library(&name, code, provenance)?;
            new.push(Library { name, source: source.to_vec(), functions });
            Ok(())
        });
        if let Err(error) = outcome.and_then(|()| self.scripts.libraries.check_names(&new, policy)) {
            self.scripts.release_code(new.iter().flat_map(|library| &library.functions).map(|function| function.code));
            return Err(error);
        }
        if policy == Policy::Flush {
            self.scripts.forget_libraries();
        }
        let names: Vec<_> = new.iter().map(|library| library.name.clone()).collect();
        names.iter().for_each(|name| _ = self.scripts.remove_library(name));
        let Libraries { by_name, functions, .. } = &mut self.scripts.libraries;
        for library in new {
            functions.extend(
                library.functions.iter().map(|function| (function.name.to_lowercase().into(), function.clone())),
            );
            by_name.insert(library.name.clone(), library);
        }
        Ok(names)
    }

    fn load_library(&mut self, name: &str, code: &[u8], provenance: Provenance) -> Outcome<Vec<Arc<Function>>> {
        let deadline = (provenance != Provenance::Replay).then(|| self.host.micros() + LOAD_TIMEOUT_MICROS);
        let origin = if provenance == Provenance::Replay { Origin::Upstream } else { Origin::User };
        let (error, is_kept) =
            match self.with_sandbox(origin, |sandbox, engine| register(sandbox, engine, code, deadline)) {
                Ok(functions) => return Ok(functions),
                Err(LoadError::Syntax(error)) => (error, provenance != Provenance::New),
                Err(LoadError::Other(error)) => (error, provenance == Provenance::Replay),
            };
        if !is_kept {
            return Err(error);
        }
        let problem = error.text("").replace(char::is_control, " ");
        let warning = format!(
            "the function library '{name}' does not load, so its functions cannot be called: {problem}. It is kept: \
             FUNCTION LIST WITHCODE shows it, and FUNCTION LOAD REPLACE takes a corrected one"
        );
        self.host.log(LogLevel::Warning, &warning);
        Ok(Vec::new())
    }
}

/// A library's name, and its code.
fn parse_header(source: &[u8]) -> Outcome<(String, &[u8])> {
    const INVALID: Error = Error::new("ERR Invalid library metadata");
    if !source.starts_with(b"#!") {
        return Err(Error::new("ERR Missing library metadata"));
    }
    let (line, code) = split_first_line(source).ok_or(INVALID)?;
    let words = split_words(line).map_err(|_| INVALID)?;
    let mut name = None;
    for word in &words[1..] {
        let given = word.split_at_checked(5).filter(|(option, _)| option.eq_ignore_ascii_case(b"name="));
        let (_, given) = given.ok_or_else(|| format!("ERR Invalid metadata value given: {}", printable(word)))?;
        if name.replace(given).is_some() {
            return Err(Error::new("ERR Invalid metadata value, name argument was given multiple times"));
        }
    }
    let name = valid_name(name.ok_or(Error::new("ERR Library name was not given"))?).ok_or(Error::new(BAD_NAME))?;
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok((name, code)),
        engine => Err(format!("ERR Engine '{}' not found", printable(engine)).into()),
    }
}

fn valid_name(name: &[u8]) -> Option<String> {
    let is_valid =
        (1..=MAX_NAME).contains(&name.len()) && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
    is_valid.then(|| String::from_utf8_lossy(name).into_owned())
}

/// Runs a library's code, and returns the functions that it has registered.
fn register(
    sandbox: &mut Sandbox,
    engine: &mut Engine,
    code: &[u8],
    deadline: Option<u64>,
) -> Result<Vec<Arc<Function>>, LoadError> {
    let chunk = sandbox.lua.stack().compile(code, c"@user_function").map_err(|problem| {
        let error = format!("ERR Error compiling function: {problem}").into();
        match problem {
            CompileError::Syntax(_) => LoadError::Syntax(error),
            CompileError::OutOfMemory => LoadError::Other(error),
        }
    })?;
    sandbox.begin_loading(chunk);
    engine.scripts.load = Some(Load { functions: Vec::new(), deadline });
    let problem = sandbox.lua.call(chunk, engine).err().map(|failure| match failure {
        Failure::Stopped(_) => "ERR FUNCTION LOAD timeout".to_owned(),
        Failure::OutOfMemory => Error::from(Fault::OUT_OF_MEMORY).text("").into_owned(),
        Failure::Raised => convert::read_raised(sandbox.lua.stack()).text,
    });
    let functions = engine.scripts.load.take().expect("the load is still there").functions;
    sandbox.end_loading();
    match problem {
        Some(problem) => {
            functions.iter().for_each(|function| sandbox.lua.stack().release(function.code));
            Err(LoadError::Other(format!("ERR Error registering functions: {problem}").into()))
        }
        None if functions.is_empty() => Err(LoadError::Other(Error::new("ERR No functions registered"))),
        None => Ok(functions),
    }
}

struct Registration {
    name: Vec<u8>,
    callback: StackIndex,
    description: Option<Vec<u8>>,
    flags: ScriptFlags,
}

pub fn register_function(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    const NOT_LOADING: Fault = Fault::reply("ERR redis.register_function can only be called on FUNCTION LOAD command");
    let load = engine.scripts.load.as_mut().ok_or(NOT_LOADING)?;
    let Registration { name, callback, description, flags } = match (stack.top(), stack.get(1), stack.get(2)) {
        (1, Value::Table, _) => named_arguments(stack)?,
        (1, ..) => {
            return Err(Fault::reply(
                "ERR calling redis.register_function with a single argument is only applicable to Lua table \
                 (representing named arguments).",
            ));
        }
        (2, Value::String(_) | Value::Number(_), Value::Function) => {
            let name = stack.text_argument(1)?.into_owned();
            Registration { name, callback: 2, description: None, flags: ScriptFlags::empty() }
        }
        (2, Value::String(_) | Value::Number(_), _) => {
            return Err(Fault::reply("ERR second argument to redis.register_function must be a function"));
        }
        (2, ..) => return Err(Fault::reply("ERR first argument to redis.register_function must be a string")),
        _ => return Err(Fault::reply("ERR wrong number of arguments to redis.register_function")),
    };
    let name = valid_name(&name).ok_or(Fault::reply(BAD_NAME))?;
    if load.functions.iter().any(|function| function.name.eq_ignore_ascii_case(&name)) {
        return Err(Fault::reply("ERR Function already exists in the library"));
    }
    let descriptions = load.functions.iter().filter_map(|function| function.description.as_ref());
    stack.check_room(descriptions.chain(&description).map(Vec::len).sum())?;
    load.functions.push(Arc::new(Function { name, description, flags, code: stack.keep(callback) }));
    Ok(0)
}

/// Under Valkey's name for the table, which its complaints then use too.
pub fn register_function_as_server(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    register_function(stack, engine).map_err(|fault| match fault {
        Fault::Reply(text) => Fault::Reply(text.replace("redis.", "server.").into()),
        other => other,
    })
}

/// From the table that is the first argument. Its keys may be in any letter case.
fn named_arguments(stack: &mut Stack) -> Result<Registration, Fault> {
    let refusal = |problem: &str| Fault::Reply(format!("ERR {problem}").into());
    let mut name = None;
    let mut description = None;
    let mut callback_key = None;
    let mut flags = ScriptFlags::empty();
    stack.for_each_pair(1, |stack, key| {
        let value = key + 1;
        let key = stack.text(key).map(Vec::from);
        let key = key.ok_or_else(|| refusal("named argument key given to redis.register_function is not a string"))?;
        let text = |argument: &str| {
            let text = stack.text(value).map(Vec::from);
            text.ok_or_else(|| {
                refusal(&format!("{argument} argument given to redis.register_function must be a string"))
            })
        };
        match (&convert::until_nul(&key).to_ascii_lowercase()[..], stack.get(value)) {
            (b"function_name", _) => name = Some(text("function_name")?),
            (b"description", _) => description = Some(text("description")?),
            (b"callback", Value::Function) => callback_key = Some(key),
            (b"callback", _) => {
                return Err(refusal("callback argument given to redis.register_function must be a function"));
            }
            (b"flags", Value::Table) => flags = listed_flags(stack, value)?,
            (b"flags", _) => {
                return Err(refusal(
                    "flags argument to redis.register_function must be a table representing function flags",
                ));
            }
            _ => return Err(refusal("unknown argument given to redis.register_function")),
        }
        Ok(())
    })?;
    let name = name.ok_or_else(|| refusal("redis.register_function must get a function name argument"))?;
    let callback_key = callback_key.ok_or_else(|| refusal("redis.register_function must get a callback argument"))?;
    Ok(Registration { name, callback: stack.push_field(1, callback_key), description, flags })
}

/// As in Redis, the list ends at its first nil, and other fields are passed over.
fn listed_flags(stack: &mut Stack, list: StackIndex) -> Result<ScriptFlags, Fault> {
    let mut flags = ScriptFlags::empty();
    for position in 1.. {
        let item = stack.push_item(list, position);
        if stack.get(item) == Value::Nil {
            break;
        }
        let flag = stack.text(item).and_then(|name| ScriptFlags::named(convert::until_nul(&name)));
        flags |= flag.ok_or(Fault::reply("ERR unknown flag given"))?;
        stack.pop();
    }
    stack.pop();
    Ok(flags)
}
