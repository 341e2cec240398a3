//! Makes one reply of those of several shards, without decoding more of them than it must.

use std::collections::BTreeSet;

use bytes::Bytes;
use picket_commands::Merge;
use picket_protocol::resp::{Reply, Scanner, parse_integer};

/// There must be at least one reply.
pub fn merge<'a>(how: Merge, mut replies: impl Iterator<Item = &'a Bytes> + Clone, out: &mut Reply) {
    let first = replies.clone().next().expect("there is a reply");
    if how == Merge::FirstSuccess {
        // Of errors, one that only a single node gives says most.
        let is_rare = |reply: &&Bytes| replies.clone().filter(|other| other == reply).count() == 1;
        let best = replies.clone().find(|reply| !is_error(reply)).or_else(|| replies.clone().find(is_rare));
        return out.raw(best.unwrap_or(first));
    }
    if let Some(error) = replies.clone().find(|reply| is_error(reply)) {
        return out.raw(error);
    }
    match (how, first[0]) {
        (Merge::Random, _) => {
            out.raw(fastrand::choice(replies.filter(|reply| !is_null(reply)).collect::<Vec<_>>()).unwrap_or(first));
        }
        (Merge::Concatenate, b'*') => {
            out.array(replies.clone().map(|reply| header(reply).0 as usize).sum());
            replies.for_each(|reply| out.raw(header(reply).1));
        }
        (Merge::Union, b'*') => {
            let distinct: BTreeSet<_> = replies.flat_map(items).collect();
            out.array(distinct.len());
            distinct.iter().for_each(|item| out.raw(item));
        }
        (Merge::Sum, b':') => out.integer(replies.map(|reply| header(reply).0).sum()),
        (Merge::Least, b':') => out.integer(replies.map(|reply| header(reply).0).fold(i64::MAX, i64::min)),
        (Merge::Most, b':') => out.integer(replies.map(|reply| header(reply).0).fold(i64::MIN, i64::max)),
        (Merge::Sum | Merge::Least | Merge::Most, b'*') => merge_by_place(how, &mut replies, out),
        _ => out.raw(first),
    }
}

fn merge_by_place(how: Merge, replies: &mut dyn Iterator<Item = &Bytes>, out: &mut Reply) {
    let arrays: Vec<_> = replies.map(items).collect();
    out.array(arrays[0].len());
    for place in 0..arrays[0].len() {
        let column: Vec<_> = arrays.iter().filter_map(|array| array.get(place).cloned()).collect();
        merge(how, column.iter(), out);
    }
}

pub fn is_error(reply: &[u8]) -> bool {
    reply[0] == b'-'
}

fn is_null(reply: &[u8]) -> bool {
    reply[0] == b'_' || header(reply).0 < 0
}

/// The items of an array, a push or a map. Any other reply has none.
pub fn items(reply: &Bytes) -> Vec<Bytes> {
    let mut rest = reply.slice_ref(if matches!(reply[0], b'*' | b'>' | b'%') { header(reply).1 } else { b"" });
    let mut scanner = Scanner::default();
    std::iter::from_fn(|| Some(rest.split_to(scanner.reply_len(&rest).ok()??))).collect()
}

/// The content of a bulk string.
pub fn string(reply: &[u8]) -> Option<&[u8]> {
    header(reply).1.strip_suffix(b"\r\n").filter(|_| reply[0] == b'$')
}

/// The text of an error or a status.
pub fn line(reply: &[u8]) -> String {
    String::from_utf8_lossy(reply[1..].trim_ascii_end()).into_owned()
}

/// The number on a reply's first line, and what follows that line.
fn header(reply: &[u8]) -> (i64, &[u8]) {
    let end = reply.iter().position(|&byte| byte == b'\r').expect("a reply is whole");
    (parse_integer(&reply[1..end]).unwrap_or(0), &reply[end + 2..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(how: Merge, replies: &[&str]) -> String {
        let replies: Vec<_> = replies.iter().map(|reply| Bytes::from(reply.replace(' ', "\r\n") + "\r\n")).collect();
        let mut out = Reply::default();
        merge(how, replies.iter(), &mut out);
        String::from_utf8(out.into_vec()).unwrap().trim_end().replace("\r\n", " ")
    }

    #[test]
    fn replies_merge_by_their_shape() {
        assert_eq!(merged(Merge::Concatenate, &["*1 $1 a", "*0", "*1 $-1"]), "*2 $1 a $-1");
        assert_eq!(merged(Merge::Union, &["*2 $1 a $1 b", "*1 $1 a"]), "*2 $1 a $1 b");
        assert_eq!(merged(Merge::Sum, &["*2 $1 a :1", "*2 $1 a :2"]), "*2 $1 a :3");
        assert_eq!(merged(Merge::Least, &[":2", ":1"]), ":1");
        assert_eq!(merged(Merge::Random, &["$-1", "$1 a", "_"]), "$1 a");
    }

    #[test]
    fn an_error_wins_unless_one_success_is_enough() {
        assert_eq!(merged(Merge::Sum, &[":1", "-NOPERM"]), "-NOPERM");
        assert_eq!(merged(Merge::FirstSuccess, &["-NOTBUSY", "+OK"]), "+OK");
        assert_eq!(merged(Merge::FirstSuccess, &["-NOTBUSY", "-UNKILLABLE", "-NOTBUSY"]), "-UNKILLABLE");
    }
}
