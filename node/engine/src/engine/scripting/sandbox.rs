//! The interpreter as scripts find it: the tables that `sandbox.lua` builds.

use picket_protocol::REDIS_VERSION;

use crate::engine::Engine;
use crate::lua::{Fault, Kept, Lua, StackIndex};

pub struct Sandbox {
    pub lua: Lua<Engine>,
    pub globals: Kept,
    /// All that a library sees while it loads.
    loading_globals: Kept,
    /// The environment of every library, which is empty.
    library_environment: Kept,
    /// Its metatable.
    library_lookup: Kept,
}

impl Sandbox {
    pub fn new(engine: &mut Engine) -> Result<Self, Fault> {
        let mut lua = Lua::new();
        let version_number = REDIS_VERSION.split('.').fold(0, |number, part| number << 8 | part.parse().unwrap_or(0));
        let build =
            lua.stack().compile(include_bytes!("sandbox.lua"), c"=sandbox").map_err(|error| error.to_string())?;
        lua.push_natives()?;
        lua.stack().push_string(REDIS_VERSION.as_bytes())?;
        lua.stack().push_number(version_number.into());
        lua.call(build, engine).map_err(|failure| format!("{failure:?}"))?;
        let names = ["globals", "loading_globals", "library_environment", "library_lookup"];
        let [globals, loading_globals, library_environment, library_lookup] = names.map(|name| {
            let slot = lua.stack().push_field(build, name);
            lua.stack().keep(slot)
        });
        lua.stack().push_field(build, "handle_error");
        lua.set_error_handler();
        lua.stack().clear();
        Ok(Self { lua, globals, loading_globals, library_environment, library_lookup })
    }

    /// After each use. `used_before` is the interpreter's memory before it.
    #[inline]
    pub fn tidy(&mut self, used_before: usize) {
        self.lua.stack().clear();
        if self.lua.has_grown_much(used_before) {
            self.forget_arguments();
            self.lua.collect_garbage();
        }
    }

    /// They would otherwise stay until the next script.
    fn forget_arguments(&mut self) {
        let stack = self.lua.stack();
        let globals = stack.push_kept(self.globals);
        for name in ["KEYS", "ARGV"] {
            stack.push_nil();
            stack.set_field(globals, name);
        }
        stack.pop();
    }

    /// Makes `chunk` a library's code, and hides the usual globals from it until [`end_loading`](Self::end_loading).
    pub fn begin_loading(&mut self, chunk: StackIndex) {
        self.lua.stack().push_kept(self.library_environment);
        self.lua.stack().set_environment(chunk);
        self.show_libraries(self.loading_globals);
    }

    pub fn end_loading(&mut self) {
        self.show_libraries(self.globals);
    }

    fn show_libraries(&mut self, globals: Kept) {
        let stack = self.lua.stack();
        let lookup = stack.push_kept(self.library_lookup);
        stack.push_kept(globals);
        stack.set_field(lookup, "__index");
        stack.pop();
    }
}
