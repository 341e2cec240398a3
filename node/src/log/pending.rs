//! Records that have been appended and not yet flushed.

use bytes::Bytes;

/// A buffer that one burst made larger than this is given back.
const LARGEST_IDLE_BUFFER: usize = 4 << 20;

/// Small records are copied into one buffer. The bodies of large ones stay where they are.
#[derive(Default)]
pub struct Pending {
    pub copied: Vec<u8>,
    /// Each comes after that many bytes of `copied`.
    shared: Vec<(usize, Bytes)>,
}

pub enum Piece<'a> {
    Copied(&'a [u8]),
    Shared(&'a Bytes),
}

impl Piece<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Pending {
    pub fn push_shared(&mut self, bytes: Bytes) {
        self.shared.push((self.copied.len(), bytes));
    }

    /// A record's header is always copied.
    pub fn is_empty(&self) -> bool {
        self.copied.is_empty()
    }

    pub fn shared_len(&self) -> usize {
        self.shared.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// In the order of the log. None is empty.
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut start = 0;
        let earlier = self.shared.iter().flat_map(move |(at, bytes)| {
            [Piece::Copied(&self.copied[std::mem::replace(&mut start, *at)..*at]), Piece::Shared(bytes)]
        });
        let last = Piece::Copied(&self.copied[self.shared.last().map_or(0, |&(at, _)| at)..]);
        earlier.chain([last]).filter(|piece| !piece.bytes().is_empty())
    }

    pub fn clear(&mut self) {
        self.shared.clear();
        self.copied.clear();
        self.copied.shrink_to(LARGEST_IDLE_BUFFER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_come_in_the_order_in_which_they_were_added() {
        let mut pending = Pending::default();
        pending.copied.extend(b"a");
        pending.push_shared("b".into());
        pending.push_shared("c".into());
        pending.copied.extend(b"d");
        pending.push_shared("e".into());
        let pieces: Vec<_> = pending.pieces().map(|piece| piece.bytes().to_vec()).collect();
        assert_eq!(pieces, [b"a", b"b", b"c", b"d", b"e"]);
    }
}
