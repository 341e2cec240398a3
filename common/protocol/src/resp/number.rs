//! Numbers as Redis reads and prints them.

use super::decimal::{Decimal, TENS};
use super::grisu;

/// Accepts only the one way to print the number: no `+`, no leading zeros, no blanks, no `-0`.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if digits.len() > 19 || !matches!(digits, [b'1'..=b'9', ..]) {
        return None;
    }
    let magnitude = digits
        .iter()
        .try_fold(0_u64, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))?;
    if negative { 0_i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// The text of a double.
pub struct Double {
    text: [u8; 48],
    len: usize,
}

impl Double {
    const EMPTY: Self = Self { text: [0; 48], len: 0 };

    /// As Redis replies it. It reads back as the same double, but is not always the shortest text that does.
    #[inline]
    pub fn new(number: f64) -> Self {
        const LARGEST_WHOLE: f64 = (1_u64 << 62) as f64;
        let mut double = Self::EMPTY;
        if number.is_nan() {
            double.push(b"nan");
            return double;
        }
        if number.is_sign_negative() {
            double.push(b"-");
        }
        match number.abs() {
            whole if whole <= LARGEST_WHOLE && whole as i64 as f64 == whole => double.push_integer(whole as i64),
            f64::INFINITY => double.push(b"inf"),
            other => double.push_as_redis(grisu::decimal(other)),
        }
        double
    }

    /// As C's `%.*g` prints it, for a precision from 1 to 17.
    pub fn rounded(number: f64, precision: usize) -> Self {
        let mut double = Self::EMPTY;
        if number.is_sign_negative() {
            double.push(b"-");
        }
        match number.abs() {
            whole if whole < TENS[precision] as f64 && whole as i64 as f64 == whole => {
                double.push_integer(whole as i64)
            }
            f64::INFINITY => double.push(b"inf"),
            other if other.is_nan() => double.push(b"nan"),
            other => double.push_as_c(Decimal::rounded(other, precision), precision),
        }
        double
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.text[..self.len]
    }

    fn push_as_redis(&mut self, decimal: Decimal) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(decimal.digits).as_bytes();
        let magnitude = decimal.exponent + digits.len() as i32 - 1;
        if (-6..8).contains(&decimal.exponent) || decimal.exponent < 0 && magnitude.abs() < 4 {
            self.push_positional(digits, magnitude);
        } else {
            self.push_scientific(digits, magnitude, 1);
        }
    }

    fn push_as_c(&mut self, decimal: Decimal, precision: usize) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(decimal.digits).as_bytes();
        let magnitude = decimal.exponent + digits.len() as i32 - 1;
        if (-4..precision as i32).contains(&magnitude) {
            self.push_positional(digits, magnitude);
        } else {
            self.push_scientific(digits, magnitude, 2);
        }
    }

    /// `magnitude` is the power of ten of the first digit.
    #[inline]
    fn push_positional(&mut self, digits: &[u8], magnitude: i32) {
        match usize::try_from(magnitude) {
            Ok(last_whole) if last_whole + 1 < digits.len() => {
                self.push(&digits[..=last_whole]);
                self.push(b".");
                self.push(&digits[last_whole + 1..]);
            }
            Ok(last_whole) => {
                self.push(digits);
                self.push_zeros(last_whole + 1 - digits.len());
            }
            Err(_) => {
                self.push(b"0.");
                self.push_zeros(magnitude.unsigned_abs() as usize - 1);
                self.push(digits);
            }
        }
    }

    /// The exponent takes at least `width` digits.
    fn push_scientific(&mut self, digits: &[u8], magnitude: i32, width: usize) {
        self.push_positional(digits, 0);
        self.push(if magnitude < 0 { b"e-" } else { b"e+" });
        let mut buffer = itoa::Buffer::new();
        let exponent = buffer.format(magnitude.unsigned_abs()).as_bytes();
        self.push_zeros(width.saturating_sub(exponent.len()));
        self.push(exponent);
    }

    #[inline]
    fn push_integer(&mut self, number: i64) {
        self.push(itoa::Buffer::new().format(number).as_bytes());
    }

    #[inline]
    fn push_zeros(&mut self, count: usize) {
        self.text[self.len..][..count].fill(b'0');
        self.len += count;
    }

    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.text[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_canonical_integers_parse() {
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "9223372036854775808", "-9223372036854775809"] {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text}");
        }
        for number in [0, -1, 42, i64::MAX, i64::MIN] {
            assert_eq!(parse_integer(number.to_string().as_bytes()), Some(number));
        }
    }

    #[test]
    fn doubles_are_laid_out_as_redis_does() {
        for text in [
            "0",
            "-0",
            "3",
            "-2.5",
            "0.1",
            "0.000001",
            "1e-7",
            "1.5e-7",
            "0.30000000000000004",
            "1e+30",
            "inf",
            "-inf",
            "4611686018427387904",
            "12345678901234567000",
            "1.2345678901234e+4",
            "1.7976931348623157e+308",
            "5e-324",
        ] {
            assert_eq!(Double::new(text.parse().unwrap()).as_bytes().escape_ascii().to_string(), text);
        }
    }

    #[test]
    fn the_digits_of_redis_are_not_always_the_shortest() {
        for (shortest, in_redis) in [
            ("1700000468.706092", "1.7000004687060919e+9"),
            ("0.347485839085414", "0.34748583908541397"),
            ("1700000004822.9062", "1700000004822.9063"),
            ("1e+23", "99999999999999990000000"),
            ("151017.12915039062", "1.5101712915039063e+5"),
            ("-2.5", "-2.5"),
            ("5.43230922487e-312", "5.43230922487e-312"),
            ("5e-324", "5e-324"),
            ("1.7976931348623157e+308", "1.7976931348623157e+308"),
        ] {
            let number = shortest.parse().unwrap();
            assert_eq!(Double::new(number).as_bytes(), in_redis.as_bytes());
        }
    }

    #[test]
    fn rounded_doubles_are_those_of_printf() {
        for (number, precision, text) in [
            (0.1, 17, "0.10000000000000001"),
            (1.5e-7, 17, "1.4999999999999999e-07"),
            (1e17, 17, "1e+17"),
            (-0.0, 17, "-0"),
            (0.0001, 14, "0.0001"),
            (999.9, 3, "1e+03"),
            (99.99, 3, "100"),
            (2.5, 1, "2"),
            (5e-324, 14, "4.9406564584125e-324"),
            (-f64::NAN, 1, "-nan"),
        ] {
            assert_eq!(Double::rounded(number, precision).as_bytes().escape_ascii().to_string(), text);
        }
    }

    proptest! {
        #[test]
        fn doubles_read_back(number in any::<f64>()) {
            prop_assert_eq!(str::from_utf8(Double::new(number).as_bytes()).unwrap().parse(), Ok(number));
        }
    }
}
