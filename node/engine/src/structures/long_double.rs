//! The 80-bit floats in which Redis does INCRBYFLOAT, so that 0.1 plus 0.2 is 0.3 here too.

use std::fmt;

use picket_commands::parse::hexadecimal;
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

const MAX_TEXT: usize = 5 * 1024;
const DECIMALS: usize = 17;

#[derive(Clone, Copy)]
pub struct LongDouble(X87DoubleExtended);

impl LongDouble {
    /// It may be infinite if it is spelled so, and is never NaN.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT)?;
        if let Some(number) = hexadecimal(text) {
            return Some(Self(number)).filter(|number| number.is_finite());
        }
        let near: f64 = text.parse().ok().filter(|near: &f64| !near.is_nan())?;
        if !text.contains(|letter: char| letter.is_ascii_digit()) {
            return Some(Self(if near < 0.0 { -X87DoubleExtended::INFINITY } else { X87DoubleExtended::INFINITY }));
        }
        let parsed = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
        let is_out_of_range = parsed.value.is_infinite() || parsed.value.is_zero() && parsed.status != Status::OK;
        (!is_out_of_range).then_some(Self(parsed.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// `None` unless the sum is finite.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self((self.0 + other.0).value)).filter(|sum| sum.is_finite())
    }
}

/// A finite number to 17 decimals, without the zeros at the end.
impl fmt::Display for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The number is `significand` times two to the `exponent`.
        let bits = self.0.to_bits();
        let significand = bits as u64;
        let exponent = (bits >> 64 & 0x7FFF) as i32 - 16383 - 63;
        let digits = match u32::try_from(-exponent) {
            Ok(shift) => {
                format!("{:018}", shift_rounding(u128::from(significand) * 10_u128.pow(DECIMALS as u32), shift))
            }
            Err(_) => doubled(significand, exponent.unsigned_abs()) + &"0".repeat(DECIMALS),
        };
        let (whole, decimals) = digits.split_at(digits.len() - DECIMALS);
        let decimals = decimals.trim_end_matches('0');
        let sign = if self.0.is_negative() && (whole, decimals) != ("0", "") { "-" } else { "" };
        write!(f, "{sign}{whole}{}{decimals}", if decimals.is_empty() { "" } else { "." })
    }
}

/// Ties go to the even number.
fn shift_rounding(number: u128, shift: u32) -> u128 {
    if shift == 0 || shift >= 127 {
        return number.unbounded_shr(shift);
    }
    (number + (1 << (shift - 1)) - 1 + (number >> shift & 1)) >> shift
}

/// The digits of `number` doubled so many `times`.
fn doubled(number: u64, mut times: u32) -> String {
    const BASE: u128 = 10_u128.pow(18);
    let mut limbs = vec![u128::from(number)];
    while times > 0 {
        let shift = times.min(32);
        let mut carry = 0;
        for limb in &mut limbs {
            let value = (*limb << shift) + carry;
            (carry, *limb) = (value / BASE, value % BASE);
        }
        limbs.extend((carry > 0).then_some(carry));
        times -= shift;
    }
    limbs.iter().rev().map(|limb| format!("{limb:018}")).collect::<String>().trim_start_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(first: &str, second: &str) -> Option<String> {
        let [first, second] = [first, second].map(|text| LongDouble::parse(text.as_bytes()));
        first?.checked_add(second?).map(|sum| sum.to_string())
    }

    #[test]
    fn sums_print_as_in_redis() {
        for (first, second, expected) in [
            ("0.1", "0.2", "0.3"),
            ("10.50", "-0.5", "10"),
            ("5.0e3", "2.0e2", "5200"),
            ("-1e-30", "0", "0"),
            ("0x10", "-0X1.8P1", "13"),
            ("-.25", "0", "-0.25"),
            ("1e30", "0", "1000000000000000000024696061952"),
        ] {
            assert_eq!(sum(first, second).as_deref(), Some(expected));
        }
    }

    #[test]
    fn what_is_not_a_finite_number_is_refused() {
        for text in ["", " 1", "1 ", "nan", "inf", "1e5000", "1e-5000", "1e99999999999999999999", "abc"] {
            assert_eq!(sum(text, "1"), None, "{text}");
        }
    }
}
