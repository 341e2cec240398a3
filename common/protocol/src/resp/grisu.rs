//! Grisu2, from Loitsch's "Printing Binarying-Point Numbers Quickly and Accurately with Integers", as Redis applies it.
//!
//! It scales the interval of the reals that round to a double by a power of ten, in 64-bit arithmetic, and takes digits
//! until they lie within it. Its rounding errors decide some of the digits, so it takes Redis's very choice of
//! powers to give its text.

use super::decimal::{Binary, Decimal, HIDDEN_BIT, TENS, log10_of_two_to_the};

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Of ten, each rounded to 64 bits.
static POWERS: [Binary; 87] = {
    let mut powers = [Binary { mantissa: 0, exponent: 0 }; 87];
    let mut index = 0;
    while index < powers.len() {
        powers[index] = power_of_ten(FIRST_POWER + POWER_STEP * index as i32);
        index += 1;
    }
    powers
};

const fn power_of_ten(mut power: i32) -> Binary {
    /// Above 120 bits, which are enough that no error reaches the 64 that are kept.
    const SPARE_BITS: i32 = 8;
    let mut mantissa = 1_u128 << 119;
    let mut exponent = -119;
    while power != 0 {
        mantissa = if power > 0 { mantissa * 10 } else { mantissa / 10 };
        power -= power.signum();
        let excess = SPARE_BITS - mantissa.leading_zeros() as i32;
        mantissa = if excess > 0 { mantissa >> excess } else { mantissa << -excess };
        exponent += excess;
    }
    Binary { mantissa: ((mantissa + (1 << 55)) >> 56) as u64, exponent: exponent + 56 }
}

/// Of a positive, finite number.
///
/// Grisu2 takes one digit after another from the interval's upper end. That can end in only two ways, so this goes
/// straight there. Take the last place whose unit is wider than the interval. The interval holds at most one multiple of
/// that unit, and every shorter decimal in it is that same number. If it holds none, the next place is the last.
pub fn decimal(number: f64) -> Decimal {
    let scaled = Scaled::new(number);
    let places = scaled.places_wider_than_interval();

    let cut = scaled.cut(places);
    if cut.rest <= cut.width {
        let short = Decimal { digits: cut.digits, exponent: -places }.without_trailing_zeros();
        // Redis counts the lower end as part of the interval only until it has passed the point.
        if cut.rest < cut.width || short.exponent >= 0 {
            return Decimal { exponent: short.exponent - scaled.power, ..short };
        }
    }

    let Cut { mut digits, mut rest, unit, width, distance } = scaled.cut(places + 1);
    // The last digit goes down for as long as that stays within the interval and comes closer to the number.
    while rest < distance && width - rest >= unit && 2 * (distance - rest) > unit {
        digits -= 1;
        rest += unit;
    }
    Decimal { digits, exponent: -(places + 1) - scaled.power }
}

/// An [`Interval`] times ten to the `power`, in fixed point.
struct Scaled {
    high: u64,
    /// From `high` down to the lower end.
    width: u64,
    /// From `high` down to the number.
    distance: u64,
    fraction_bits: u32,
    power: i32,
}

/// The upper end of an interval, cut off after some digit. All but the digits are measured alike.
struct Cut {
    digits: u64,
    /// What was cut off.
    rest: u128,
    /// What a one in the last digit is worth.
    unit: u128,
    width: u128,
    distance: u128,
}

impl Scaled {
    #[inline]
    fn new(number: f64) -> Self {
        let Interval { low, value, high, exponent } = Interval::around(number);
        let (power, scale) = scale_for(exponent);
        let scaled = |mantissa: u64| ((u128::from(mantissa) * u128::from(scale.mantissa) + (1 << 63)) >> 64) as u64;
        // Each end may be off by one, so the interval is narrowed by that.
        let high = scaled(high) - 1;
        Self {
            high,
            width: high - (scaled(low) + 1),
            distance: high - scaled(value),
            fraction_bits: (exponent + scale.exponent + 64).unsigned_abs(),
            power,
        }
    }

    /// How many places after the point have a unit that is wider than the interval. Only for a subnormal number can
    /// that be negative, which means a place before the point.
    #[inline]
    fn places_wider_than_interval(&self) -> i32 {
        if let whole @ 1.. = self.width >> self.fraction_bits {
            return -1 - whole.ilog10() as i32;
        }
        // The width's bits leave two answers, and the higher one is tried.
        let places = log10_of_two_to_the((self.fraction_bits - self.width.ilog2()) as i32);
        places - i32::from((self.width * TENS[places as usize]) >> self.fraction_bits != 0)
    }

    /// After so many places behind the point.
    #[inline(always)]
    fn cut(&self, places: i32) -> Cut {
        let [high, width, distance] = [self.high, self.width, self.distance].map(u128::from);
        let one = 1 << self.fraction_bits;
        let factor = u128::from(TENS[places.unsigned_abs() as usize]);
        if places < 0 {
            let unit = one * factor;
            return Cut { digits: (high / unit) as u64, rest: high % unit, unit, width, distance };
        }
        let high = high * factor;
        let digits = (high >> self.fraction_bits) as u64;
        Cut { digits, rest: high & (one - 1), unit: one, width: width * factor, distance: distance * factor }
    }
}

/// A double and the points halfway to its neighbours, all times two to the `exponent`. `high` fills its 64 bits.
struct Interval {
    low: u64,
    value: u64,
    high: u64,
    exponent: i32,
}

impl Interval {
    fn around(number: f64) -> Self {
        let Binary { mantissa, exponent } = Binary::new(number);
        let shift = mantissa.leading_zeros();
        let value = mantissa << shift;
        let half_step = 1 << (shift - 1);
        // Below a power of two, doubles are twice as dense.
        let low = value - if mantissa == HIDDEN_BIT { half_step / 2 } else { half_step };
        Self { low, value, high: value + half_step, exponent: exponent - shift as i32 }
    }
}

/// A power of ten, and its value, that leaves a mantissa with this exponent from 32 to 60 bits after the point.
#[inline]
fn scale_for(exponent: i32) -> (i32, Binary) {
    // Two powers may fit. Redis comes from this estimate, and takes the first that it meets.
    let bits = -(exponent + POWERS.len() as i32);
    let estimate = bits.signum() * log10_of_two_to_the(bits.abs());
    let mut index = (estimate - FIRST_POWER) / POWER_STEP;
    loop {
        let scale = POWERS[index as usize];
        match -(exponent + scale.exponent + 64) {
            ..32 => index -= 1,
            32..=60 => return (FIRST_POWER + POWER_STEP * index, scale),
            _ => index += 1,
        }
    }
}
