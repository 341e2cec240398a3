//! Finds where a reply ends, for one who passes it on without decoding it.

use super::number::parse_integer;
use super::value::MalformedReply;

/// Starts a line that only a gateway gets. No kind of RESP value has it.
pub const BOUNCE_KIND: u8 = b'^';

/// It remembers how far it has come, so a reply that arrives in pieces is read only once.
#[derive(Default)]
pub struct Scanner {
    position: usize,
    /// How many values the reply still lacks, at any depth.
    missing: usize,
}

impl Scanner {
    /// The length of the reply at the start of `input`, once it is whole. The next call then starts afresh.
    #[inline]
    pub fn reply_len(&mut self, input: &[u8]) -> Result<Option<usize>, MalformedReply> {
        self.missing = self.missing.max(1);
        while self.missing > 0 {
            let rest = &input[self.position..];
            let Some(end) = rest.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
            let [kind, ref line @ .., b'\r'] = rest[..end] else { return Err(MalformedReply) };
            // `None` for a null.
            let length = || parse_integer(line).map(|length| usize::try_from(length).ok()).ok_or(MalformedReply);
            let (bytes, items) = match kind {
                b'$' | b'=' => (length()?.map_or(0, |length| length + 2), 0),
                b'*' | b'~' | b'>' => (0, length()?.unwrap_or(0)),
                b'%' => (0, 2 * length()?.unwrap_or(0)),
                b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' | BOUNCE_KIND => (0, 0),
                _ => return Err(MalformedReply),
            };
            if rest.len() - (end + 1) < bytes {
                return Ok(None);
            }
            self.position += end + 1 + bytes;
            self.missing = (self.missing - 1).checked_add(items).ok_or(MalformedReply)?;
        }
        Ok(Some(std::mem::take(&mut self.position)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_ends_where_its_last_value_does() {
        let reply = b"*5\r\n%1\r\n+a\r\n,2\r\n$2\r\n\r\n\r\n$-1\r\n*-1\r\n=6\r\ntxt:hi\r\n";
        let mut scanner = Scanner::default();
        for cut in 0..reply.len() {
            assert_eq!(scanner.reply_len(&reply[..cut]), Ok(None));
        }
        assert_eq!(scanner.reply_len(&[&reply[..], b":1\r\n"].concat()), Ok(Some(reply.len())));
        assert_eq!(scanner.reply_len(b"HTTP/1.1 400\r\n"), Err(MalformedReply));
    }
}
