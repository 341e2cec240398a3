//! Text files as editors save them.

pub const NOT_UTF8: &str = "this is not UTF-8 text; save the file as UTF-8";

pub fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Each line without the blanks around it, whichever system's line endings the file has.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    without_byte_order_mark(text).split(move |&byte| byte == line_end).map(<[u8]>::trim_ascii)
}
