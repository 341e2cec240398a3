//! The dense encoding: six bits a register, from the lowest bit of the first byte up.

use super::{REGISTERS, Registers};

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

/// From eight registers in six bytes to a byte each, a word's fields are halved three times. Each step has the mask
/// of the lower halves, and the offset of the upper halves before and after.
const STEPS: [(u64, u32, u32); 3] = [(0xFF_FFFF, 24, 32), (0xFFF_0000_0FFF, 12, 16), (0x3F_003F_003F_003F, 6, 8)];

pub fn merge_into(body: &[u8], registers: &mut Registers) {
    for (packed, registers) in body.as_chunks::<96>().0.iter().zip(registers.as_chunks_mut::<128>().0) {
        // Spreading a block first lets both loops run on vectors.
        let spread: [[u8; 8]; 16] = std::array::from_fn(|group| {
            let mut word = [0; 8];
            word[..6].copy_from_slice(&packed[6 * group..][..6]);
            let spread = |word: u64, &(mask, tight, loose)| word & mask | (word >> tight & mask) << loose;
            STEPS.iter().fold(u64::from_le_bytes(word), spread).to_le_bytes()
        });
        registers.iter_mut().zip(spread.as_flattened()).for_each(|(register, &value)| *register = value.max(*register));
    }
}

/// No register is over 63.
pub fn pack(registers: &Registers, body: &mut [u8]) {
    for (registers, packed) in registers.as_chunks().0.iter().zip(body.as_chunks_mut::<6>().0) {
        let squeeze = |word: u64, &(mask, tight, loose)| word & mask | (word >> loose & mask) << tight;
        packed.copy_from_slice(&STEPS.iter().rfold(u64::from_le_bytes(*registers), squeeze).to_le_bytes()[..6]);
    }
}
