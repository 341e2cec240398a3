//! Rewrites Lua 5.1, which Redis runs, so that LuaJIT reads it the same way. Every token keeps its line.

/// LuaJIT forgets the frame of a tail call, and with it the line that an error should name. These return one value at
/// most, so `return nil or f()` means the same as `return f()`, and is no tail call.
const MAY_FAIL: &str =
    "redis.call redis.pcall server.call server.pcall cjson.encode cjson.decode cmsgpack.pack struct.pack error";
const NO_TAIL_CALL: &[u8] = b" nil or";

/// An error starts with its line.
pub fn translate(mut source: &[u8]) -> Result<Vec<u8>, String> {
    // LuaJIT takes a chunk for bytecode by its first byte, so with this blank it never does.
    let mut out = b" ".to_vec();
    let mut returns = Returns::default();
    while let [first, ..] = source {
        let token = source.split_off(..token_length(source)).expect("a token is within the source");
        match first {
            b'"' | b'\'' => copy_string(token, &mut out),
            // Suffixes such as `LL` would load LuaJIT's C types. With one more letter they are malformed, as in 5.1.
            b'0'..=b'9' if token.iter().any(|byte| b"iIlLuU".contains(byte)) => out.extend([token, b"z"].concat()),
            0x80.. => {
                let line = 1 + memchr::memchr_iter(b'\n', &out).count();
                return Err(format!("{line}: unexpected symbol near '{}'", String::from_utf8_lossy(token)));
            }
            // At the start of a line LuaJIT may take it for a directive.
            b'#' => out.extend_from_slice(b" #"),
            _ => out.extend_from_slice(token),
        }
        returns.follow(token, source, &mut out);
    }
    Ok(out)
}

/// Finds each `return` of a call that [may fail](MAY_FAIL), and keeps that from being a tail call.
#[derive(Default)]
struct Returns {
    open_parentheses: usize,
    /// For each such call that is still open: the parentheses around it, and where its [`NO_TAIL_CALL`] stands.
    calls: Vec<(usize, usize)>,
    /// That place, for the call that the last token closed.
    closed: Option<usize>,
}

impl Returns {
    /// `token` has just been written to `out`, and `rest` comes after it.
    fn follow(&mut self, token: &[u8], rest: &[u8], out: &mut Vec<u8>) {
        if token[0].is_ascii_whitespace() || token.starts_with(b"--") {
            return;
        }
        // What goes on from the result, as in `redis.call(...):match(...)`, may return several values.
        if let Some(at) = self.closed.take()
            && b":.[({\"'".contains(&token[0])
        {
            out[at..][..NO_TAIL_CALL.len()].fill(b' ');
        }
        match token {
            b"return" if starts_call_that_may_fail(rest) => {
                self.calls.push((self.open_parentheses, out.len()));
                out.extend_from_slice(NO_TAIL_CALL);
            }
            b"(" => self.open_parentheses += 1,
            b")" => {
                self.open_parentheses = self.open_parentheses.saturating_sub(1);
                self.closed = self.calls.pop_if(|(around, _)| *around == self.open_parentheses).map(|(_, at)| at);
            }
            _ => {}
        }
    }
}

fn starts_call_that_may_fail(source: &[u8]) -> bool {
    let after = |name: &str| source.trim_ascii_start().strip_prefix(name.as_bytes());
    MAY_FAIL.split(' ').filter_map(after).any(|rest| rest.trim_ascii_start().starts_with(b"("))
}

fn token_length(source: &[u8]) -> usize {
    let is_wordy = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let run = |belongs: &dyn Fn(&u8) -> bool| source.iter().take_while(|byte| belongs(byte)).count();
    match source {
        [b'-', b'-', rest @ ..] => {
            long_bracket_length(rest).map_or_else(|| run(&|byte| !b"\r\n".contains(byte)), |length| 2 + length)
        }
        [quote @ (b'"' | b'\''), ..] => {
            let mut at = 1;
            while let Some(byte) = source.get(at).filter(|byte| *byte != quote) {
                at += if *byte == b'\\' { 2 } else { 1 };
            }
            source.len().min(at + 1)
        }
        [b'0'..=b'9', ..] => run(&|byte| is_wordy(byte) || *byte == b'.'),
        [first, ..] if is_wordy(first) => run(&is_wordy),
        _ => long_bracket_length(source).unwrap_or(1),
    }
}

/// Of the `[==[ ... ]==]` that `source` starts with.
fn long_bracket_length(source: &[u8]) -> Option<usize> {
    let level = source.strip_prefix(b"[")?.iter().take_while(|&&byte| byte == b'=').count();
    let body = source[1 + level..].strip_prefix(b"[")?;
    let closing = [b"]", &source[1..=level], b"]"].concat();
    Some(memchr::memmem::find(body, &closing).map_or(source.len(), |at| at + 2 * closing.len()))
}

/// In 5.1 a backslash before any other character is dropped. LuaJIT refuses some of those, and has meanings for others.
fn copy_string(mut string: &[u8], out: &mut Vec<u8>) {
    loop {
        let (kept, rest) = match string {
            [b'\\', escaped, rest @ ..] if b"abfnrtv\\\"'\n\r0123456789".contains(escaped) => (&string[..2], rest),
            [b'\\', rest @ ..] => (&[][..], rest),
            [_, rest @ ..] => (&string[..1], rest),
            [] => return,
        };
        out.extend_from_slice(kept);
        string = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_rewritten_and_comments_and_long_strings_are_not() {
        for (source, translated) in [
            (r"a = '\.\'\\x\65'", r"a = '.\'\\x\65'"),
            ("return redis.call('return redis.')", "return nil or redis.call('return redis.')"),
            ("x1L = 1LL -- it's 2LL\n[=[ ]] 3LL \\. ]=] 4.i", "x1L = 1LLz -- it's 2LL\n[=[ ]] 3LL \\. ]=] 4.iz"),
            ("\n#line", "\n #line"),
            ("--[[ ' ]] 1i '", "--[[ ' ]] 1iz '"),
        ] {
            assert_eq!(str::from_utf8(&translate(source.as_bytes()).unwrap()[1..]), Ok(translated));
        }
    }
}
