//! The native functions that scripts can reach, by the names that `sandbox.lua` gives them.

use super::codecs::json_settings::{Setting, configure};
use super::codecs::{json_decode, json_encode, msgpack, structs};
use super::convert::until_nul;
use super::{api, bit, libraries};
use crate::engine::Engine;
use crate::lua::{Context, Fault, Native, Stack};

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
