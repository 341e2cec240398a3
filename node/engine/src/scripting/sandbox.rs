//! The interpreter as scripts find it: which native functions there are, and the tables that `sandbox.lua` builds.

use picket_protocol::REDIS_VERSION;

use super::codecs::json_settings::{Setting, configure};
use super::codecs::{json_decode, json_encode, msgpack, structs};
use super::convert::until_nul;
use super::{api, bit, libraries};
use crate::engine::Engine;
use crate::lua::{Context, Fault, Kept, Lua, Native, Slot, Stack};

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

impl Context for Engine {
    const NATIVES: &[(&str, Native<Self>)] = &[
        ("sandbox.freeze", |stack, _| freeze(stack)),
        ("sandbox.refuse_global", |stack, _| refuse_global(stack)),
        ("sandbox.place_of_error", |stack, _| place_of_error(stack)),
        ("redis.call", api::call),
        ("redis.pcall", api::pcall),
        ("redis.acl_check_cmd", api::acl_check_cmd),
        ("redis.error_reply", |stack, _| api::error_reply(stack)),
        ("redis.status_reply", |stack, _| api::status_reply(stack)),
        ("redis.log", api::log),
        ("redis.setresp", api::setresp),
        ("redis.set_repl", |stack, _| api::set_repl(stack)),
        ("redis.sha1hex", |stack, _| api::sha1hex(stack)),
        ("redis.register_function", libraries::register_function),
        ("server.register_function", libraries::register_function_as_server),
        ("os.clock", api::clock),
        ("bit.tobit", |stack, _| bit::unary(stack, |bits| bits)),
        ("bit.bnot", |stack, _| bit::unary(stack, |bits| !bits)),
        ("bit.bswap", |stack, _| bit::unary(stack, u32::swap_bytes)),
        ("bit.band", |stack, _| bit::fold(stack, |one, other| one & other)),
        ("bit.bor", |stack, _| bit::fold(stack, |one, other| one | other)),
        ("bit.bxor", |stack, _| bit::fold(stack, |one, other| one ^ other)),
        ("bit.lshift", |stack, _| bit::shift(stack, |bits, by| bits << by)),
        ("bit.rshift", |stack, _| bit::shift(stack, |bits, by| bits >> by)),
        ("bit.arshift", |stack, _| bit::shift(stack, |bits, by| (bits.cast_signed() >> by).cast_unsigned())),
        ("bit.rol", |stack, _| bit::shift(stack, u32::rotate_left)),
        ("bit.ror", |stack, _| bit::shift(stack, u32::rotate_right)),
        ("bit.tohex", |stack, _| bit::tohex(stack)),
        ("cjson.encode", |stack, _| json_encode::encode(stack)),
        ("cjson.decode", |stack, _| json_decode::decode(stack)),
        ("cjson.null", |stack, _| json_decode::null(stack)),
        ("cjson.encode_sparse_array", |stack, _| {
            configure(stack, &[Setting::SparseBecomesObject, Setting::SparseRatio, Setting::SparseSafe])
        }),
        ("cjson.encode_max_depth", |stack, _| configure(stack, &[Setting::EncodeMaxDepth])),
        ("cjson.decode_max_depth", |stack, _| configure(stack, &[Setting::DecodeMaxDepth])),
        ("cjson.encode_number_precision", |stack, _| configure(stack, &[Setting::Precision])),
        ("cjson.encode_keep_buffer", |stack, _| configure(stack, &[Setting::KeepBuffer])),
        ("cjson.encode_invalid_numbers", |stack, _| configure(stack, &[Setting::EncodeInvalidNumbers])),
        ("cjson.decode_invalid_numbers", |stack, _| configure(stack, &[Setting::DecodeInvalidNumbers])),
        ("cjson.decode_array_with_array_mt", |stack, _| configure(stack, &[Setting::MarkArrays])),
        ("cmsgpack.pack", |stack, _| msgpack::pack(stack)),
        ("cmsgpack.unpack", |stack, _| msgpack::unpack(stack)),
        ("cmsgpack.unpack_one", |stack, _| msgpack::unpack_one(stack)),
        ("cmsgpack.unpack_limit", |stack, _| msgpack::unpack_limit(stack)),
        ("struct.pack", |stack, _| structs::pack(stack)),
        ("struct.unpack", |stack, _| structs::unpack(stack)),
        ("struct.size", |stack, _| structs::size(stack)),
    ];

    fn tick(&mut self) -> bool {
        match &mut self.scripts.load {
            Some(load) => load.may_go_on(self.host.micros()),
            None => self.watch_script(),
        }
    }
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
    pub fn begin_loading(&mut self, chunk: Slot) {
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

fn freeze(stack: &mut Stack) -> Result<usize, Fault> {
    stack.freeze(1);
    Ok(0)
}

/// Returns the chunk and the line of the function that has raised the error which is being handled.
fn place_of_error(stack: &mut Stack) -> Result<usize, Fault> {
    const BELOW_THE_HANDLER: i32 = 2;
    let Some(place) = stack.place(BELOW_THE_HANDLER) else { return Ok(0) };
    stack.push_string(place.chunk.as_bytes())?;
    stack.push_number(place.line.into());
    Ok(2)
}

/// The `__index` of the globals. Its complaints about its arguments are Redis's.
fn refuse_global(stack: &mut Stack) -> Result<usize, Fault> {
    Err(match stack.text(2) {
        _ if stack.top() != 2 => Fault::message("Wrong number of arguments to luaProtectedTableError"),
        None => Fault::message("Second argument to luaProtectedTableError must be a string or number"),
        Some(name) => {
            let problem = b"Script attempted to access nonexistent global variable '";
            Fault::Message([problem, until_nul(&name), b"'"].concat().into())
        }
    })
}
