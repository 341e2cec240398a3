//! A member's bytes, whether the set keeps them or keeps the number that they spell.

use std::hash::{Hash, Hasher};
use std::ops::Deref;

#[derive(Clone, Copy, Debug)]
pub enum Member<'a> {
    Text(&'a [u8]),
    Digits { digits: [u8; 20], len: u8 },
}

impl From<i64> for Member<'_> {
    #[inline]
    fn from(number: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; 20]);
        let text = buffer.format(number).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Digits { digits, len: text.len() as u8 }
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::Digits { digits, len } => &digits[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for Member<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Member<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Member<'_> {}

impl Hash for Member<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self);
    }
}
