//! A signed integer in no more bytes than it needs, the lowest first. Its width is kept elsewhere.

use std::ops::Deref;

pub struct ShortInteger {
    bytes: [u8; 8],
    width: usize,
}

impl ShortInteger {
    /// From 1 to 8.
    #[inline]
    pub fn width_of(number: i64) -> usize {
        (64 - (number ^ number >> 63).leading_zeros() as usize) / 8 + 1
    }

    #[inline]
    pub fn with_width(number: i64, width: usize) -> Self {
        Self { bytes: number.to_le_bytes(), width }
    }

    /// The one at the start of `bytes`. It is quicker if more bytes follow.
    #[inline]
    pub fn read(bytes: &[u8], width: usize) -> i64 {
        let word = match bytes.first_chunk() {
            Some(word) => i64::from_le_bytes(*word),
            None => bytes[..width].iter().rfold(0, |word, &byte| word << 8 | i64::from(byte)),
        };
        let spare_bits = 64 - 8 * width;
        word << spare_bits >> spare_bits
    }
}

impl Deref for ShortInteger {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.width]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_width_holds_its_whole_range() {
        for width in 1..=8 {
            let most = i64::MAX >> (64 - 8 * width);
            for number in [most, -most - 1] {
                let short = ShortInteger::with_width(number, ShortInteger::width_of(number));
                assert_eq!(short.len(), width);
                assert_eq!(ShortInteger::read(&short, width), number);
                assert_eq!(ShortInteger::read(&[&short[..], &[0x55; 8]].concat(), width), number);
            }
        }
    }
}
