//! The `bit` library: operations on the low 32 bits of numbers, whose results are signed.

use crate::lua::{Fault, Stack, StackIndex};

fn bits(stack: &Stack, slot: StackIndex) -> Result<u32, Fault> {
    // In a sum with 2^52 + 2^51, the lowest bits of the mantissa are the number, rounded to even.
    const ALIGNER: f64 = (3_u64 << 51) as f64;
    Ok((stack.number_argument(slot)? + ALIGNER).to_bits() as u32)
}

fn push_result(stack: &mut Stack, bits: u32) -> Result<usize, Fault> {
    stack.push_number(bits.cast_signed().into());
    Ok(1)
}

pub fn unary(stack: &mut Stack, operation: impl Fn(u32) -> u32) -> Result<usize, Fault> {
    push_result(stack, operation(bits(stack, 1)?))
}

/// Over all the arguments. Redis reads the first, and then the others from the last, which shows in its complaints.
pub fn fold(stack: &mut Stack, operation: impl Fn(u32, u32) -> u32) -> Result<usize, Fault> {
    let mut result = bits(stack, 1)?;
    for slot in (2..=stack.top()).rev() {
        result = operation(result, bits(stack, slot)?);
    }
    push_result(stack, result)
}

pub fn shift(stack: &mut Stack, operation: impl Fn(u32, u32) -> u32) -> Result<usize, Fault> {
    push_result(stack, operation(bits(stack, 1)?, bits(stack, 2)? % 32))
}

/// A negative number of digits asks for capitals.
pub fn tohex(stack: &mut Stack) -> Result<usize, Fault> {
    let number = bits(stack, 1)?;
    let digits = if stack.top() < 2 { 8 } else { bits(stack, 2)?.cast_signed() };
    let text = if digits < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    stack.push_string(&text.as_bytes()[8 - digits.unsigned_abs().min(8) as usize..])?;
    Ok(1)
}
