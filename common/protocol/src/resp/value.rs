//! A reply as its receiver sees it.

use std::fmt;

use super::number::parse_integer;

const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Status(String),
    Error(String),
    Integer(i64),
    Double(f64),
    Boolean(bool),
    /// Also a verbatim string, without its format, and a big number.
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    Set(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Push(Vec<Value>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not RESP")]
pub struct MalformedReply;

enum Stop {
    Incomplete,
    Malformed,
}

impl Value {
    /// The first reply in `input` and its length, or `None` if it has not all arrived.
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, MalformedReply> {
        let mut rest = input;
        match take(&mut rest, 0) {
            Ok(value) => Ok(Some((value, input.len() - rest.len()))),
            Err(Stop::Incomplete) => Ok(None),
            Err(Stop::Malformed) => Err(MalformedReply),
        }
    }

    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bulk(bytes) => Some(bytes),
            Self::Status(text) => Some(text.as_bytes()),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// An integer, or a string that holds one.
    pub fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(*number),
            other => parse_integer(other.as_bytes()?),
        }
    }

    pub fn as_array(&self) -> Option<&[Self]> {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => Some(items),
            _ => None,
        }
    }
}

fn take(input: &mut &[u8], depth: usize) -> Result<Value, Stop> {
    let end = memchr::memchr(b'\n', input).ok_or(Stop::Incomplete)?;
    let [kind, ref line @ .., b'\r'] = input[..end] else { return Err(Stop::Malformed) };
    *input = &input[end + 1..];
    let text = || String::from_utf8_lossy(line).into_owned();
    let length = || parse_integer(line).and_then(|length| usize::try_from(length).ok()).ok_or(Stop::Malformed);
    let mut item = || if depth < MAX_DEPTH { take(input, depth + 1) } else { Err(Stop::Malformed) };
    Ok(match kind {
        b'_' => Value::Null,
        b'$' | b'*' if line == b"-1" => Value::Null,
        b'+' => Value::Status(text()),
        b'-' => Value::Error(text()),
        b':' => Value::Integer(parse_integer(line).ok_or(Stop::Malformed)?),
        b',' => Value::Double(text().parse().map_err(|_| Stop::Malformed)?),
        b'#' => Value::Boolean(line == b"t"),
        b'(' => Value::Bulk(line.to_vec()),
        b'*' => Value::Array((0..length()?).map(|_| item()).collect::<Result<_, _>>()?),
        b'~' => Value::Set((0..length()?).map(|_| item()).collect::<Result<_, _>>()?),
        b'>' => Value::Push((0..length()?).map(|_| item()).collect::<Result<_, _>>()?),
        b'%' => Value::Map((0..length()?).map(|_| Ok((item()?, item()?))).collect::<Result<_, _>>()?),
        b'$' | b'=' => {
            let length = length()?;
            let bytes = input.split_off(..length + 2).ok_or(Stop::Incomplete)?;
            let format = if kind == b'=' { "txt:".len() } else { 0 };
            Value::Bulk(bytes.get(format..length).ok_or(Stop::Malformed)?.to_vec())
        }
        _ => return Err(Stop::Malformed),
    })
}

/// One line that is safe for a terminal: `OK`, `3`, `"text"`, `nil`, `["a", 1]`, `{"a": 1}`, `-ERR why`.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printable = |text: &str| text.replace(char::is_control, " ");
        match self {
            Self::Null => f.write_str("nil"),
            Self::Status(text) => f.write_str(&printable(text)),
            Self::Error(text) => write!(f, "-{}", printable(text)),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Double(number) => write!(f, "{number:?}"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) | Self::Set(items) | Self::Push(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Map(pairs) => {
                let pairs: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}: {value}")).collect();
                write!(f, "{{{}}}", pairs.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_parses_only_when_whole() {
        let bytes = b"*4\r\n%1\r\n+a\r\n,2\r\n$2\r\n\r\n\r\n$-1\r\n=6\r\ntxt:hi\r\n";
        for cut in 0..bytes.len() {
            assert_eq!(Value::parse(&bytes[..cut]), Ok(None));
        }
        let (value, length) = Value::parse(bytes).unwrap().unwrap();
        assert_eq!((value.to_string().as_str(), length), (r#"[{a: 2.0}, "\r\n", nil, "hi"]"#, bytes.len()));
    }

    #[test]
    fn other_protocols_and_endless_nesting_are_malformed() {
        assert_eq!(Value::parse(b"HTTP/1.1 400\r\n"), Err(MalformedReply));
        assert_eq!(Value::parse(&b"*1\r\n".repeat(100_000)), Err(MalformedReply));
    }
}
