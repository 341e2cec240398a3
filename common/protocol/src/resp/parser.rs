//! Finds requests in a connection's input without copying them.
//!
//! A declared length reserves nothing, and a request that arrives in pieces is read only once.

use std::ops::Range;

use super::args::{Args, OwnedArgs, Word};
use super::inline::split_words;
use super::number::parse_integer;

/// The longest inline request, and the longest line that may hold a length.
const MAX_LINE: usize = 64 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_bulk_len: usize,
    /// A stranger may send only what a login needs.
    pub authenticated: bool,
}

impl Limits {
    /// For input that this program wrote itself.
    pub const NONE: Self = Self { max_bulk_len: isize::MAX as usize, authenticated: true };
    const STRANGER_WORDS: i64 = 10;
    const STRANGER_BULK_LEN: usize = 16 * 1024;
}

/// The texts are those of Redis, which sends them after `ERR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("Protocol error: too big inline request")]
    InlineTooBig,
    #[error("Protocol error: unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("Protocol error: too big mbulk count string")]
    CountLineTooBig,
    #[error("Protocol error: invalid multibulk length")]
    InvalidCount,
    #[error("Protocol error: unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("Protocol error: too big bulk count string")]
    LengthLineTooBig,
    #[error("Protocol error: expected '$', got '{}'", .0.escape_ascii())]
    ExpectedBulk(u8),
    #[error("Protocol error: invalid bulk length")]
    InvalidLength,
    #[error("Protocol error: unauthenticated bulk length")]
    UnauthenticatedLength,
}

/// Parses ahead and holds the requests until they are consumed.
///
/// Each call takes the same input: what was given before, less what [`release`](Self::release) gave back, plus what
/// has arrived since.
#[derive(Default)]
pub struct Parser {
    requests: Vec<Request>,
    consumed: usize,
    words: Vec<Word>,
    /// Where the request after the last whole one starts.
    position: usize,
    partial: Option<Partial>,
}

enum Request {
    Array { bytes: Range<usize>, words: Range<usize> },
    Inline(Box<OwnedArgs>),
}

/// An array whose words so far stand at the end of `Parser::words`.
struct Partial {
    count: usize,
    found: usize,
    /// How far into the request the next word starts.
    offset: usize,
}

impl Parser {
    /// Parses until `most` requests wait or the input runs out. An error comes only once those before it are consumed.
    pub fn parse(&mut self, input: &[u8], limits: Limits, most: usize) -> Result<(), ProtocolError> {
        if self.waiting() == 0 {
            self.forget_consumed();
        }
        while self.waiting() < most && self.position < input.len() {
            let rest = &input[self.position..];
            match if rest[0] == b'*' { self.parse_array(rest, limits) } else { self.parse_inline(rest) } {
                Ok(Some(length)) => self.position += length,
                Err(error) if self.waiting() == 0 => return Err(error),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(())
    }

    /// How many requests are parsed and not yet consumed.
    #[inline]
    pub fn waiting(&self) -> usize {
        self.requests.len() - self.consumed
    }

    #[inline]
    pub fn requests<'a>(&'a self, input: &'a [u8]) -> Requests<'a> {
        Requests { input, requests: &self.requests[self.consumed..], words: &self.words }
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// How many bytes the caller must now drop from the front of the input. None while requests wait.
    pub fn release(&mut self) -> usize {
        if self.waiting() == 0 { std::mem::take(&mut self.position) } else { 0 }
    }

    /// How many bytes the word that is arriving still lacks, if it has declared its length.
    pub fn missing(&self, input: &[u8]) -> Option<usize> {
        let word = input.get(self.position + self.partial.as_ref()?.offset..).filter(|word| !word.is_empty())?;
        let (length, start) = number_line(word, 1, ProtocolError::LengthLineTooBig).ok()??;
        (start + usize::try_from(length?).ok()? + 2).checked_sub(word.len())
    }

    /// How many bytes it has allocated.
    #[inline]
    pub fn memory(&self) -> usize {
        self.requests.capacity() * size_of::<Request>() + self.words.capacity() * size_of::<Word>()
    }

    /// Gives back the memory that earlier requests needed, unless some wait.
    pub fn trim(&mut self) {
        if self.waiting() == 0 {
            self.forget_consumed();
            self.requests.shrink_to_fit();
            self.words.shrink_to_fit();
        }
    }

    #[inline]
    fn forget_consumed(&mut self) {
        let kept = self.partial.as_ref().map_or(0, |partial| partial.found);
        self.words.drain(..self.words.len() - kept);
        self.requests.clear();
        self.consumed = 0;
    }

    #[inline]
    fn parse_array(&mut self, request: &[u8], limits: Limits) -> Result<Option<usize>, ProtocolError> {
        let mut partial = match self.partial.take() {
            Some(partial) => partial,
            None if let [_, digit @ b'1'..=b'9', b'\r', _, ..] = *request => {
                Partial { count: usize::from(digit - b'0'), found: 0, offset: 4 }
            }
            None => {
                let Some((count, offset)) = number_line(request, 1, ProtocolError::CountLineTooBig)? else {
                    return Ok(None);
                };
                match count.filter(|&count| count <= i64::from(i32::MAX)).ok_or(ProtocolError::InvalidCount)? {
                    ..=0 => return Ok(Some(offset)),
                    count if count > Limits::STRANGER_WORDS && !limits.authenticated => {
                        return Err(ProtocolError::UnauthenticatedCount);
                    }
                    count => Partial { count: count as usize, found: 0, offset },
                }
            }
        };
        while partial.found < partial.count {
            match bulk(request, partial.offset, limits) {
                Ok(Some(word)) => {
                    self.words.push(word);
                    partial.found += 1;
                    partial.offset = word.end + 2;
                }
                stopped => {
                    self.partial = Some(partial);
                    return stopped.map(|_| None);
                }
            }
        }
        self.requests.push(Request::Array {
            bytes: self.position..self.position + partial.offset,
            words: self.words.len() - partial.count..self.words.len(),
        });
        Ok(Some(partial.offset))
    }

    fn parse_inline(&mut self, request: &[u8]) -> Result<Option<usize>, ProtocolError> {
        let Some(end) = memchr::memchr(b'\n', request) else {
            return if request.len() > MAX_LINE { Err(ProtocolError::InlineTooBig) } else { Ok(None) };
        };
        let words = split_words(&request[..end]).map_err(|_| ProtocolError::UnbalancedQuotes)?;
        if !words.is_empty() {
            self.requests.push(Request::Inline(Box::new(OwnedArgs::new(words))));
        }
        Ok(Some(end + 1))
    }
}

#[inline(always)]
fn bulk(request: &[u8], at: usize, limits: Limits) -> Result<Option<Word>, ProtocolError> {
    let (length, start) = match request[at..] {
        [b'$', ones @ b'0'..=b'9', b'\r', _, ..] => (usize::from(ones - b'0'), at + 4),
        [b'$', tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _, ..] => {
            (usize::from(tens - b'0') * 10 + usize::from(ones - b'0'), at + 5)
        }
        [] => return Ok(None),
        [kind, ..] => {
            let Some((length, start)) = number_line(request, at + 1, ProtocolError::LengthLineTooBig)? else {
                return Ok(None);
            };
            if kind != b'$' {
                return Err(ProtocolError::ExpectedBulk(kind));
            }
            match length.and_then(|length| usize::try_from(length).ok()) {
                Some(length) if length > limits.max_bulk_len => return Err(ProtocolError::InvalidLength),
                Some(length) if length > Limits::STRANGER_BULK_LEN && !limits.authenticated => {
                    return Err(ProtocolError::UnauthenticatedLength);
                }
                Some(length) => (length, start),
                None => return Err(ProtocolError::InvalidLength),
            }
        }
    };
    let end = start + length;
    Ok((end + 2 <= request.len()).then_some(Word { start, end }))
}

/// The number on the line at `at`, if it is one, and where the next line starts. `None` until the line is whole.
fn number_line(input: &[u8], at: usize, too_big: ProtocolError) -> Result<Option<(Option<i64>, usize)>, ProtocolError> {
    let line = &input[at..];
    match line.iter().take(MAX_LINE).position(|&byte| byte == b'\r') {
        Some(end) if end + 1 < line.len() => Ok(Some((parse_integer(&line[..end]), at + end + 2))),
        None if line.len() > MAX_LINE => Err(too_big),
        _ => Ok(None),
    }
}

/// The requests that wait in a [`Parser`].
#[derive(Clone, Copy)]
pub struct Requests<'a> {
    input: &'a [u8],
    requests: &'a [Request],
    words: &'a [Word],
}

impl<'a> Requests<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// The words of one request, the command's name first. There is always at least that one.
    #[inline(always)]
    pub fn at(&self, index: usize) -> Args<'a> {
        match &self.requests[index] {
            Request::Array { bytes, words } => Args::new(&self.input[bytes.clone()], &self.words[words.clone()]),
            Request::Inline(owned) => owned.args(),
        }
    }

    #[inline]
    pub fn within(self, range: Range<usize>) -> Self {
        Self { requests: &self.requests[range], ..self }
    }

    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Args<'a>> {
        (0..self.len()).map(move |index| self.at(index))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::resp::encode_command;

    const LIMITS: Limits = Limits { max_bulk_len: 1 << 20, authenticated: true };

    /// Feeds `bytes` as a socket might, `step` at a time.
    fn read(bytes: &[u8], step: usize, limits: Limits) -> (Vec<Vec<Vec<u8>>>, Option<ProtocolError>) {
        let mut parser = Parser::default();
        let mut input = Vec::new();
        let mut found = Vec::new();
        for piece in bytes.chunks(step) {
            input.extend_from_slice(piece);
            loop {
                if let Err(error) = parser.parse(&input, limits, 3) {
                    return (found, Some(error));
                }
                if parser.waiting() == 0 {
                    break;
                }
                found.push(parser.requests(&input).at(0).map(<[u8]>::to_vec).collect());
                parser.consume(1);
                input.drain(..parser.release());
            }
        }
        (found, None)
    }

    #[test]
    fn inline_requests_mix_with_arrays_and_empty_ones_vanish() {
        let (found, error) = read(b"\r\nSET a \"b c\"\r\n*0\r\n*-1\r\n*1\r\n$4\r\nPING\r\nGET a\n", 5, LIMITS);
        let found: Vec<_> = found.iter().map(|words| words.join(&b'|')).collect();
        assert_eq!((found, error), (vec![b"SET|a|b c".to_vec(), b"PING".to_vec(), b"GET|a".to_vec()], None));
    }

    #[test]
    fn an_error_comes_after_the_requests_before_it() {
        let long = [b"*1\r\n$".as_slice(), &[b'1'; MAX_LINE + 1]].concat();
        for (bad, expected) in [
            (b"*x\r\n".as_slice(), ProtocolError::InvalidCount),
            (b"*3000000000\r\n", ProtocolError::InvalidCount),
            (b"*1\r\nfoo\r\n", ProtocolError::ExpectedBulk(b'f')),
            (b"*1\r\n$-1\r\n", ProtocolError::InvalidLength),
            (b"*1\r\n$01\r\n", ProtocolError::InvalidLength),
            (b"*1\r\n$1048577\r\n", ProtocolError::InvalidLength),
            (b"GET \"a\r\n", ProtocolError::UnbalancedQuotes),
            (&[b'a'; MAX_LINE + 1], ProtocolError::InlineTooBig),
            (&long, ProtocolError::LengthLineTooBig),
        ] {
            let (found, error) = read(&[b"PING\r\n", bad].concat(), usize::MAX, LIMITS);
            assert_eq!((found.len(), error), (1, Some(expected)));
        }
    }

    #[test]
    fn a_stranger_may_send_little() {
        let limits = Limits { authenticated: false, ..LIMITS };
        assert_eq!(read(b"*11\r\n", 9, limits).1, Some(ProtocolError::UnauthenticatedCount));
        assert_eq!(read(b"*1\r\n$16385\r\n", 9, limits).1, Some(ProtocolError::UnauthenticatedLength));
    }

    #[test]
    fn a_declared_count_reserves_nothing() {
        let mut parser = Parser::default();
        parser.parse(b"*2000000000\r\n$1\r\na\r\n", LIMITS, 1).unwrap();
        assert!(parser.words.capacity() < 100);
    }

    #[test]
    fn the_rest_of_a_word_is_known_once_its_length_is() {
        let input = b"PING\r\n*2\r\n$4\r\nECHO\r\n$1000\r\nabc";
        let missing = |input: &[u8]| {
            let mut parser = Parser::default();
            parser.parse(input, LIMITS, 9).unwrap();
            parser.missing(input)
        };
        assert_eq!(missing(input), Some(999));
        assert_eq!(missing(&input[..input.len() - 6]), None);
    }

    proptest! {
        #[test]
        fn requests_survive_any_fragmentation(
            requests in prop::collection::vec(prop::collection::vec(prop::collection::vec(any::<u8>(), 0..120), 1..13), 0..6),
            step in 1..200_usize,
        ) {
            let mut bytes = Vec::new();
            requests.iter().for_each(|words| encode_command(&mut bytes, words));
            prop_assert_eq!(read(&bytes, step, LIMITS), (requests, None));
        }

        #[test]
        fn noise_reads_the_same_whole_or_in_pieces(noise in "[*$\r\n\r\n0-3a\" -]{0,60}", step in 1..8_usize) {
            prop_assert_eq!(read(noise.as_bytes(), step, LIMITS), read(noise.as_bytes(), usize::MAX, LIMITS));
        }
    }
}
