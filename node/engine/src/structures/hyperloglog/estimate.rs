//! From registers to a count, by the improved estimator of Otmar Ertl's "New cardinality estimation algorithms for
//! HyperLogLog sketches" (2017).

use super::{INDEX_BITS, REGISTERS, Registers};
use crate::structures::vectors::with_wide_vectors;

/// What a register holds once it has seen a hash of nothing but zeros.
const SATURATED: usize = 65 - INDEX_BITS as usize;

/// How many registers hold each value.
pub struct Histogram([u32; 64]);

impl Default for Histogram {
    fn default() -> Self {
        Self([0; 64])
    }
}

impl Histogram {
    pub fn of(registers: &Registers) -> Self {
        // A few values near one another fill nearly all registers, so a pass of vectors for each beats counting singly.
        with_wide_vectors(
            #[inline(always)]
            || {
                let mut histogram = Self::default();
                let mut left = REGISTERS as u32;
                for (value, count) in (0..).zip(&mut histogram.0) {
                    *count = if left == 0 { break } else { count_of(value, registers) };
                    left -= *count;
                }
                histogram
            },
        )
    }

    #[inline]
    pub fn add(&mut self, value: u8, registers: usize) {
        self.0[usize::from(value)] += registers as u32;
    }

    pub fn estimate(&self) -> i64 {
        let all = REGISTERS as f64;
        let holding = |value: usize| f64::from(self.0[value]);
        let saturated = all * tau((all - holding(SATURATED)) / all);
        let sum = (1..SATURATED).rfold(saturated, |sum, value| (sum + holding(value)) * 0.5);
        (std::f64::consts::LOG2_E / 2.0 * all * all / (sum + all * sigma(holding(0) / all))).round() as i64
    }
}

#[inline(always)]
fn count_of(value: u8, registers: &Registers) -> u32 {
    // So many lanes that none can overflow.
    let mut lanes = [0_u8; REGISTERS / 128];
    for row in registers.as_chunks::<{ REGISTERS / 128 }>().0 {
        lanes.iter_mut().zip(row).for_each(|(lane, &register)| *lane += u8::from(register == value));
    }
    lanes.iter().map(|&lane| u32::from(lane)).sum()
}

fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let mut power = share;
    let mut weight = 0.5;
    converge(share, || {
        power *= power;
        weight *= 2.0;
        power * weight
    })
}

fn tau(share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let mut root = share;
    let mut weight = 1.0;
    let sum = converge(1.0 - share, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -(1.0 - root).powi(2) * weight
    });
    sum / 3.0
}

/// Adds terms until they make no difference.
fn converge(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}
