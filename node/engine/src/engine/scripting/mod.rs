//! Lua scripts and functions. Each runs as one command, and the commands that it calls are what is logged.

mod admission;
mod api;
mod bit;
mod busy;
mod cache;
mod codecs;
mod convert;
mod eval;
mod flags;
mod functions;
mod libraries;
mod natives;
mod run;
mod sandbox;
#[cfg(test)]
mod tests;

pub use cache::{Sha, Tenure, sha1};
use picket_protocol::resp::{OwnedArgs, Reply};
use sandbox::Sandbox;

use super::call::SMALL_WORK;
use super::{Engine, Family};
use crate::clients::Origin;
use crate::lua::Kept;

pub(super) const FAMILIES: &[Family] = &[eval::FAMILY, functions::FAMILY];

#[derive(Default)]
pub struct Scripts {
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

impl Scripts {
    pub fn counts(&self) -> ScriptCounts {
        ScriptCounts {
            scripts: self.cache.len(),
            script_bytes: self.cache.bytes(),
            libraries: self.libraries.iter().count(),
            functions: self.libraries.function_count(),
            lua_bytes: self.lua_memory(),
        }
    }

    /// Zero while a script runs.
    pub(crate) fn lua_memory(&self) -> usize {
        self.sandbox.as_ref().map_or(0, |sandbox| sandbox.lua.used_memory())
    }

    fn running(&mut self) -> &mut run::Run {
        self.run.as_mut().expect("a script is running")
    }

    /// What the interpreter, which holds `used` bytes, may grow to. In a cgroup, a script gets no more than is left.
    #[inline]
    fn heap_limit(&self, used: usize, limit: usize) -> usize {
        let Some(spare) = self.run.as_ref().and_then(|run| run.spare_at_start) else { return limit };
        // A quarter is for what the allocator adds. Rounding keeps the limit still, since a change disturbs the collector.
        let room = (spare - spare / 4).max(0).cast_unsigned().max(SMALL_WORK);
        (used + room).next_multiple_of(SMALL_WORK).min(limit)
    }

    /// Lets go of compiled code.
    fn release_code(&mut self, code: impl IntoIterator<Item = Kept>) {
        if let Some(sandbox) = &mut self.sandbox {
            code.into_iter().for_each(|kept| sandbox.lua.stack().release(kept));
        }
    }
}

impl Engine {
    /// What is replayed has worked where it first ran, and must work here.
    fn lua_memory_limit(&self, origin: Origin) -> usize {
        match origin {
            Origin::User => self.keyspace.settings.lua_memory_limit,
            Origin::Upstream => usize::MAX,
        }
    }

    #[inline]
    fn with_sandbox<R>(&mut self, origin: Origin, work: impl FnOnce(&mut Sandbox, &mut Self) -> R) -> R {
        let taken = self.scripts.sandbox.take();
        let mut sandbox = taken.unwrap_or_else(|| Box::new(Sandbox::new(self).expect("the sandbox builds")));
        let used_before = sandbox.lua.used_memory();
        sandbox.lua.set_memory_limit(self.scripts.heap_limit(used_before, self.lua_memory_limit(origin)));
        let result = work(&mut sandbox, self);
        sandbox.tidy(used_before);
        self.scripts.sandbox = Some(sandbox);
        result
    }
}
