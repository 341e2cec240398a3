//! Bytes as a row of bits. Bit 0 is the highest of the first byte, and all bits past the end are zero.

use std::ops::Range;

use super::vectors::with_wide_vectors;

/// The `width` bits from `offset` on, which are at most 64, as a number.
#[inline]
pub fn get(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let (span, shift) = span_of(offset, width);
    let window = span.fold(0, |window: u128, at| window << 8 | u128::from(bytes.get(at).copied().unwrap_or(0)));
    (window >> shift) as u64 & mask(width)
}

/// Overwrites those bits, which must exist, with the lowest of `number`.
#[inline]
pub fn set(bytes: &mut [u8], offset: usize, width: usize, number: u64) {
    let (span, shift) = span_of(offset, width);
    let mut chosen = u128::from(mask(width)) << shift;
    let mut window = u128::from(number) << shift;
    for byte in bytes[span].iter_mut().rev() {
        *byte = *byte & !chosen as u8 | (window & chosen) as u8;
        (chosen, window) = (chosen >> 8, window >> 8);
    }
}

/// How many bits of `range` are one.
pub fn count(bytes: &[u8], range: Range<usize>) -> usize {
    let (head, whole, tail) = split(range);
    let in_whole_bytes = with_wide_vectors(
        #[inline(always)]
        || count_ones(&bytes[whole]),
    );
    in_whole_bytes + head.chain(tail).filter(|&bit| get(bytes, bit, 1) == 1).count()
}

/// The first bit of `range` that is `wanted`.
pub fn find(bytes: &[u8], range: Range<usize>, wanted: bool) -> Option<usize> {
    const BLOCK: usize = 128;
    let (head, whole, _) = split(range.clone());
    let unwanted = if wanted { 0 } else { u8::MAX };
    let is_passed = |block: &&[u8; BLOCK]| block.iter().fold(0, |found, byte| found | byte ^ unwanted) == 0;
    let mut passed = bytes[whole.clone()].as_chunks().0.iter().take_while(is_passed).count() * BLOCK;
    passed += bytes[whole.clone()][passed..].iter().take_while(|&&byte| byte == unwanted).count();
    head.clone().chain(head.end + 8 * passed..range.end).find(|&bit| get(bytes, bit, 1) == u64::from(wanted))
}

/// The bits before the first whole byte, the whole bytes, and the bits after them.
fn split(bits: Range<usize>) -> (Range<usize>, Range<usize>, Range<usize>) {
    let head_end = bits.start.next_multiple_of(8).min(bits.end);
    let tail_start = (bits.end / 8 * 8).max(head_end);
    (bits.start..head_end, head_end / 8..tail_start / 8, tail_start..bits.end)
}

/// The bytes that hold some bits, and how many bits of the last byte follow them.
#[inline]
fn span_of(offset: usize, width: usize) -> (Range<usize>, usize) {
    let end = (offset + width).div_ceil(8);
    (offset / 8..end, 8 * end - offset - width)
}

#[inline]
fn mask(width: usize) -> u64 {
    u64::MAX >> (64 - width)
}

#[inline(always)]
fn count_ones(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks();
    let in_words: usize = words.iter().map(|word| u64::from_ne_bytes(*word).count_ones() as usize).sum();
    in_words + rest.iter().map(|byte| byte.count_ones() as usize).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn bytes_behave_like_a_row_of_bits(
            background: bool,
            (offset, width, number) in (0..2300_usize, 1..=64_usize, any::<u64>()),
            (start, len) in (0..2400_usize, prop_oneof![0..20_usize, 0..2400_usize]),
        ) {
            let (mut bytes, mut model) = ([if background { u8::MAX } else { 0 }; 300], [background; 2400]);
            set(&mut bytes, offset, width, number);
            (0..width).for_each(|bit| model[offset + bit] = number >> (width - 1 - bit) & 1 == 1);
            let range = start..model.len().min(start + len);
            prop_assert_eq!(get(&bytes, offset, width), number & mask(width));
            prop_assert_eq!(count(&bytes, range.clone()), range.clone().filter(|&bit| model[bit]).count());
            for wanted in [false, true] {
                prop_assert_eq!(find(&bytes, range.clone(), wanted), range.clone().find(|&bit| model[bit] == wanted));
            }
        }
    }
}
