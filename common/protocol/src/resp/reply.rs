//! Writes replies. Callers say what they mean (a map, a double), and the client's protocol decides the bytes.

use super::number::Double;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub bytes: Vec<u8>,
    pub protocol: Protocol,
}

/// The place of a collection's header, for when its length is known only after its items are written.
#[must_use]
pub struct OpenLength(usize);

impl Reply {
    pub fn new(protocol: Protocol) -> Self {
        Self { bytes: Vec::new(), protocol }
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
        put_header(&mut self.bytes, b':', count);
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

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        put_bulk(&mut self.bytes, bytes.as_ref());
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
        encode_command(&mut self.bytes, items);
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
        put_header(&mut self.bytes, b'=', text.len() + 4);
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
        put_header(&mut self.bytes, b'*', len);
    }

    pub fn map(&mut self, pairs: usize) {
        if self.is_resp3() { put_header(&mut self.bytes, b'%', pairs) } else { self.array(2 * pairs) }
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
        put_header(&mut self.bytes, kind, len);
    }

    /// A message that no request asked for.
    pub fn push(&mut self, len: usize) {
        let kind = if self.is_resp3() { b'>' } else { b'*' };
        put_header(&mut self.bytes, kind, len);
    }

    /// Bytes that are RESP already.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub fn open(&self) -> OpenLength {
        OpenLength(self.bytes.len())
    }

    /// Puts a header, such as `Reply::array`, before the `len` items written since `open`.
    pub fn close(&mut self, open: OpenLength, header: fn(&mut Self, usize), len: usize) {
        let end = self.bytes.len();
        header(self, len);
        let header_len = self.bytes.len() - end;
        self.bytes[open.0..].rotate_right(header_len);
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
        self.bytes.push(kind);
        self.bytes.extend(one_line(text));
        self.raw(b"\r\n");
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
    out.reserve(bytes.len() + 32);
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
        String::from_utf8(reply.bytes).unwrap().replace("\r\n", " ")
    }

    #[test]
    fn each_protocol_gets_its_own_types() {
        assert_eq!(written(Protocol::Resp2), "*4 $1 a $3 1.5 :-120 $-1 $2 hi ");
        assert_eq!(written(Protocol::Resp3), "%2 $1 a ,1.5 :-120 _ =6 txt:hi ");
    }

    #[test]
    fn an_error_stays_one_line() {
        let mut reply = Reply::default();
        reply.error("ERR no key 'a\r\n+OK'");
        assert_eq!(reply.bytes, b"-ERR no key 'a  +OK'\r\n");
    }
}
