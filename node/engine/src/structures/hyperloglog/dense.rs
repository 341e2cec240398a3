//! The dense encoding: six bits a register, from the lowest bit of the first byte up.

use super::{REGISTERS, Registers};
use crate::structures::vectors::with_wide_vectors;

pub const SIZE: usize = REGISTERS * 6 / 8;

#[inline]
pub fn get(body: &[u8], index: usize) -> u8 {
    let [low, middle, high] = body.as_chunks().0[index / 4];
    (u32::from_le_bytes([low, middle, high, 0]) >> (index % 4 * 6)) as u8 & 63
}

#[inline]
pub fn set(body: &mut [u8], index: usize, value: u8) {
    let change = (u32::from(get(body, index) ^ value) << (index % 4 * 6)).to_le_bytes();
    body.as_chunks_mut::<3>().0[index / 4].iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
}

pub fn merge_into(body: &[u8], registers: &mut Registers) {
    // As a function's parameters, the two are known not to overlap.
    #[inline(always)]
    fn merge(body: &[u8], registers: &mut Registers) {
        for (&[low, middle, high], registers) in body.as_chunks().0.iter().zip(registers.as_chunks_mut::<4>().0) {
            let values = [low & 63, (low >> 6 | middle << 2) & 63, (middle >> 4 | high << 4) & 63, high >> 2];
            registers.iter_mut().zip(&values).for_each(|(register, &value)| *register = value.max(*register));
        }
    }
    with_wide_vectors(
        #[inline(always)]
        || merge(body, registers),
    );
}

/// No register is over 63.
pub fn pack(registers: &Registers, body: &mut [u8]) {
    with_wide_vectors(
        #[inline(always)]
        || {
            for ([first, second, third, fourth], bytes) in registers.as_chunks().0.iter().zip(body.as_chunks_mut().0) {
                *bytes = [first | second << 6, second >> 2 | third << 4, third >> 4 | fourth << 2];
            }
        },
    );
}
