//! Writes replies. Callers say what they mean (a map, a double), and the client's protocol decides the bytes.

mod buffer;
mod segments;

use std::sync::Arc;

use self::segments::Segments;
pub use self::segments::{Placeholder, SharedBytes};
use super::number::Double;

/// No header, and no integer's line, is longer.
const LONGEST_HEADER: usize = 32;
/// Less than this is taken without asking a budget.
const BUDGETED_FROM: usize = 1 << 20;
/// A large reply keeps this much room for what follows it, such as its error or the rest of its transaction.
const ROOM_BEHIND: usize = 64 * 1024;

/// Knows how much memory one command may take, for its reply or its work.
pub trait MemoryBudget: Send + Sync {
    /// How many more bytes can be allocated. It need not look hard for more than `wanted`.
    fn available(&self, wanted: usize) -> usize;
}

impl dyn MemoryBudget {
    #[inline]
    pub fn can_afford(&self, bytes: usize) -> bool {
        bytes < BUDGETED_FROM || self.available(bytes) >= bytes
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// Bytes for a client. Among them may be some that it [shares](Self::share) with other replies, and
/// [placeholders](Self::placeholder) for answers that come later.
///
/// One with a budget *overflows* when it cannot afford to grow: it drops what does not fit, and must not be sent until
/// that part is [taken back](Self::take_back_overflow). So a writer checks nothing, and the budget is asked only when
/// the buffer is full.
#[derive(Default)]
pub struct Reply {
    segments: Segments,
    /// What follows the segments.
    tail: Vec<u8>,
    pub protocol: Protocol,
    pub budget: Option<Arc<dyn MemoryBudget>>,
    /// How many times its length its reader will allocate, as a script does for its own copy.
    pub copies: usize,
    /// So much of its room is not to be written to yet.
    held_back: usize,
    has_overflowed: bool,
}

/// The place of a collection's header, for when its length is known only after its items are written.
#[must_use]
pub struct OpenLength(usize);

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    /// An empty one like it, for a part that is [appended](Self::append) later.
    pub fn new_part(&self) -> Self {
        Self { budget: self.budget.clone(), ..Self::new(self.protocol) }
    }

    pub fn append(&mut self, part: &Self) {
        self.has_overflowed |= part.has_overflowed;
        for chunk in part.chunks() {
            self.raw(chunk);
        }
    }

    #[inline]
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Makes it whole again, given that it was when it had `len` bytes.
    pub fn take_back_overflow(&mut self, len: usize) {
        self.truncate(len);
        self.shrink_to(self.tail.len() + self.held_back + ROOM_BEHIND);
        self.has_overflowed = false;
    }

    /// Keeps `bytes` of room for later, in place of what it kept before: what is written meanwhile overflows rather
    /// than take that. Says whether it has the room.
    pub fn hold_back(&mut self, bytes: usize) -> bool {
        self.held_back = 0;
        let has_room = self.make_room(bytes);
        self.held_back = bytes;
        has_room
    }

    /// The room that an array of strings of these lengths needs.
    pub fn most_bytes_for(lens: impl Iterator<Item = usize>) -> usize {
        lens.map(|len| len + LONGEST_HEADER).sum::<usize>() + LONGEST_HEADER
    }

    /// Whether it can reach its reader whole, even with `more` bytes, for which it makes room.
    #[inline]
    pub fn fits(&mut self, more: usize) -> bool {
        let can_be_copied = |reply: &Self| {
            let bytes = reply.copies * (reply.len() + more);
            reply.budget.as_ref().is_none_or(|budget| budget.can_afford(bytes))
        };
        self.make_room(more) && !self.has_overflowed && can_be_copied(self)
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` starts with the error's code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, number: i64) {
        match usize::try_from(number) {
            Ok(count) => self.count(count),
            Err(_) => self.line(b':', itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    /// An integer that is a length or a count.
    #[inline]
    pub fn count(&mut self, count: usize) {
        self.header(b':', count);
    }

    /// The integer 1 or 0, in both protocols.
    #[inline]
    pub fn flag(&mut self, set: bool) {
        self.count(usize::from(set));
    }

    /// A boolean in RESP3, else 1 or 0.
    pub fn boolean(&mut self, value: bool) {
        match self.protocol {
            Protocol::Resp2 => self.flag(value),
            Protocol::Resp3 => self.raw(if value { b"#t\r\n" } else { b"#f\r\n" }),
        }
    }

    /// A command may write thousands of short strings in a loop, so that case is inlined, with one test for room.
    #[inline(always)]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        if !try_put_short_bulk(&mut self.tail, bytes) {
            self.any_bulk(bytes);
        }
    }

    #[inline(never)]
    fn any_bulk(&mut self, bytes: &[u8]) {
        if self.make_room(bytes.len() + LONGEST_HEADER) {
            put_reserved_bulk(&mut self.tail, bytes);
        }
    }

    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    /// An integer's digits as a string.
    pub fn bulk_integer(&mut self, number: impl itoa::Integer) {
        self.bulk(itoa::Buffer::new().format(number));
    }

    /// An array of strings.
    pub fn bulks(&mut self, items: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    #[inline]
    pub fn double(&mut self, number: f64) {
        let text = Double::new(number);
        match self.protocol {
            Protocol::Resp2 => self.bulk(text.as_bytes()),
            Protocol::Resp3 => self.line(b',', text.as_bytes()),
        }
    }

    /// Text for people to read, such as that of INFO.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        self.verbatim_as(*b"txt", text.as_ref());
    }

    pub fn verbatim_as(&mut self, format: [u8; 3], text: &[u8]) {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.header(b'=', text.len() + 4);
        [&format[..], b":", text, b"\r\n"].into_iter().for_each(|part| self.raw(part));
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        if self.is_resp3() { self.line(b'(', digits) } else { self.bulk(one_line(digits).collect::<Vec<_>>()) }
    }

    #[inline]
    pub fn null(&mut self) {
        self.raw(if self.is_resp3() { b"_\r\n" } else { b"$-1\r\n" });
    }

    pub fn null_array(&mut self) {
        self.raw(if self.is_resp3() { b"_\r\n" } else { b"*-1\r\n" });
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        self.header(b'*', len);
    }

    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() { self.header(b'%', pairs) } else { self.array(2 * pairs) }
    }

    /// An array of names, or of names with their values: those are flat in RESP2, and pairs in RESP3.
    pub fn items(&mut self, len: usize, with_values: bool) {
        self.array(if with_values && !self.is_resp3() { 2 * len } else { len });
    }

    /// To be called before each of the [`items`](Self::items).
    #[inline]
    pub fn open_item(&mut self, with_value: bool) {
        if with_value && self.is_resp3() {
            self.array(2);
        }
    }

    pub fn set(&mut self, len: usize) {
        let kind = if self.is_resp3() { b'~' } else { b'*' };
        self.header(kind, len);
    }

    /// A message that no request asked for.
    pub fn push(&mut self, len: usize) {
        let kind = if self.is_resp3() { b'>' } else { b'*' };
        self.header(kind, len);
    }

    /// Bytes that are RESP already.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        if self.make_room(bytes.len()) {
            self.tail.extend_from_slice(bytes);
        }
    }

    pub fn open(&self) -> OpenLength {
        OpenLength(self.len())
    }

    /// Puts a header, such as `Reply::array`, before the `len` items written since `open`.
    pub fn close(&mut self, open: OpenLength, header: fn(&mut Self, usize), len: usize) {
        let end = self.len();
        header(self, len);
        self.move_back(self.len() - end, open.0);
    }

    /// An array of however many items there turn out to be. Returns their number.
    #[inline]
    pub fn array_of<T>(&mut self, items: impl IntoIterator<Item = T>, mut write: impl FnMut(&mut Self, T)) -> usize {
        let open = self.open();
        let len = items.into_iter().map(|item| write(self, item)).count();
        self.close(open, Self::array, len);
        len
    }

    /// A map's key, for its value to follow: `reply.key("length").count(3)`.
    pub fn key(&mut self, name: &str) -> &mut Self {
        self.bulk(name);
        self
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        if self.make_room(text.len() + 3) {
            self.tail.push(kind);
            self.tail.extend(one_line(text));
            self.tail.extend_from_slice(b"\r\n");
        }
    }

    #[inline(always)]
    fn header(&mut self, kind: u8, number: usize) {
        if self.make_room(LONGEST_HEADER) {
            put_header(&mut self.tail, kind, number);
        }
    }

    /// Says whether `more` bytes may be written.
    #[inline(always)]
    fn make_room(&mut self, more: usize) -> bool {
        self.room() >= more + self.held_back || self.grow(more)
    }

    #[cold]
    fn grow(&mut self, more: usize) -> bool {
        let len = self.tail.len();
        let more = more + self.held_back;
        match &self.budget {
            _ if self.has_overflowed => {}
            Some(budget) if len + more >= BUDGETED_FROM => {
                let more = more + ROOM_BEHIND;
                let doubled = (len + more).max(2 * self.tail.capacity());
                let available = budget.available(2 * doubled);
                // While the buffer moves, its bytes are in memory twice.
                self.has_overflowed = available < len.max(more);
                if !self.has_overflowed {
                    let most = len.saturating_add(available);
                    // If it may well go on growing, and could not move again, it takes all that it may now.
                    let is_last_move = more < len && most < 2 * doubled;
                    self.tail.reserve_exact(if is_last_move { most } else { doubled.min(most) } - len);
                }
            }
            _ => self.tail.reserve(more),
        }
        !self.has_overflowed
    }
}

/// Line breaks become blanks, so that a user's text cannot pass for another reply.
fn one_line(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte })
}

/// Appends `words` as a request.
pub fn encode_command(out: &mut Vec<u8>, words: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) {
    let words = words.into_iter();
    put_header(out, b'*', words.len());
    words.for_each(|word| put_bulk(out, word.as_ref()));
}

#[inline(always)]
pub(super) fn put_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    // Reserving once keeps the line end from doubling the buffer of a huge value.
    out.reserve(bytes.len() + LONGEST_HEADER);
    put_reserved_bulk(out, bytes);
}

/// Says whether the string has under 100 bytes and fits in the capacity of `out`. If not, nothing is written.
#[inline(always)]
#[allow(unsafe_code)]
fn try_put_short_bulk(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    let len = bytes.len();
    let room = out.spare_capacity_mut();
    if len >= 100 || room.len() < len + b"$99\r\n\r\n".len() {
        return false;
    }
    let (tens, ones) = (b'0' + len as u8 / 10, b'0' + len as u8 % 10);
    let header_len = if len < 10 {
        room[..4].write_copy_of_slice(&[b'$', ones, b'\r', b'\n']).len()
    } else {
        room[..5].write_copy_of_slice(&[b'$', tens, ones, b'\r', b'\n']).len()
    };
    let end = header_len + len;
    room[header_len..end].write_copy_of_slice(bytes);
    room[end..end + 2].write_copy_of_slice(b"\r\n");
    // SAFETY: the three writes above cover the first `end + 2` bytes of the spare capacity, without a gap.
    unsafe { out.set_len(out.len() + end + 2) };
    true
}

#[inline(always)]
fn put_reserved_bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    put_header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

#[inline(always)]
pub(super) fn put_header(out: &mut Vec<u8>, kind: u8, number: usize) {
    let digit = |place: usize| b'0' + (number / place % 10) as u8;
    match number {
        0..10 => out.extend_from_slice(&[kind, digit(1), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(10), digit(1), b'\r', b'\n']),
        _ => {
            out.push(kind);
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(protocol: Protocol) -> String {
        let mut reply = Reply::new(protocol);
        let open = reply.open();
        reply.bulk("a");
        reply.double(1.5);
        reply.integer(-120);
        reply.null();
        reply.close(open, Reply::map, 2);
        reply.verbatim("hi");
        String::from_utf8(reply.into_vec()).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn each_protocol_gets_its_own_types() {
        assert_eq!(written(Protocol::Resp2), "*4 $1 a $3 1.5 :-120 $-1 $2 hi ");
        assert_eq!(written(Protocol::Resp3), "%2 $1 a ,1.5 :-120 _ =6 txt:hi ");
    }

    #[test]
    fn a_string_is_the_same_whatever_its_length_and_the_room() {
        for len in 0..120 {
            let text = "x".repeat(len);
            for room in 0..130 {
                let mut reply = Reply { tail: Vec::with_capacity(room), ..Reply::default() };
                reply.bulk(&text);
                assert_eq!(reply.since(0), format!("${len}\r\n{text}\r\n").as_bytes());
            }
        }
    }

    struct Fixed(usize);

    impl MemoryBudget for Fixed {
        fn available(&self, _: usize) -> usize {
            self.0
        }
    }

    #[test]
    fn no_kind_of_item_takes_a_reply_past_its_budget() {
        let writers: [fn(&mut Reply); 5] = [
            |reply| reply.bulk("abcdefgh"),
            |reply| reply.bulks(["a", "b"]),
            |reply| reply.count(123_456_789),
            |reply| reply.status("QUEUED"),
            |reply| reply.raw(b"+PONG\r\n"),
        ];
        for write in writers {
            let mut reply = Reply { budget: Some(Arc::new(Fixed(0))), ..Reply::default() };
            reply.ok();
            reply.array_of(0..400_000, |reply, _| write(reply));
            assert!(reply.has_overflowed() && reply.memory() < 2 * BUDGETED_FROM);
            reply.take_back_overflow(5);
            reply.error("OOM");
            assert!(!reply.has_overflowed() && reply.since(0) == b"+OK\r\n-OOM\r\n");
        }
    }

    #[test]
    fn small_items_can_follow_one_that_took_all_the_memory() {
        let mut reply = Reply { budget: Some(Arc::new(Fixed(3 * BUDGETED_FROM))), ..Reply::default() };
        reply.bulk(vec![0; 2 * BUDGETED_FROM]);
        reply.budget = Some(Arc::new(Fixed(0)));
        (0..100).for_each(|number| reply.count(number));
        assert!(!reply.has_overflowed());
    }

    #[test]
    fn an_error_stays_one_line() {
        let mut reply = Reply::default();
        reply.error("ERR no key 'a\r\n+OK'");
        assert_eq!(reply.since(0), b"-ERR no key 'a  +OK'\r\n");
    }
}
