//! Lua scripts and functions. Each runs as one command, and the commands that it calls are what is logged.

mod api;
mod busy;
mod cache;
mod codecs;
mod convert;
mod eval;
mod flags;
mod functions;
mod libraries;
mod run;
#[cfg(test)]
mod tests;

use picket_protocol::REDIS_VERSION;
use picket_protocol::resp::{OwnedArgs, Reply};

pub use cache::Tenure;
pub(crate) use eval::FAMILY as SCRIPTS;
pub(crate) use functions::FAMILY as FUNCTIONS;

use crate::engine::Engine;
use crate::lua::{Context, Fault, Kept, Lua, Native};

#[derive(Default)]
pub(crate) struct Scripts {
    /// Made when it is first needed, and taken out while it runs.
    sandbox: Option<Box<Sandbox>>,
    cache: cache::Cache,
    libraries: libraries::Libraries,
    run: Option<run::Run>,
    load: Option<libraries::Load>,
    /// For the commands that scripts call.
    buffers: (OwnedArgs, Reply),
}

/// For INFO.
pub struct ScriptCounts {
    pub scripts: usize,
    pub script_bytes: usize,
    pub libraries: usize,
    pub functions: usize,
    pub lua_bytes: usize,
}

/// The interpreter, once `sandbox.lua` has run in it.
struct Sandbox {
    lua: Lua<Engine>,
    /// The table behind the read-only globals.
    globals: Kept,
    /// Switches between the globals of a script and those of a library that is loading.
    set_loading: Kept,
}

impl Context for Engine {
    const NATIVES: &[(&str, Native<Self>)] = &[
        ("redis.call", api::call),
        ("redis.acl_check_cmd", api::acl_check_cmd),
        ("redis.error_reply", |stack, _| api::error_reply(stack)),
        ("redis.status_reply", |stack, _| api::status_reply(stack)),
        ("redis.log", api::log),
        ("redis.setresp", api::setresp),
        ("redis.set_repl", |stack, _| api::set_repl(stack)),
        ("redis.sha1hex", |stack, _| api::sha1hex(stack)),
        ("redis.register_function", libraries::register_function),
        ("os.clock", api::clock),
        ("loadstring", |stack, _| api::loadstring(stack)),
        ("cjson.encode", |stack, _| codecs::json_encode::encode(stack)),
        ("cjson.decode", |stack, _| codecs::json_decode::decode(stack)),
        ("cjson.null", |stack, _| codecs::json_decode::null(stack)),
        ("cmsgpack.pack", |stack, _| codecs::msgpack::pack(stack)),
        ("cmsgpack.unpack", |stack, _| codecs::msgpack::unpack(stack)),
        ("cmsgpack.unpack_one", |stack, _| codecs::msgpack::unpack_one(stack)),
        ("cmsgpack.unpack_limit", |stack, _| codecs::msgpack::unpack_limit(stack)),
        ("struct.pack", |stack, _| codecs::structs::pack(stack)),
        ("struct.unpack", |stack, _| codecs::structs::unpack(stack)),
        ("struct.size", |stack, _| codecs::structs::size(stack)),
    ];

    fn tick(&mut self) -> bool {
        match &mut self.scripts.load {
            Some(load) => load.may_go_on(self.host.micros()),
            None => self.watch_script(),
        }
    }
}

impl Sandbox {
    fn new(engine: &mut Engine) -> Result<Self, Fault> {
        let mut lua = Lua::new();
        let version_number = REDIS_VERSION.split('.').fold(0, |number, part| number << 8 | part.parse().unwrap_or(0));
        let build = lua.stack().compile(include_bytes!("sandbox.lua"), c"=sandbox")?;
        lua.push_natives()?;
        lua.stack().push_string(REDIS_VERSION.as_bytes())?;
        lua.stack().push_number(version_number.into());
        lua.stack().push_number(engine.db.rng.u32(..).into());
        lua.call(build, engine).map_err(|failure| format!("it failed with {:?}", failure.cause))?;
        let [globals, set_loading] = ["globals", "set_loading"].map(|name| {
            let slot = lua.stack().push_field(build, name);
            lua.stack().keep(slot)
        });
        lua.stack().push_field(build, "environment");
        lua.set_globals();
        lua.stack().clear();
        Ok(Self { lua, globals, set_loading })
    }
}

impl Engine {
    pub fn script_counts(&self) -> ScriptCounts {
        let Scripts { cache, libraries, sandbox, .. } = &self.scripts;
        ScriptCounts {
            scripts: cache.len(),
            script_bytes: cache.bytes(),
            libraries: libraries.iter().count(),
            functions: libraries.function_count(),
            lua_bytes: sandbox.as_ref().map_or(0, |sandbox| sandbox.lua.used_memory()),
        }
    }

    /// What is replayed has worked where it first ran, and must work here.
    fn lua_memory_limit(&self) -> usize {
        if self.db.is_replaying() { usize::MAX } else { self.db.settings.lua_memory_limit }
    }

    #[inline]
    fn with_sandbox<R>(&mut self, work: impl FnOnce(&mut Sandbox, &mut Self) -> R) -> R {
        let taken = self.scripts.sandbox.take();
        let mut sandbox = taken.unwrap_or_else(|| Box::new(Sandbox::new(self).expect("the sandbox builds")));
        sandbox.lua.set_memory_limit(self.lua_memory_limit());
        let result = work(&mut sandbox, self);
        sandbox.lua.tidy();
        self.scripts.sandbox = Some(sandbox);
        result
    }

    /// Lets go of compiled code.
    fn release_code(&mut self, code: impl IntoIterator<Item = Kept>) {
        if let Some(sandbox) = &mut self.scripts.sandbox {
            code.into_iter().for_each(|kept| sandbox.lua.stack().release(kept));
        }
    }
}
