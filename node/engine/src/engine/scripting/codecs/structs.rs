//! `struct`: values as the bytes of C types, with the sizes of 64-bit Linux.

use crate::engine::scripting::convert::until_nul;
use crate::lua::{Fault, Stack, to_unsigned};

const MAX_INTEGER_SIZE: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// So many bytes. Size 0 stands for a whole string, whose length is the previous value when it is unpacked.
    Bytes,
    /// Bytes up to a zero.
    Terminated,
    /// A letter that stands for no bytes. It is for [`Format::configure`].
    Option(u8),
}

#[derive(Clone, Copy)]
struct Field {
    kind: Kind,
    size: usize,
    alignment: usize,
    is_big_endian: bool,
}

impl Field {
    /// Where it starts, if the last one ended at `offset`.
    fn start(self, offset: usize) -> usize {
        // For a size that is no power of two this aligns nothing, but it is the layout that Redis gives.
        let mask = self.alignment - 1;
        offset + ((self.alignment - (offset & mask)) & mask)
    }

    /// Turns little-endian bytes into the field's order, or back.
    fn order(self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }

    /// An integer that is wider than these 64 bits is filled up with zeroes, even if it is negative.
    fn bits_of(self, number: f64) -> u64 {
        match (self.kind, self.size) {
            (Kind::Float, 4) => (number as f32).to_bits().into(),
            (Kind::Float, _) => number.to_bits(),
            _ => to_unsigned(number),
        }
    }

    /// From the field's low 64 bits.
    fn number_of(self, bits: u64) -> f64 {
        match (self.kind, self.size) {
            (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
            (Kind::Float, _) => f64::from_bits(bits),
            (Kind::Signed, size @ 1..) => {
                // The sign bit and all above it. Past 8 bytes Redis's shift wraps: an `i9` has its sign where a `b` has.
                let sign = u64::MAX.wrapping_shl(8 * size as u32 - 1);
                (if bits & sign == 0 { bits } else { bits | sign }).cast_signed() as f64
            }
            _ => bits as f64,
        }
    }
}

/// It is read a field at a time, so that of two mistakes in a call the one is named that Redis names.
struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    most_alignment: usize,
}

impl<'a> Format<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { rest: until_nul(text), is_big_endian: false, most_alignment: 1 }
    }

    fn next_field(&mut self) -> Result<Option<Field>, Fault> {
        let Some(&letter) = self.rest.split_off_first() else { return Ok(None) };
        let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
        let (kind, size) = match letter {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match take_size(&mut self.rest, 4)? {
                size @ ..=MAX_INTEGER_SIZE => (integer, size),
                size => return Err(format!("integral size {size} is larger than limit of {MAX_INTEGER_SIZE}").into()),
            },
            b'f' => (Kind::Float, 4),
            b'd' => (Kind::Float, 8),
            b'x' => (Kind::Padding, 1),
            b'c' => (Kind::Bytes, take_size(&mut self.rest, 1)?),
            b's' => (Kind::Terminated, 0),
            _ => (Kind::Option(letter), 0),
        };
        let alignment = if kind == Kind::Bytes { 1 } else { size.clamp(1, self.most_alignment) };
        Ok(Some(Field { kind, size, alignment, is_big_endian: self.is_big_endian }))
    }

    fn configure(&mut self, option: u8) -> Result<(), Fault> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match take_size(&mut self.rest, 8)? {
                alignment if alignment.is_power_of_two() => self.most_alignment = alignment,
                other => return Err(format!("alignment {other} is not a power of 2").into()),
            },
            _ => return Err(Fault::argument(1, [&b"invalid format option '"[..], &[option], b"'"].concat())),
        }
        Ok(())
    }
}

fn take_size(format: &mut &[u8], default: usize) -> Result<usize, Fault> {
    let digits = format.split_off(..format.iter().take_while(|byte| byte.is_ascii_digit()).count()).unwrap_or_default();
    if digits.is_empty() {
        return Ok(default);
    }
    let size = String::from_utf8_lossy(digits).parse::<i32>();
    size.map(|size| size as usize).map_err(|_| Fault::message("integral size overflow"))
}

pub fn pack(stack: &mut Stack) -> Result<usize, Fault> {
    let format = stack.text_argument(1)?.into_owned();
    let mut format = Format::new(&format);
    let mut out = Vec::new();
    let mut argument = 1;
    // So that a missing argument is named as nil.
    stack.push_nil();
    while let Some(field) = format.next_field()? {
        let start = field.start(out.len());
        out.resize(start, 0);
        match field.kind {
            Kind::Option(option) => format.configure(option)?,
            Kind::Padding => out.push(0),
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                argument += 1;
                out.extend(field.bits_of(stack.number_argument(argument)?).to_le_bytes());
                out.resize(start + field.size, 0);
                field.order(&mut out[start..]);
            }
            Kind::Bytes | Kind::Terminated => {
                argument += 1;
                let text = stack.text_argument(argument)?;
                let bytes = text.get(..if field.size == 0 { text.len() } else { field.size });
                out.extend_from_slice(bytes.ok_or_else(|| Fault::argument(argument + 1, "string too short"))?);
                if field.kind == Kind::Terminated {
                    out.push(0);
                }
            }
        }
        stack.check_room(out.len())?;
    }
    stack.push_string(&out)?;
    Ok(1)
}

/// Returns the values, and then the position after them.
pub fn unpack(stack: &mut Stack) -> Result<usize, Fault> {
    let too_short = || Fault::argument(2, "data string too short");
    let format = stack.text_argument(1)?.into_owned();
    let mut format = Format::new(&format);
    let length = stack.text_argument(2)?.len();
    // As in Redis, a negative offset is one far past the end.
    let first = stack.integer_argument_or(3, 1)? as usize;
    let mut at = first.checked_sub(1).ok_or_else(|| Fault::argument(3, "offset must be 1 or greater"))?;
    let arguments = stack.top();
    while let Some(mut field) = format.next_field()? {
        if at > length {
            return Err(too_short());
        }
        at = field.start(at);
        if field.kind == Kind::Bytes && field.size == 0 {
            let previous = stack.number(stack.top()).filter(|_| stack.top() > arguments);
            field.size = to_unsigned(previous.ok_or(Fault::message("format 'c0' needs a previous size"))?) as usize;
            stack.pop();
        }
        let data = stack.text_argument(2)?;
        let rest = data.get(at..).ok_or_else(too_short)?;
        if field.kind == Kind::Terminated {
            field.size = memchr::memchr(0, rest).ok_or(Fault::message("unfinished string in data"))?;
        }
        let mut bytes = rest.get(..field.size).ok_or_else(too_short)?.to_vec();
        at += field.size + usize::from(field.kind == Kind::Terminated);
        // One slot is for the position.
        stack.reserve(2, "too many results")?;
        match field.kind {
            Kind::Option(option) => format.configure(option)?,
            Kind::Padding => {}
            Kind::Bytes | Kind::Terminated => stack.push_string(&bytes)?,
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                field.order(&mut bytes);
                let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                stack.push_number(field.number_of(bits));
            }
        }
    }
    stack.push_number((at + 1).cast_signed() as f64);
    Ok(stack.top() - arguments)
}

pub fn size(stack: &mut Stack) -> Result<usize, Fault> {
    let format = stack.text_argument(1)?;
    let mut format = Format::new(&format);
    let mut end = 0;
    while let Some(field) = format.next_field()? {
        match field.kind {
            Kind::Terminated => return Err(Fault::argument(1, "option 's' has no fixed size")),
            Kind::Bytes if field.size == 0 => return Err(Fault::argument(1, "option 'c0' has no fixed size")),
            // Only here does Redis pass over the letters and digits that it does not know.
            Kind::Option(option) if !option.is_ascii_alphanumeric() => format.configure(option)?,
            _ => end = field.start(end) + field.size,
        }
    }
    stack.push_number(end as f64);
    Ok(1)
}
