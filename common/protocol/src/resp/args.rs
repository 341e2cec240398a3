//! The words of one request, borrowed from the bytes that they arrived in.

use std::ops::{Index, Range};

use super::reply::{put_bulk, put_header};

/// A cheap view of some words. As an iterator it gives them up from the front.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    encoded: &'a [u8],
    words: &'a [Word],
}

/// Where a word stands within its request.
#[derive(Clone, Copy)]
pub(super) struct Word {
    pub start: usize,
    pub end: usize,
}

impl<'a> Args<'a> {
    #[inline]
    pub(super) fn new(encoded: &'a [u8], words: &'a [Word]) -> Self {
        Self { encoded, words }
    }

    /// The whole request as a RESP array, however few of its words this view shows.
    #[inline]
    pub fn encoded(&self) -> &'a [u8] {
        self.encoded
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.words.get(index).map(|word| &self.encoded[word.start..word.end])
    }

    /// Like indexing, but the word outlives this view.
    #[inline]
    pub fn at(&self, index: usize) -> &'a [u8] {
        let word = self.words[index];
        &self.encoded[word.start..word.end]
    }

    /// The words from `index` on.
    #[inline]
    pub fn from(&self, index: usize) -> Self {
        Self { encoded: self.encoded, words: &self.words[index..] }
    }

    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { encoded: self.encoded, words: &self.words[range] }
    }

    /// The words two at a time. An odd one at the end is left out.
    #[inline]
    pub fn pairs(self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {
        (0..self.words.len() / 2).map(move |pair| (self.at(2 * pair), self.at(2 * pair + 1)))
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.at(index)
    }
}

// Copying is the point: a caller looks ahead on a copy and keeps its own place.
#[allow(clippy::copy_iterator)]
impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let word = self.get(0)?;
        self.words = &self.words[1..];
        Some(word)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.words.len(), Some(self.words.len()))
    }
}

impl ExactSizeIterator for Args<'_> {}

impl std::fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.map(|word| word.escape_ascii().to_string())).finish()
    }
}

/// A request that owns its bytes: one that waits to run, or that a script puts together.
#[derive(Clone, Default)]
pub struct OwnedArgs {
    encoded: Vec<u8>,
    words: Vec<Word>,
}

impl OwnedArgs {
    pub fn new(words: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>) -> Self {
        let words = words.into_iter();
        let mut owned = Self::default();
        owned.begin(words.len());
        words.for_each(|word| owned.push(word.as_ref()));
        owned
    }

    /// Starts over, keeping the memory. Exactly `count` words must be pushed next.
    pub fn begin(&mut self, count: usize) {
        self.encoded.clear();
        self.words.clear();
        put_header(&mut self.encoded, b'*', count);
    }

    pub fn push(&mut self, word: &[u8]) {
        put_bulk(&mut self.encoded, word);
        let end = self.encoded.len() - 2;
        self.words.push(Word { start: end - word.len(), end });
    }

    /// How many bytes it has allocated.
    pub fn memory(&self) -> usize {
        self.encoded.capacity() + self.words.capacity() * size_of::<Word>()
    }

    pub fn args(&self) -> Args<'_> {
        Args::new(&self.encoded, &self.words)
    }
}

impl From<Args<'_>> for OwnedArgs {
    fn from(request: Args) -> Self {
        Self { encoded: request.encoded.to_vec(), words: request.words.to_vec() }
    }
}
