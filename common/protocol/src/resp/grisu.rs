//! Grisu2, from Loitsch's "Printing Floating-Point Numbers Quickly and Accurately with Integers", as Redis applies it.
//!
//! It scales the interval of the reals that round to a double by a power of ten, in 64-bit arithmetic, and takes digits
//! until they lie within it. Its rounding errors decide some of the digits, so it takes Redis's very choice of
//! powers to give its text.

/// `mantissa` times two to the `exponent`.
#[derive(Clone, Copy)]
struct Float {
    mantissa: u64,
    exponent: i32,
}

const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Of ten, each rounded to 64 bits.
static POWERS: [Float; 87] = {
    let mut powers = [Float { mantissa: 0, exponent: 0 }; 87];
    let mut index = 0;
    while index < powers.len() {
        powers[index] = power_of_ten(FIRST_POWER + POWER_STEP * index as i32);
        index += 1;
    }
    powers
};

const fn power_of_ten(mut power: i32) -> Float {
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
    Float { mantissa: ((mantissa + (1 << 55)) >> 56) as u64, exponent: exponent + 56 }
}

/// A positive, finite number as an integer and the power of ten to multiply that by.
pub fn decimal(number: f64) -> (u64, isize) {
    let Interval { low, value, high, exponent } = Interval::around(number);
    let (power, scale) = scale_for(exponent);
    let scaled = |mantissa: u64| (u128::from(mantissa) * u128::from(scale.mantissa) + (1 << 63)) >> 64;
    // Each end may be off by one, so the interval is narrowed by that.
    let high = scaled(high) - 1;
    let mut width = high - (scaled(low) + 1);
    let mut distance = high - scaled(value);

    // Digits come from the upper end. `unit` is what a one in the place of the next digit is worth.
    let one = 1_u128 << -(exponent + scale.exponent + 64);
    let mut place = (high / one).ilog10() as i32;
    let mut unit = one * 10_u128.pow(place as u32);
    let mut rest = high;
    let mut digits = 0;
    loop {
        digits = 10 * digits + (rest / unit) as u64;
        rest %= unit;
        if rest < width || rest == width && place >= 0 {
            break;
        }
        if place > 0 {
            unit /= 10;
        } else {
            rest *= 10;
            width *= 10;
            distance *= 10;
        }
        place -= 1;
    }
    // The last digit goes down for as long as that stays within the interval and comes closer to the number.
    while rest < distance && width - rest >= unit && 2 * (distance - rest) > unit {
        digits -= 1;
        rest += unit;
    }
    (digits, (place - power) as isize)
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
        const HIDDEN_BIT: u64 = 1 << 52;
        let fraction = number.to_bits() % HIDDEN_BIT;
        let (mantissa, exponent) = match (number.to_bits() / HIDDEN_BIT) as i32 {
            0 => (fraction, -1074),
            biased => (HIDDEN_BIT + fraction, biased - 1075),
        };
        let shift = mantissa.leading_zeros();
        let value = mantissa << shift;
        let half_step = 1 << (shift - 1);
        // Below a power of two, doubles are twice as dense.
        let low = value - if mantissa == HIDDEN_BIT { half_step / 2 } else { half_step };
        Self { low, value, high: value + half_step, exponent: exponent - shift as i32 }
    }
}

/// A power of ten, and its value, that leaves a mantissa with this exponent from 32 to 60 bits after the point.
fn scale_for(exponent: i32) -> (i32, Float) {
    // Two powers may fit. Redis comes from this estimate, and takes the first that it meets.
    let estimate = (f64::from(-(exponent + POWERS.len() as i32)) * std::f64::consts::LOG10_2) as i32;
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
