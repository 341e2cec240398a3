//! Numbers as C reads and converts them, which is how Lua and Redis's libraries do.

use std::ffi::CStr;
use std::ptr;

use picket_lua_sys as ffi;

const TWO_TO_THE_63: f64 = (1_u64 << 63) as f64;

/// As a cast does on x86-64, where NaN and whatever does not fit become the lowest integer.
#[inline]
pub fn to_signed(number: f64) -> i64 {
    if number < TWO_TO_THE_63 { number as i64 } else { i64::MIN }
}

/// As a cast does on x86-64, by way of a signed one. So negative numbers wrap, and those from 2^64 up become zero.
pub fn to_unsigned(number: f64) -> u64 {
    if number >= TWO_TO_THE_63 {
        to_signed(number - TWO_TO_THE_63).cast_unsigned() ^ 1 << 63
    } else {
        to_signed(number).cast_unsigned()
    }
}

/// The number that `strtod` finds at the start of `text`, and its length.
pub fn parse_leading_number(text: &CStr) -> Option<(f64, usize)> {
    let mut end = ptr::null_mut();
    // SAFETY: the text ends in a zero.
    let number = unsafe { ffi::strtod(text.as_ptr(), &mut end) };
    let length = end.addr() - text.as_ptr().addr();
    (length > 0).then_some((number, length))
}
