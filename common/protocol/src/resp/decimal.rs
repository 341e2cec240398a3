//! The decimal digits of a double, before they are laid out.

/// The powers of ten that fit in 64 bits.
pub const TENS: [u64; 20] = {
    let mut tens = [1; 20];
    let mut index = 1;
    while index < tens.len() {
        tens[index] = 10 * tens[index - 1];
        index += 1;
    }
    tens
};

/// The bit above a double's fraction, which a normal number has and does not store.
pub const HIDDEN_BIT: u64 = 1 << 52;

/// Rounded down. The fraction is near enough to log10(2) for every exponent that a double has.
#[inline]
pub fn log10_of_two_to_the(exponent: i32) -> i32 {
    (exponent * 78_913) >> 18
}

/// `mantissa` times two to the `exponent`.
#[derive(Clone, Copy)]
pub struct Binary {
    pub mantissa: u64,
    pub exponent: i32,
}

impl Binary {
    /// Of a positive, finite number.
    #[inline]
    pub fn new(number: f64) -> Self {
        let fraction = number.to_bits() % HIDDEN_BIT;
        match (number.to_bits() / HIDDEN_BIT) as i32 {
            0 => Self { mantissa: fraction, exponent: -1074 },
            biased => Self { mantissa: HIDDEN_BIT + fraction, exponent: biased - 1075 },
        }
    }
}

/// `digits` times ten to the `exponent`.
#[derive(Debug, PartialEq, Eq)]
pub struct Decimal {
    pub digits: u64,
    pub exponent: i32,
}

impl Decimal {
    /// A positive, finite number to at most `precision` digits, of which there may be up to 17. A tie goes to even.
    pub fn rounded(number: f64, precision: usize) -> Self {
        Self::rounded_in_128_bits(number, precision)
            .unwrap_or_else(|| Self::rounded_by_std(number, precision))
            .without_trailing_zeros()
    }

    /// The quick way, for numbers of everyday size.
    fn rounded_in_128_bits(number: f64, precision: usize) -> Option<Self> {
        let Binary { mantissa, exponent } = Binary::new(number);
        let fraction_bits = u32::try_from(-exponent).ok().filter(|bits| (1..u128::BITS).contains(bits))?;
        let scaled = |places: i32| Some(u128::from(mantissa) * u128::from(*TENS.get(usize::try_from(places).ok()?)?));

        // The number is at least ten to this, and less than a hundred times that.
        let magnitude = log10_of_two_to_the(exponent + HIDDEN_BIT.ilog2() as i32);
        let mut places = precision as i32 - 1 - magnitude;
        if scaled(places)? >> fraction_bits >= TENS[precision].into() {
            places -= 1;
        }
        let exact = scaled(places)?;
        let digits = (exact >> fraction_bits) as u64;
        let rest = exact & ((1 << fraction_bits) - 1);
        let half = 1 << (fraction_bits - 1);
        let rounds_up = rest > half || rest == half && digits % 2 == 1;
        Some(Self { digits: digits + u64::from(rounds_up), exponent: -places })
    }

    fn rounded_by_std(number: f64, precision: usize) -> Self {
        let places = precision - 1;
        let text = format!("{number:.places$e}");
        let (mantissa, exponent) = text.split_once('e').expect("it was printed with an exponent");
        let digits =
            mantissa.bytes().filter(u8::is_ascii_digit).fold(0, |sum, digit| 10 * sum + u64::from(digit - b'0'));
        Self { digits, exponent: exponent.parse::<i32>().expect("an exponent is a number") - places as i32 }
    }

    #[inline]
    pub fn without_trailing_zeros(mut self) -> Self {
        for zeros in [8, 4, 2, 1] {
            while self.digits.is_multiple_of(TENS[zeros]) {
                self.digits /= TENS[zeros];
                self.exponent += zeros as i32;
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn both_ways_of_rounding_agree(mantissa in 1..1_u64 << 53, spare_bits in 0..53_i32, exponent in -90..10) {
            // Short mantissas make ties.
            let number = ((mantissa >> spare_bits) | 1) as f64 * 2_f64.powi(exponent + spare_bits);
            for precision in 1..=17 {
                let expected = Decimal::rounded_by_std(number, precision).without_trailing_zeros();
                prop_assert_eq!(Decimal::rounded(number, precision), expected);
            }
        }
    }
}
