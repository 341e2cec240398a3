//! `struct`: values as the bytes of C types, with the sizes of 64-bit Linux.

use crate::lua::{Fault, Stack};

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
}

/// The fields that the first argument describes.
fn fields(stack: &Stack) -> Result<Vec<Field>, Fault> {
    let format = stack.text_argument(1)?;
    stack.check_room(format.len() * size_of::<Field>())?;
    let (mut rest, mut fields, mut is_big_endian, mut most_alignment) = (&*format, Vec::new(), false, 1);
    while let Some(&letter) = rest.split_off_first().filter(|&&letter| letter != 0) {
        let integer = if letter.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
        let (kind, size) = match letter {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match take_size(&mut rest, 4)? {
                size @ ..=MAX_INTEGER_SIZE => (integer, size),
                size => return Err(format!("integral size {size} is larger than limit of {MAX_INTEGER_SIZE}").into()),
            },
            b'f' => (Kind::Float, 4),
            b'd' => (Kind::Float, 8),
            b'x' => (Kind::Padding, 1),
            b'c' => (Kind::Bytes, take_size(&mut rest, 1)?),
            b's' => (Kind::Terminated, 0),
            b' ' => continue,
            b'<' | b'>' => {
                is_big_endian = letter == b'>';
                continue;
            }
            b'!' => {
                most_alignment = take_size(&mut rest, 8)?;
                if !most_alignment.is_power_of_two() {
                    return Err(format!("alignment {most_alignment} is not a power of 2").into());
                }
                continue;
            }
            _ => return Err(Fault::Argument(1, format!("invalid format option '{}'", letter.escape_ascii()).into())),
        };
        let alignment = if kind == Kind::Bytes { 1 } else { size.clamp(1, most_alignment) };
        fields.push(Field { kind, size, alignment, is_big_endian });
    }
    Ok(fields)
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
    let (mut out, mut argument) = (Vec::new(), 1);
    // So that a missing argument is named as nil.
    stack.push_nil();
    for field in fields(stack)? {
        let start = field.start(out.len());
        out.resize(start, 0);
        argument += usize::from(field.kind != Kind::Padding);
        match field.kind {
            Kind::Padding => out.push(0),
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                let bits = match stack.number_argument(argument)? {
                    number if field.kind == Kind::Float && field.size == 4 => (number as f32).to_bits().into(),
                    number if field.kind == Kind::Float => number.to_bits(),
                    number => number as i128 as u64,
                };
                out.extend(bits.to_le_bytes());
                out.resize(start + field.size, 0);
                field.order(&mut out[start..]);
            }
            Kind::Bytes | Kind::Terminated => {
                let text = stack.text_argument(argument)?;
                let bytes = text.get(..if field.size == 0 { text.len() } else { field.size });
                out.extend_from_slice(bytes.ok_or(Fault::Argument(argument + 1, "string too short".into()))?);
                out.extend((field.kind == Kind::Terminated).then_some(0));
            }
        }
        stack.check_room(out.len())?;
    }
    stack.push_string(&out)?;
    Ok(1)
}

/// Returns the values, and then the position after them.
pub fn unpack(stack: &mut Stack) -> Result<usize, Fault> {
    const TOO_SHORT: Fault = Fault::Argument(2, std::borrow::Cow::Borrowed("data string too short"));
    let fields = fields(stack)?;
    stack.text_argument(2)?;
    let first = usize::try_from(stack.integer_argument_or(3, 1)?.saturating_sub(1));
    let (mut at, top) = (first.map_err(|_| Fault::Argument(3, "offset must be 1 or greater".into()))?, stack.top());
    for mut field in fields {
        at = field.start(at);
        if field.kind == Kind::Bytes && field.size == 0 {
            let previous = stack.number(stack.top()).filter(|_| stack.top() > top);
            let size = previous.ok_or(Fault::message("format 'c0' needs a previous size"))?;
            field.size = usize::try_from(size as i64).map_err(|_| TOO_SHORT)?;
            stack.pop();
        }
        let data = stack.text_argument(2)?;
        let rest = data.get(at..).ok_or(TOO_SHORT)?;
        if field.kind == Kind::Terminated {
            field.size = memchr::memchr(0, rest).ok_or(Fault::message("unfinished string in data"))?;
        }
        let mut bytes = rest.get(..field.size).ok_or(TOO_SHORT)?.to_vec();
        at += field.size + usize::from(field.kind == Kind::Terminated);
        stack.check_depth()?;
        match field.kind {
            Kind::Padding => {}
            Kind::Bytes | Kind::Terminated => stack.push_string(&bytes)?,
            Kind::Signed | Kind::Unsigned | Kind::Float => {
                field.order(&mut bytes);
                let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let spare_bits = 64 - 8 * field.size.clamp(1, 8);
                stack.push_number(match field.kind {
                    Kind::Signed => ((bits as i64) << spare_bits >> spare_bits) as f64,
                    Kind::Unsigned => bits as f64,
                    _ if field.size == 4 => f32::from_bits(bits as u32).into(),
                    _ => f64::from_bits(bits),
                });
            }
        }
    }
    stack.push_number(at as f64 + 1.0);
    Ok(stack.top() - top)
}

pub fn size(stack: &mut Stack) -> Result<usize, Fault> {
    let size = fields(stack)?.into_iter().try_fold(0, |end, field| match field.kind {
        Kind::Terminated => Err(Fault::Argument(1, "option 's' has no fixed size".into())),
        Kind::Bytes if field.size == 0 => Err(Fault::Argument(1, "option 'c0' has no fixed size".into())),
        _ => Ok(field.start(end) + field.size),
    })?;
    stack.push_number(size as f64);
    Ok(1)
}
