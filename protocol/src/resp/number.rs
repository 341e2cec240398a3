//! Numbers as Redis reads and prints them.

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
            other => double.push_digits(other),
        }
        double
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.text[..self.len]
    }

    fn push_digits(&mut self, number: f64) {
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

        // The number is 0.DIGITS times ten to the `point`.
        let point =
            exponent.parse::<isize>().expect("zmij prints an exponent") + whole.len() as isize - leading as isize;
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

    proptest! {
        #[test]
        fn doubles_read_back(number in any::<f64>()) {
            prop_assert_eq!(str::from_utf8(Double::new(number).as_bytes()).unwrap().parse(), Ok(number));
        }
    }
}
