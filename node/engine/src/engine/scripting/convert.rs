//! Replies as Lua values, and Lua values as replies.

use picket_commands::{Error, Outcome};
use picket_protocol::resp::{Args, Protocol, Reply, parse_integer};

use crate::lua::{Fault, Stack, StackIndex, Value, to_signed};

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Message(text) => format!("ERR {}", String::from_utf8_lossy(&text)).into(),
            Fault::Argument(_, text) => format!("ERR {}", String::from_utf8_lossy(&text)).into(),
            Fault::Bare(text) => format!("ERR {text}").into(),
            Fault::Reply(text) | Fault::Command(text) => Self::Text(text),
        }
    }
}

/// Redis starts each table empty, and scripts can tell by `#` how far one has grown. This is where it ends up, if so
/// many items are added and none is nil.
fn grown_size(items: usize) -> usize {
    if items == 0 { 0 } else { items.next_power_of_two() }
}

#[inline]
pub fn push_list(stack: &mut Stack, words: Args) -> Result<(), Fault> {
    let table = stack.push_table(grown_size(words.len()), 0)?;
    for (index, word) in words.enumerate() {
        stack.push_string(word)?;
        stack.set_item(table, index + 1)?;
    }
    Ok(())
}

/// Pushes a table whose one field holds what `push` pushes.
pub fn push_wrapped(
    stack: &mut Stack,
    name: &'static str,
    push: impl FnOnce(&mut Stack) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let table = stack.push_table(0, 1)?;
    push(stack)?;
    stack.set_field(table, name);
    Ok(())
}

/// Takes one reply, as the engine wrote it, from the front of `bytes`.
pub fn push_reply(stack: &mut Stack, bytes: &mut &[u8], protocol: Protocol) -> Result<(), Fault> {
    let end = bytes.iter().position(|&byte| byte == b'\r').expect("a reply has a first line");
    let kind = bytes[0];
    let line = &bytes[1..end];
    *bytes = &bytes[end + 2..];
    let number = || parse_integer(line).expect("the line is a number");
    let mut take_string = || &bytes.split_off(..number() as usize + 2).expect("a reply is whole")[..number() as usize];
    match kind {
        b'$' | b'*' if line == b"-1" => stack.push_boolean(false),
        b'_' => stack.push_nil(),
        b'#' => stack.push_boolean(line == b"t"),
        b':' => stack.push_number(number() as f64),
        b'$' => stack.push_string(take_string())?,
        b'+' => push_wrapped(stack, "ok", |stack| stack.push_string(line))?,
        b'-' => push_wrapped(stack, "err", |stack| stack.push_string(line))?,
        b'(' => push_wrapped(stack, "big_number", |stack| stack.push_string(line))?,
        b',' => push_wrapped(stack, "double", |stack| {
            stack.push_number(String::from_utf8_lossy(line).parse().expect("the line is a double"));
            Ok(())
        })?,
        b'=' => push_wrapped(stack, "verbatim_string", |stack| {
            let text = take_string();
            push_wrapped(stack, "string", |stack| stack.push_string(&text[4..]))?;
            stack.push_string(&text[..3])?;
            stack.set_field(stack.top() - 1, "format");
            Ok(())
        })?,
        b'%' | b'~' => push_wrapped(stack, if kind == b'%' { "map" } else { "set" }, |stack| {
            stack.check_depth()?;
            let table = stack.push_table(0, 0)?;
            (0..number()).try_for_each(|_| {
                push_reply(stack, bytes, protocol)?;
                if kind == b'%' {
                    push_reply(stack, bytes, protocol)?
                } else {
                    stack.push_boolean(true)
                }
                stack.set_pair(table)
            })
        })?,
        _ => {
            stack.check_depth()?;
            let count = number() as usize;
            // Only RESP3 has replies that become nil.
            let room = if protocol == Protocol::Resp2 { grown_size(count) } else { 0 };
            let table = stack.push_table(room, 0)?;
            for position in 1..=count {
                push_reply(stack, bytes, protocol)?;
                stack.set_item(table, position)?;
            }
        }
    }
    Ok(())
}

/// Writes what a script returned. `protocol` is the one that the script has chosen for itself.
#[inline]
pub fn write_result(stack: &mut Stack, slot: StackIndex, protocol: Protocol, reply: &mut Reply) -> Outcome {
    let start = reply.len();
    let end = reply.len() + stack.memory_limit();
    Writer { protocol, reply, end }.value(stack, slot)?;
    match reply.since(start) {
        [b'-', text @ .., b'\r', b'\n'] => Err(String::from_utf8_lossy(text).into_owned().into()),
        _ => Ok(()),
    }
}

/// An error that a script did not catch.
pub struct Raised {
    /// It starts with a code, such as `ERR`.
    pub text: String,
    /// The chunk and the line, as in `@user_script:1`.
    pub place: Option<String>,
}

/// Reads what the error handler has left on top of the stack.
pub fn read_raised(stack: &mut Stack) -> Raised {
    let text_at = |stack: &Stack, slot| Some(String::from_utf8_lossy(until_nul(&stack.text(slot)?)).into_owned());
    let handled = stack.top();
    if stack.get(handled) != Value::Table {
        // The handler could not run, and Lua says why.
        return Raised { text: format!("ERR {}", text_at(stack, handled).unwrap_or_default()), place: None };
    }
    let [text, source, line] = ["err", "source", "line"].map(|name| {
        let field = stack.push_field(handled, name);
        text_at(stack, field)
    });
    Raised {
        text: text.unwrap_or_else(|| "ERR unknown error".to_owned()),
        place: source.zip(line).map(|(source, line)| format!("{source}:{line}")),
    }
}

/// All that C sees of a string.
pub fn until_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

pub fn trim_line_breaks_at_end(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

struct Writer<'a> {
    protocol: Protocol,
    reply: &'a mut Reply,
    /// Tables that hold one another many times over can stand for a reply of any length. It may not pass this.
    end: usize,
}

impl Writer<'_> {
    #[inline]
    fn value(&mut self, stack: &mut Stack, slot: StackIndex) -> Result<(), Fault> {
        match stack.get(slot) {
            Value::String(bytes) => self.reply.bulk(bytes),
            Value::Number(number) => self.reply.integer(to_signed(number)),
            Value::Boolean(value) if self.protocol == Protocol::Resp3 => self.reply.boolean(value),
            Value::Boolean(true) => self.reply.integer(1),
            Value::Table => match stack.check_depth() {
                Ok(()) => self.table(stack, slot)?,
                Err(fault) => self.reply.error(Error::from(fault).text("").as_bytes()),
            },
            _ => self.reply.null(),
        }
        if self.reply.len() > self.end || self.reply.has_overflowed() { Err(Fault::OUT_OF_MEMORY) } else { Ok(()) }
    }

    fn table(&mut self, stack: &mut Stack, table: StackIndex) -> Result<(), Fault> {
        let top = stack.top();
        for name in ["err", "ok", "double", "big_number", "verbatim_string", "map", "set"] {
            let field = stack.push_field(table, name);
            let is_written = self.special(stack, name, field)?;
            stack.truncate(top);
            if is_written {
                return Ok(());
            }
        }
        let mut count = 0;
        while stack.push_item(table, count + 1) > top && stack.get(top + 1) != Value::Nil {
            stack.truncate(top);
            count += 1;
        }
        self.reply.array(count);
        for position in 1..=count {
            stack.truncate(top);
            let item = stack.push_item(table, position);
            self.value(stack, item)?;
        }
        stack.truncate(top);
        Ok(())
    }

    /// Says whether the field makes its table stand for something other than an array, and if so writes that.
    fn special(&mut self, stack: &mut Stack, name: &str, field: StackIndex) -> Result<bool, Fault> {
        match (stack.get(field), name) {
            (Value::String(text), "err") => self.reply.error(trim_line_breaks_at_end(until_nul(text))),
            (Value::String(text), "ok") => self.reply.status(until_nul(text)),
            (Value::Number(number), "double") => self.reply.double(number),
            (Value::String(digits), "big_number") => self.reply.big_number(digits),
            (Value::Table, "verbatim_string") => {
                let [format, text] = ["format", "string"].map(|name| stack.push_field(field, name));
                let (Value::String(format), Value::String(text)) = (stack.get(format), stack.get(text)) else {
                    return Ok(false);
                };
                let format = until_nul(format);
                self.reply.verbatim_as(std::array::from_fn(|index| *format.get(index).unwrap_or(&b' ')), text);
            }
            (Value::Table, "map" | "set") => {
                let open = self.reply.open();
                let is_map = name == "map";
                let mut count = 0;
                stack.for_each_pair(field, |stack, key| {
                    count += 1;
                    (key..=key + usize::from(is_map)).try_for_each(|slot| self.value(stack, slot))
                })?;
                self.reply.close(open, if is_map { Reply::map } else { Reply::set }, count);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
