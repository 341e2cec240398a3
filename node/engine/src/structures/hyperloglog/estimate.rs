//! From registers to a count, by the improved estimator of Otmar Ertl's "New cardinality estimation algorithms for
//! HyperLogLog sketches" (2017).

use super::{INDEX_BITS, REGISTERS, Registers};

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
        // Neighbours tend to be equal, and would wait for one another at a single counter.
        let mut lanes = [[0; 64]; 8];
        for group in registers.as_chunks::<8>().0 {
            lanes.iter_mut().zip(group).for_each(|(lane, value)| lane[usize::from(value & 63)] += 1);
        }
        Self(std::array::from_fn(|value| lanes.iter().map(|lane| lane[value]).sum()))
    }

    #[inline]
    pub fn add(&mut self, value: u8, registers: usize) {
        self.0[usize::from(value)] += registers as u32;
    }

    pub fn estimate(&self) -> i64 {
        let (all, holding) = (REGISTERS as f64, |value: usize| f64::from(self.0[value]));
        let saturated = all * tau((all - holding(SATURATED)) / all);
        let sum = (1..SATURATED).rfold(saturated, |sum, value| (sum + holding(value)) * 0.5);
        (std::f64::consts::LOG2_E / 2.0 * all * all / (sum + all * sigma(holding(0) / all))).round() as i64
    }
}

fn sigma(share: f64) -> f64 {
    if share == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (share, 0.5);
    converge(share, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

fn tau(share: f64) -> f64 {
    if share == 0.0 || share == 1.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (share, 1.0);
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
