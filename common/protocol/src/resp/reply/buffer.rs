//! A [`Reply`] as a buffer: measuring it, cutting it, joining it to another, and handing it to a socket.
//!
//! It is some segments and then a tail. Only the tail is written to, and usually the tail is all there is.

use std::mem;

use super::{Placeholder, Reply, SharedBytes};

/// A tail up to this long is copied when it becomes a segment, so that its buffer can be used again.
const LONGEST_COPIED: usize = 64 * 1024;

impl Reply {
    /// In bytes. It is also a position for the methods that take one, until a placeholder is filled.
    #[inline]
    pub fn len(&self) -> usize {
        self.segments.len() + self.tail.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What it has allocated, with its part of what it shares.
    #[inline]
    pub fn memory(&self) -> usize {
        self.segments.memory() + self.tail.capacity()
    }

    /// How many bytes it can take before it must grow.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.tail.capacity() - self.tail.len()
    }

    /// What has been written from `start` on, by a command that shares nothing and leaves no placeholder.
    #[inline]
    pub fn since(&self, start: usize) -> &[u8] {
        &self.tail[start.checked_sub(self.segments.len()).expect("the bytes are in one buffer")..]
    }

    /// Appends the bytes from `start` on to `out`, up to the first placeholder.
    pub fn copy_since(&self, mut start: usize, out: &mut Vec<u8>) {
        for chunk in self.chunks() {
            out.extend_from_slice(chunk.get(start..).unwrap_or_default());
            start = start.saturating_sub(chunk.len());
        }
    }

    /// Its bytes, up to the first placeholder.
    pub fn into_vec(self) -> Vec<u8> {
        if self.segments.is_empty() { self.tail } else { self.chunks().collect::<Vec<_>>().concat() }
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        match len.checked_sub(self.segments.len()) {
            Some(kept) => self.tail.truncate(kept),
            None => {
                self.tail.clear();
                self.segments.split_off(len);
            }
        }
    }

    /// Drops its placeholders too.
    #[inline]
    pub fn clear(&mut self) {
        self.tail.clear();
        self.segments = Default::default();
    }

    /// Gives back the room beyond `capacity` bytes.
    pub fn shrink_to(&mut self, capacity: usize) {
        self.tail.shrink_to(capacity);
    }

    /// Gives back all room. It moves to a new allocation, since a few bytes that are cut down in place can keep a page.
    pub fn reallocate(&mut self) {
        self.tail = self.tail.to_vec();
        self.segments.free_if_empty();
    }

    /// Moves its content and its memory to a new reply.
    pub fn take(&mut self) -> Self {
        Self { tail: mem::take(&mut self.tail), segments: mem::take(&mut self.segments), ..Self::new(self.protocol) }
    }

    /// Moves the content of `other` to its end. That content exists already, so the budget is not asked.
    pub fn take_from(&mut self, other: &mut Self) {
        if !other.segments.is_empty() {
            self.seal();
            self.segments.append(&mut other.segments);
        }
        if self.tail.is_empty() && !other.tail.is_empty() {
            // There may be no room for a copy.
            mem::swap(&mut self.tail, &mut other.tail);
        } else {
            self.tail.append(&mut other.tail);
        }
    }

    /// Adds bytes that are RESP already, without a copy. That pays only for large ones.
    pub fn share(&mut self, bytes: SharedBytes) {
        self.seal();
        self.segments.push(bytes);
    }

    /// Holds a place for an answer that is known only after what follows it has been written.
    pub fn placeholder(&mut self) -> Placeholder {
        self.seal();
        self.segments.push_placeholder()
    }

    /// Puts `answer`, which may be empty, in its place. If that has been cut off, it goes at the end.
    pub fn fill(&mut self, placeholder: Placeholder, mut answer: Self) {
        let mut behind = self.segments.split_at_placeholder(placeholder);
        match &mut behind {
            Some(behind) if !behind.is_empty() || !self.tail.is_empty() => {
                answer.seal();
                self.segments.append(&mut answer.segments);
                self.segments.append(behind);
            }
            _ => self.take_from(&mut answer),
        }
    }

    /// All its bytes, if they are in one buffer.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        self.segments.is_empty().then_some(&self.tail)
    }

    /// The bytes that can be sent, for a vectored write: those before the first placeholder.
    pub fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        let tail = std::iter::once(&self.tail[..]).filter(|tail| !tail.is_empty() && !self.segments.has_placeholder());
        self.segments.ready().chain(tail)
    }

    /// Drops bytes from the front, of which `sent` have been sent, and says how many it dropped.
    ///
    /// Dropping from the tail moves the rest of it, so that waits until no less has been sent than is left.
    #[inline]
    pub fn drop_sent(&mut self, sent: usize) -> usize {
        let of_segments = sent.min(self.segments.len());
        if of_segments > 0 {
            self.segments.advance(of_segments);
        }
        let of_tail = sent - of_segments;
        if of_tail < self.tail.len() - of_tail {
            return of_segments;
        }
        self.tail.drain(..of_tail);
        sent
    }

    /// Moves the last `count` bytes, which are in the tail, to the position `at`.
    #[inline]
    pub(super) fn move_back(&mut self, count: usize, at: usize) {
        match at.checked_sub(self.segments.len()) {
            Some(in_tail) => self.tail[in_tail..].rotate_right(count),
            None => self.move_among_segments(count, at),
        }
    }

    #[cold]
    fn move_among_segments(&mut self, count: usize, at: usize) {
        let moved = self.tail.split_off(self.tail.len() - count);
        let mut behind = self.segments.split_off(at);
        self.segments.push(moved.into());
        self.segments.append(&mut behind);
    }

    /// Makes the tail a segment, so that another can follow it.
    fn seal(&mut self) {
        match self.tail.len() {
            0 => {}
            1..=LONGEST_COPIED => self.segments.push(self.tail.to_vec().into()),
            _ => self.segments.push(mem::take(&mut self.tail).into()),
        }
        self.tail.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text(bytes: &[u8]) -> Reply {
        let mut reply = Reply::default();
        reply.raw(bytes);
        reply
    }

    fn ready(reply: &Reply) -> Vec<u8> {
        reply.chunks().flatten().copied().collect()
    }

    #[test]
    fn shared_bytes_are_not_copied_and_are_counted_once() {
        const LEN: usize = 1 << 20;
        let bytes = SharedBytes::from(vec![7; LEN]);
        let address = bytes.as_ptr();
        let mut replies: Vec<_> = (0..4).map(|_| text(b"a")).collect();
        for (reply, bytes) in replies.iter_mut().zip(vec![bytes; 4]) {
            reply.share(bytes);
            assert_eq!(reply.chunks().nth(1).unwrap().as_ptr(), address);
        }
        while !replies.is_empty() {
            assert!(replies.iter().map(Reply::memory).sum::<usize>().abs_diff(LEN) < 1024);
            replies.pop();
        }
    }

    #[test]
    fn nothing_passes_a_placeholder_whichever_is_filled_first() {
        let mut reply = text(b"a");
        let first = reply.placeholder();
        reply.raw(b"c");
        let second = reply.placeholder();
        reply.raw(b"e");
        reply.fill(second, text(b"d"));
        assert_eq!(ready(&reply), b"a");
        assert_eq!(reply.drop_sent(1), 1);
        reply.fill(first, text(b"b"));
        assert_eq!(ready(&reply), b"bcde");
    }

    #[test]
    fn an_answer_whose_place_was_cleared_is_not_lost() {
        let mut reply = text(b"a");
        let placeholder = reply.placeholder();
        reply.clear();
        reply.fill(placeholder, text(b"b"));
        assert_eq!(reply.as_slice(), Some(&b"b"[..]));
    }

    proptest! {
        #[test]
        fn segments_behave_like_one_buffer(steps: Vec<(u8, Vec<u8>, usize)>) {
            let mut reply = Reply::default();
            let mut model = Vec::new();
            for (kind, bytes, number) in steps {
                let at = number % (model.len() + 1);
                match kind % 7 {
                    0 => {
                        reply.raw(&bytes);
                        model.extend(bytes);
                    }
                    1 => {
                        reply.share(bytes.clone().into());
                        model.extend(bytes);
                    }
                    2 => {
                        reply.truncate(at);
                        model.truncate(at);
                    }
                    3 => {
                        reply.raw(&bytes);
                        reply.move_back(bytes.len(), at);
                        model.splice(at..at, bytes);
                    }
                    4 => _ = model.drain(..reply.drop_sent(at)),
                    5 => {
                        let placeholder = reply.placeholder();
                        reply.raw(&bytes);
                        reply.fill(placeholder, text(b"answer"));
                        model.extend([&b"answer"[..], &bytes].concat());
                    }
                    _ => {
                        let mut other = Reply::default();
                        other.share(bytes.clone().into());
                        other.raw(b"end");
                        reply.take_from(&mut other);
                        prop_assert!(other.is_empty());
                        model.extend([&bytes[..], b"end"].concat());
                    }
                }
                prop_assert_eq!(reply.len(), model.len());
                prop_assert_eq!(&ready(&reply), &model);
            }
        }
    }
}
