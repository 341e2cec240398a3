//! `cmsgpack`: MessagePack without its binary and extension types.

use crate::lua::{Fault, Stack, StackIndex, Value};

/// Tables that are nested deeper are packed as nil, which also ends a cycle.
const MAX_DEPTH: usize = 16;
const NIL: u8 = 0xc0;

pub fn pack(stack: &mut Stack) -> Result<usize, Fault> {
    if stack.top() == 0 {
        return Err(Fault::argument(0, "MessagePack pack needs input."));
    }
    let mut out = Vec::new();
    (1..=stack.top()).try_for_each(|slot| put_value(stack, slot, 0, &mut out))?;
    stack.push_string(&out)?;
    Ok(1)
}

fn put_value(stack: &mut Stack, slot: StackIndex, depth: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
    match stack.get(slot) {
        Value::Boolean(value) => out.push(0xc2 + u8::from(value)),
        Value::Number(number) => put_number(number, out),
        Value::String(bytes) => {
            match bytes.len() {
                length @ 0..32 => out.push(0xa0 + length as u8),
                length => put_unsigned(length as u64, 0xd9, 1, out),
            }
            out.extend_from_slice(bytes);
        }
        Value::Table if depth < MAX_DEPTH => put_table(stack, slot, depth + 1, out)?,
        _ => out.push(NIL),
    }
    stack.check_room(out.len())
}

fn put_table(stack: &mut Stack, table: StackIndex, depth: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
    stack.check_depth()?;
    let mut count = 0_u32;
    let mut highest = 0.0_f64;
    stack.for_each_pair(table, |stack, key| {
        count += 1;
        highest = match stack.get(key) {
            Value::Number(index) if index >= 1.0 && index.fract() == 0.0 => highest.max(index),
            _ => f64::INFINITY,
        };
        Ok::<_, Fault>(())
    })?;
    let is_array = highest == f64::from(count);
    match count {
        0..16 => out.push(if is_array { 0x90 } else { 0x80 } + count as u8),
        _ => put_unsigned(count.into(), if is_array { 0xdc } else { 0xde }, 2, out),
    }
    if !is_array {
        return stack.for_each_pair(table, |stack, key| {
            (key..=key + 1).try_for_each(|slot| put_value(stack, slot, depth, out))
        });
    }
    for position in 1..=count as usize {
        let item = stack.push_item(table, position);
        put_value(stack, item, depth, out)?;
        stack.pop();
    }
    Ok(())
}

fn put_number(number: f64, out: &mut Vec<u8>) {
    let is_whole = number.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&number);
    match number as i64 {
        _ if !is_whole && f64::from(number as f32) == number => put(0xca, (number as f32).to_bits().into(), 4, out),
        _ if !is_whole => put(0xcb, number.to_bits(), 8, out),
        small @ -32..128 => out.push(small as u8),
        positive @ 0.. => put_unsigned(positive as u64, 0xcc, 1, out),
        negative => {
            let step = (0..3).find(|step| negative >> ((8 << step) - 1) == -1).unwrap_or(3);
            put(0xd0 + step, negative as u64, 1 << step, out);
        }
    }
}

/// In the narrowest of a run of formats, which starts at `marker` with `width` bytes and doubles with each next one.
fn put_unsigned(number: u64, mut marker: u8, mut width: usize, out: &mut Vec<u8>) {
    while width < 8 && number >> (8 * width) != 0 {
        marker += 1;
        width *= 2;
    }
    put(marker, number, width, out);
}

fn put(marker: u8, bits: u64, width: usize, out: &mut Vec<u8>) {
    out.push(marker);
    out.extend_from_slice(&bits.to_be_bytes()[8 - width..]);
}

pub fn unpack(stack: &mut Stack) -> Result<usize, Fault> {
    unpack_from(stack, 0, 0)
}

pub fn unpack_one(stack: &mut Stack) -> Result<usize, Fault> {
    unpack_from(stack, 1, stack.integer_argument_or(2, 0)?)
}

pub fn unpack_limit(stack: &mut Stack) -> Result<usize, Fault> {
    unpack_from(stack, stack.integer_argument(2)?, stack.integer_argument_or(3, 0)?)
}

/// Returns the offset of what is left, or -1, and then the values. With neither limit nor offset: just all the values.
fn unpack_from(stack: &mut Stack, limit: i64, offset: i64) -> Result<usize, Fault> {
    let bytes = stack.text_argument(1)?.into_owned();
    let wants_all = limit == 0 && offset == 0;
    // Redis's complaints cut the offset to 32 bits, and the first gives the length for the limit.
    let shown_offset = offset as i32;
    let length = bytes.len();
    if limit < 0 || offset < 0 {
        return Err(format!("Invalid request to unpack with offset of {shown_offset} and limit of {length}.").into());
    }
    let too_far = || format!("Start offset {shown_offset} greater than input length {length}.");
    let mut rest = bytes.get(offset as usize..).ok_or_else(too_far)?;
    stack.truncate(1);
    let mut count = 0;
    while !rest.is_empty() && (wants_all || count < limit) {
        take_value(stack, &mut rest)?;
        count += 1;
    }
    if !wants_all {
        stack.reserve(1, "in function mp_unpack_full")?;
        stack.push_number(if rest.is_empty() { -1.0 } else { (length - rest.len()) as f64 });
        stack.insert(2);
    }
    Ok(stack.top() - 1)
}

fn take<'a>(bytes: &mut &'a [u8], count: u64) -> Result<&'a [u8], Fault> {
    bytes.split_off(..count as usize).ok_or(Fault::message("Missing bytes in input."))
}

fn take_unsigned(bytes: &mut &[u8], width: u64) -> Result<u64, Fault> {
    Ok(take(bytes, width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

fn take_value(stack: &mut Stack, bytes: &mut &[u8]) -> Result<(), Fault> {
    let marker = take(bytes, 1)?[0];
    stack.reserve(1, "too many return values at once; use unpack_one or unpack_limit instead.")?;
    let length = match marker {
        0x80..=0x9f => u64::from(marker & 0x0f),
        0xa0..=0xbf => u64::from(marker & 0x1f),
        0xd9..=0xdb => take_unsigned(bytes, 1 << (marker - 0xd9))?,
        0xdc..=0xdf => take_unsigned(bytes, 2 << (marker & 1))?,
        _ => 0,
    };
    match marker {
        NIL => stack.push_nil(),
        0xc2 | 0xc3 => stack.push_boolean(marker == 0xc3),
        0x00..=0x7f | 0xe0..=0xff => stack.push_number((marker as i8).into()),
        0xca => stack.push_number(f32::from_bits(take_unsigned(bytes, 4)? as u32).into()),
        0xcb => stack.push_number(f64::from_bits(take_unsigned(bytes, 8)?)),
        0xcc..=0xcf => stack.push_number(take_unsigned(bytes, 1 << (marker - 0xcc))? as i64 as f64),
        0xd0..=0xd3 => {
            let width = 1 << (marker - 0xd0);
            let spare_bits = 64 - (8 << (marker - 0xd0));
            stack.push_number(((take_unsigned(bytes, width)? as i64) << spare_bits >> spare_bits) as f64);
        }
        0xa0..=0xbf | 0xd9..=0xdb => stack.push_string(take(bytes, length)?)?,
        0x90..=0x9f | 0xdc | 0xdd => {
            stack.check_depth()?;
            // Tables grow from nothing, as in Redis, so that their fields come in the same order.
            let table = stack.push_table(0, 0)?;
            for position in 1..=length as usize {
                take_value(stack, bytes)?;
                stack.set_item(table, position)?;
            }
        }
        0x80..=0x8f | 0xde | 0xdf => {
            stack.check_depth()?;
            let table = stack.push_table(0, 0)?;
            for _ in 0..length {
                take_value(stack, bytes)?;
                take_value(stack, bytes)?;
                stack.set_pair(table)?;
            }
        }
        _ => return Err(Fault::message("Bad data format in input.")),
    }
    Ok(())
}
