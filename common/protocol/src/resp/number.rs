//! Numbers as Redis reads and prints them.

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

/// The shortest text that reads back as the same double, laid out as Redis does it.
pub struct Double {
    text: [u8; 48],
    len: usize,
}

impl Double {
    const LARGEST_WHOLE: f64 = (1_u64 << 62) as f64;

    #[inline]
    pub fn new(number: f64) -> Self {
        Self::with(number, Self::push_shortest)
    }

    /// With the very digits of Redis, which for about one double in a thousand are not the shortest. It is slower, so it
    /// is for text that becomes data.
    #[inline]
    pub fn as_in_redis(number: f64) -> Self {
        Self::with(number, Self::push_grisu)
    }

    /// `push_digits` gets what is neither a small whole number nor a word, without its sign.
    #[inline]
    fn with(number: f64, push_digits: fn(&mut Self, f64)) -> Self {
        let mut double = Self { text: [0; 48], len: 0 };
        if number.is_nan() {
            double.push(b"nan");
            return double;
        }
        if number.is_sign_negative() {
            double.push(b"-");
        }
        match number.abs() {
            f64::INFINITY => double.push(b"inf"),
            whole if whole <= Self::LARGEST_WHOLE && whole as i64 as f64 == whole => {
                double.push(itoa::Buffer::new().format(whole as i64).as_bytes());
            }
            other => push_digits(&mut double, other),
        }
        double
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.text[..self.len]
    }

    fn push_grisu(&mut self, number: f64) {
        let (significand, exponent) = grisu::decimal(number);
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(significand).as_bytes();
        self.lay_out(digits, exponent + digits.len() as isize);
    }

    fn push_shortest(&mut self, number: f64) {
        let mut buffer = zmij::Buffer::new();
        let printed = buffer.format_finite(number);
        let (mantissa, exponent) = printed.split_once('e').unwrap_or((printed, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut joined = Self { text: [0; 48], len: 0 };
        joined.push(whole.as_bytes());
        joined.push(fraction.as_bytes());
        let padded = joined.as_bytes();
        let leading = padded.iter().take_while(|&&digit| digit == b'0').count();
        let trailing = padded.iter().rev().take_while(|&&digit| digit == b'0').count();
        let digits = &padded[leading..padded.len() - trailing];
        let exponent = exponent.parse::<isize>().expect("zmij prints an exponent");
        self.lay_out(digits, exponent + whole.len() as isize - leading as isize);
    }

    /// The number is 0.DIGITS times ten to the `point`.
    fn lay_out(&mut self, digits: &[u8], point: isize) {
        let zeros_after = point - digits.len() as isize;
        if (0..8).contains(&zeros_after) {
            self.push(digits);
            self.push(&b"0000000"[..zeros_after as usize]);
        } else if zeros_after < 0 && (zeros_after > -7 || (point - 1).abs() < 4) {
            let (before, after) = digits.split_at(point.max(0) as usize);
            self.push(if before.is_empty() { b"0" } else { before });
            self.push(&b".000000"[..1 + point.min(0).unsigned_abs()]);
            self.push(after);
        } else {
            self.push(&digits[..1]);
            if digits.len() > 1 {
                self.push(b".");
                self.push(&digits[1..]);
            }
            self.push(if point > 0 { b"e+" } else { b"e" });
            self.push(itoa::Buffer::new().format(point - 1).as_bytes());
        }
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
            ("-2.5", "-2.5"),
            ("5e-324", "5e-324"),
            ("1.7976931348623157e+308", "1.7976931348623157e+308"),
        ] {
            let number = shortest.parse().unwrap();
            assert_eq!(Double::new(number).as_bytes(), shortest.as_bytes());
            assert_eq!(Double::as_in_redis(number).as_bytes(), in_redis.as_bytes());
        }
    }

    proptest! {
        #[test]
        fn doubles_read_back(number in any::<f64>()) {
            for double in [Double::new(number), Double::as_in_redis(number)] {
                prop_assert_eq!(str::from_utf8(double.as_bytes()).unwrap().parse(), Ok(number));
            }
        }
    }
}
