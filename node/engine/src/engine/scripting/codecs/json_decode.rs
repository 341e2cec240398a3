//! `cjson.decode`. It is laxer than JSON: strings are any bytes, and numbers are whatever C can read.

use std::ffi::CString;

use super::json_settings::{ARRAY_MARK, ON, Setting, Settings, expect_one_argument};
use crate::lua::{Fault, Stack, StackIndex, parse_leading_number};

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Punctuation(u8),
    /// Its bytes are in the decoder.
    String,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

const INVALID_NUMBER: (Token, usize) = (Token::Invalid("invalid number"), 0);

struct Decoder<'a> {
    text: &'a [u8],
    at: usize,
    /// Where the last token starts, or where it went wrong.
    token_at: usize,
    string: Vec<u8>,
    max_depth: usize,
    /// Whether it takes the likes of `+1`, `0x1f`, `01` and `NaN`.
    is_lax: bool,
    /// Whether arrays get a metatable, so that an empty one is encoded as an array again.
    marks_arrays: bool,
}

pub fn decode(stack: &mut Stack) -> Result<usize, Fault> {
    expect_one_argument(stack)?;
    let text = stack.text_argument(1)?.into_owned();
    if text.len() >= 2 && text[..2].contains(&0) {
        return Err(Fault::message("JSON parser does not support UTF-16 or UTF-32"));
    }
    let settings = Settings::read(stack)?;
    let mut decoder = Decoder {
        text: &text,
        at: 0,
        token_at: 0,
        string: Vec::new(),
        max_depth: settings.get(Setting::DecodeMaxDepth) as usize,
        is_lax: settings.get(Setting::DecodeInvalidNumbers) == ON,
        marks_arrays: settings.get(Setting::MarkArrays) == ON,
    };
    let first = decoder.token();
    decoder.value(stack, first, 0)?;
    match decoder.token() {
        Token::End => Ok(1),
        other => Err(decoder.unexpected("the end", other)),
    }
}

pub fn null(stack: &mut Stack) -> Result<usize, Fault> {
    stack.push_null();
    Ok(1)
}

impl Decoder<'_> {
    fn value(&mut self, stack: &mut Stack, token: Token, depth: usize) -> Result<(), Fault> {
        match token {
            Token::String => stack.push_string(&self.string)?,
            Token::Number(number) => stack.push_number(number),
            Token::Boolean(value) => stack.push_boolean(value),
            Token::Null => stack.push_null(),
            Token::Punctuation(b'[' | b'{') if depth >= self.max_depth || stack.check_depth().is_err() => {
                let depth = depth + 1;
                let at = self.at;
                return Err(format!("Found too many nested data structures ({depth}) at character {at}").into());
            }
            Token::Punctuation(b'[') => self.members(stack, b']', depth + 1)?,
            Token::Punctuation(b'{') => self.members(stack, b'}', depth + 1)?,
            other => return Err(self.unexpected("value", other)),
        }
        Ok(())
    }

    /// Of an array or an object.
    fn members(&mut self, stack: &mut Stack, closing: u8, depth: usize) -> Result<(), Fault> {
        let table = stack.push_table(0, 0)?;
        if closing == b']' && self.marks_arrays {
            mark_as_array(stack, table)?;
        }
        let mut token = self.token();
        if token == Token::Punctuation(closing) {
            return Ok(());
        }
        for position in 1.. {
            if closing == b']' {
                self.value(stack, token, depth)?;
                stack.set_item(table, position)?;
            } else {
                token = self.name(stack, token)?;
                self.value(stack, token, depth)?;
                stack.set_pair(table)?;
            }
            token = match self.token() {
                Token::Punctuation(b',') => self.token(),
                Token::Punctuation(mark) if mark == closing => break,
                other if closing == b']' => return Err(self.unexpected("comma or array end", other)),
                other => return Err(self.unexpected("comma or object end", other)),
            };
        }
        Ok(())
    }

    /// Pushes a member's name, and returns the token after the colon.
    fn name(&mut self, stack: &mut Stack, token: Token) -> Result<Token, Fault> {
        if token != Token::String {
            return Err(self.unexpected("object key string", token));
        }
        stack.push_string(&self.string)?;
        match self.token() {
            Token::Punctuation(b':') => Ok(self.token()),
            other => Err(self.unexpected("colon", other)),
        }
    }

    fn unexpected(&self, expected: &str, found: Token) -> Fault {
        let found = match found {
            Token::Punctuation(b'{') => "T_OBJ_BEGIN",
            Token::Punctuation(b'}') => "T_OBJ_END",
            Token::Punctuation(b'[') => "T_ARR_BEGIN",
            Token::Punctuation(b']') => "T_ARR_END",
            Token::Punctuation(b':') => "T_COLON",
            Token::Punctuation(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Boolean(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(problem) => problem,
        };
        format!("Expected {expected} but found {found} at character {}", self.token_at + 1).into()
    }

    fn token(&mut self) -> Token {
        self.at += self.text[self.at..].iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
        self.token_at = self.at;
        let (token, length) = match &self.text[self.at..] {
            [] | [0, ..] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Punctuation(*mark), 1),
            [b'"', ..] => return self.string().map_or_else(Token::Invalid, |()| Token::String),
            [b't', b'r', b'u', b'e', ..] => (Token::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Null, 4),
            rest @ [b'-' | b'0'..=b'9', ..] if self.is_lax || !is_lax_number(rest) => number(rest),
            [b'-' | b'0'..=b'9', ..] => INVALID_NUMBER,
            rest if self.is_lax && is_lax_number(rest) => number(rest),
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.at += length;
        token
    }

    fn string(&mut self) -> Result<(), &'static str> {
        self.string.clear();
        self.at += 1;
        loop {
            let rest = &self.text[self.at..];
            let plain = memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len());
            self.string.extend_from_slice(&rest[..plain]);
            self.at += plain;
            let escaped = match &rest[plain..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(());
                }
                escape @ [b'\\', b'u', ..] => unicode_escape(escape).ok_or("invalid unicode escape code"),
                [b'\\', letter @ (b'"' | b'\\' | b'/'), ..] => Ok((char::from(*letter), 2)),
                [b'\\', letter, ..] if let Some(index) = memchr::memchr(*letter, b"btnfr") => {
                    Ok((['\x08', '\t', '\n', '\x0c', '\r'][index], 2))
                }
                [b'\\', ..] => Err("invalid escape code"),
                _ => Err("unexpected end of string"),
            };
            let (character, length) = escaped.inspect_err(|_| self.token_at = self.at)?;
            self.string.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += length;
        }
    }
}

fn mark_as_array(stack: &mut Stack, table: StackIndex) -> Result<(), Fault> {
    let metatable = stack.push_table(0, 1)?;
    stack.push_boolean(true);
    stack.set_field(metatable, ARRAY_MARK);
    stack.freeze(metatable);
    stack.set_metatable(table);
    Ok(())
}

/// The character that one `\uXXXX` or a pair of them stands for, and the length of that.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let unit = |at: usize| {
        let mut bytes = [0; 2];
        hex::decode_to_slice(text.get(at..at + 6)?.strip_prefix(b"\\u")?, &mut bytes).ok()?;
        Some(u16::from_be_bytes(bytes))
    };
    let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

/// Whether `text` starts like a number that C reads and JSON does not allow.
fn is_lax_number(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [b'+', ..] | [b'0', b'0'..=b'9' | b'x' | b'X', ..] => true,
        rest => {
            rest.get(..3).is_some_and(|word| word.eq_ignore_ascii_case(b"inf") || word.eq_ignore_ascii_case(b"nan"))
        }
    }
}

/// The longest start of `text` that is a number, and its length.
fn number(text: &[u8]) -> (Token, usize) {
    let could_belong =
        |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.' | b'(' | b'_' | b')');
    let word = &text[..text.iter().take_while(could_belong).count()];
    // Rust reads a decimal as C does, and faster. C is left with the likes of `0x1f`, `nan(1)` and `1e`.
    let decimal = str::from_utf8(word).ok().and_then(|word| word.parse().ok());
    decimal
        .map(|number| (number, word.len()))
        .or_else(|| parse_leading_number(&CString::new(word).expect("the word has no zero")))
        .map_or(INVALID_NUMBER, |(number, length)| (Token::Number(number), length))
}
