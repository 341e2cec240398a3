//! The functions by which a script reaches the server.

use std::borrow::Cow;

use picket_protocol::resp::{Double, OwnedArgs, Protocol};

use super::cache::sha1;
use super::convert;
use super::run::Run;
use crate::engine::{Engine, LogLevel};
use crate::lua::{Fault, Stack, Value, to_signed};

/// Buffers that one command has made larger than this are not kept for the next.
const KEPT_BYTES: usize = 1 << 20;

/// A library may hold on to a function, and call it while another library loads.
fn running(engine: &mut Engine) -> Result<&mut Run, Fault> {
    engine.scripts.run.as_mut().ok_or(Fault::reply("ERR This can only be called inside a script invocation"))
}

pub fn call(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    let protocol = running(engine)?.protocol;
    let (mut request, mut reply) = std::mem::take(&mut engine.scripts.buffers);
    take_request(stack, &mut request)?;
    reply.protocol = protocol;
    reply.budget = reply.budget.or_else(|| engine.keyspace.budget.clone());
    // Lua takes a copy, with a header for each item.
    reply.copies = 2;
    reply.clear();
    let outcome = match engine.call_from_script(request.args(), &mut reply) {
        Ok(()) if !reply.fits(0) => return Err(Fault::OUT_OF_MEMORY),
        Ok(()) => convert::push_reply(stack, &mut reply.since(0), protocol),
        Err((error, text)) => {
            engine.scripts.running().last_error = Some((error, text.clone()));
            Err(Fault::Command(text.into()))
        }
    };
    if request.args().encoded().len().max(reply.memory()) <= KEPT_BYTES {
        engine.scripts.buffers = (request, reply);
    }
    outcome.map(|()| 1)
}

/// Returns the error reply that [`call`] would raise.
pub fn pcall(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    match call(stack, engine) {
        Err(fault @ (Fault::Reply(_) | Fault::Command(_))) => {
            stack.push_error(&fault);
            Ok(1)
        }
        outcome => outcome,
    }
}

/// Pops all the arguments into `request`.
#[inline]
fn take_request(stack: &mut Stack, request: &mut OwnedArgs) -> Result<(), Fault> {
    let count = stack.top();
    if count == 0 {
        return Err(Fault::reply("ERR Please specify at least one argument for this redis lib call"));
    }
    request.begin(count);
    for slot in 1..=count {
        match stack.get(slot) {
            Value::String(word) => request.push(word),
            // Unlike one in a reply, this keeps its sign.
            Value::Number(number) if number.is_nan() => request.push(Double::rounded(number, 1).as_bytes()),
            // Adding zero makes a negative zero positive.
            Value::Number(number) => request.push(Double::new(number + 0.0).as_bytes()),
            _ => return Err(Fault::reply("ERR Lua redis lib command arguments must be strings or integers")),
        }
        if request.args().encoded().len() > stack.memory_limit() {
            return Err(Fault::OUT_OF_MEMORY);
        }
    }
    stack.clear();
    Ok(())
}

pub fn acl_check_cmd(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    let caller = running(engine)?.caller;
    let mut request = OwnedArgs::default();
    take_request(stack, &mut request)?;
    let found = engine.commands.resolve_public(request.args());
    let resolved = found.ok_or(Fault::reply("ERR Invalid command passed to redis.acl_check_cmd()"))?;
    if !resolved.command.accepts(request.args().len()) {
        return Err(Fault::reply("ERR Wrong number of args for redis.acl_check_cmd()"));
    }
    stack.push_boolean(engine.acl.check(&engine.clients[caller], resolved, request.args()).is_ok());
    Ok(1)
}

pub fn error_reply(stack: &mut Stack) -> Result<usize, Fault> {
    single_field(stack, "err", |text| {
        let text = convert::until_nul(text.strip_prefix(b"-").unwrap_or(text));
        let (code, mut message) = match memchr::memchr(b' ', text) {
            Some(blank) => (&text[..blank], &text[blank + 1..]),
            None => (&b"ERR"[..], text),
        };
        while let [b'\r' | b'\n', rest @ ..] = message {
            message = rest;
        }
        [code, b" ", convert::trim_line_breaks_at_end(message)].concat()
    })
}

pub fn status_reply(stack: &mut Stack) -> Result<usize, Fault> {
    single_field(stack, "ok", <[u8]>::to_vec)
}

fn single_field(stack: &mut Stack, name: &'static str, text_of: impl Fn(&[u8]) -> Vec<u8>) -> Result<usize, Fault> {
    let (name, text) = match stack.get(1) {
        Value::String(text) if stack.top() == 1 => (name, text_of(text)),
        _ => ("err", b"ERR wrong number or type of arguments".to_vec()),
    };
    convert::push_wrapped(stack, name, |stack| stack.push_string(&text))?;
    Ok(1)
}

pub fn log(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    const LONGEST_WORD: usize = 1024;
    if stack.top() < 2 {
        return Err(Fault::reply("ERR redis.log() requires two arguments or more."));
    }
    let level = stack.number(1).ok_or(Fault::reply("ERR First argument must be a number (log level)."))?;
    let level = match to_signed(level) {
        0 => LogLevel::Debug,
        1 => LogLevel::Verbose,
        2 => LogLevel::Notice,
        3 => LogLevel::Warning,
        _ => return Err(Fault::reply("ERR Invalid log level.")),
    };
    let printable = |word: Cow<[u8]>| word[..word.len().min(LONGEST_WORD)].escape_ascii().to_string();
    let words: Vec<_> = (2..=stack.top()).filter_map(|slot| stack.text(slot)).map(printable).collect();
    engine.host.log(level, &words.join(" "));
    Ok(0)
}

pub fn setresp(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    running(engine)?.protocol = match stack.number(1).map(f64::trunc) {
        _ if stack.top() != 1 => return Err(Fault::reply("ERR redis.setresp() requires one argument.")),
        Some(2.0) => Protocol::Resp2,
        Some(3.0) => Protocol::Resp3,
        _ => return Err(Fault::reply("ERR RESP version must be 2 or 3.")),
    };
    Ok(0)
}

/// Only checks its argument. Every write is logged, or replicas and restarts would not have the primary's data.
pub fn set_repl(stack: &mut Stack) -> Result<usize, Fault> {
    match stack.number(1).map_or(0, to_signed) {
        _ if stack.top() != 1 => Err(Fault::reply("ERR redis.set_repl() requires one argument.")),
        0..=3 => Ok(0),
        _ => Err(Fault::reply("ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")),
    }
}

pub fn sha1hex(stack: &mut Stack) -> Result<usize, Fault> {
    if stack.top() != 1 {
        return Err(Fault::reply("ERR wrong number of arguments"));
    }
    stack.push_string(&sha1(&stack.text(1).unwrap_or_default()))?;
    Ok(1)
}

pub fn clock(stack: &mut Stack, engine: &mut Engine) -> Result<usize, Fault> {
    stack.push_number(engine.host.micros() as f64 / 1e6);
    Ok(1)
}
