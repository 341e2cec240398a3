//! Strings as rows of bits.

use std::ops::Range;

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Keys, Outcome};
use picket_protocol::resp::{Args, Reply, parse_integer};

use crate::store::Value;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Deadline, Edit};
use crate::store::types::string::Str;
use crate::structures::bits;
use crate::structures::vectors::with_wide_vectors;

pub const FAMILY: Family = Family {
    group: Group::Bitmap,
    commands: &[
        Command::read("getbit", 3, getbit, "Returns a bit.").fast(),
        Command::read("bitcount", -2, bitcount, "Counts the bits that are one."),
        Command::read("bitpos", -3, bitpos, "Finds the first bit that is one, or zero."),
        Command::write("setbit", 4, setbit, "Sets a bit and returns what it was."),
        Command::write("bitop", -4, bitop, "Stores the AND, OR, XOR or NOT of strings.").keys(Keys::Range {
            first: 2,
            last: -1,
            step: 1,
        }),
    ],
};

pub(super) fn read<'a>(db: &'a mut Db, key: &[u8]) -> Outcome<&'a [u8]> {
    Ok(db.read::<Str>(key)?.unwrap_or(Value::EMPTY).bytes())
}

/// An offset in so many `units` of bits.
pub(super) fn parse_offset(word: &[u8], unit: usize, db: &Db) -> Outcome<usize> {
    let offset = parse_integer(word).and_then(|offset| usize::try_from(offset.checked_mul(unit as i64)?).ok());
    let offset = offset.filter(|offset| offset / 8 < db.longest_string());
    offset.ok_or(Error::new("ERR bit offset is not an integer or out of range"))
}

fn getbit(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let offset = parse_offset(&args[1], 1, db)?;
    reply.flag(bits::get(read(db, &args[0])?, offset, 1) == 1);
    Ok(())
}

fn setbit(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let offset = parse_offset(&args[1], 1, db)?;
    let &[digit @ (b'0' | b'1')] = &args[2] else {
        return Err(Error::new("ERR bit is not an integer or out of range"));
    };
    let mut text = db.edit_or_create::<Str>(args.at(0), "setbit")?;
    text.check_room_for(offset / 8 + 1)?;
    let old = bits::get(text.bytes(), offset, 1);
    let new = u64::from(digit - b'0');
    if old != new || offset / 8 >= text.bytes().len() {
        set_bits(&mut text, offset, 1, new);
    }
    reply.flag(old == 1);
    Ok(())
}

#[inline]
pub(super) fn set_bits(text: &mut Edit<Str>, offset: usize, width: usize, number: u64) {
    bits::set(text.range_mut(offset / 8..(offset + width).div_ceil(8)), offset % 8, width, number);
}

/// How many bits the indexes of a range count at a time.
fn parse_unit(word: Option<&[u8]>) -> Outcome<usize> {
    match word.map(keyword).as_deref() {
        None | Some(b"BYTE") => Ok(8),
        Some(b"BIT") => Ok(1),
        Some(_) => Err(Error::SYNTAX),
    }
}

/// As in GETRANGE, an end before the first byte stands for the first.
fn bit_range(bytes: &[u8], start: i64, end: i64, unit: usize) -> Range<usize> {
    let len = bytes.len() * 8 / unit;
    let range = parse::index_range(start, end.max(-(len as i64)), len);
    range.start * unit..range.end * unit
}

fn bitcount(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let (start, end, unit) = match args.len() {
        1 => (0, -1, 8),
        3 | 4 => (parse::integer(&args[1])?, parse::integer(&args[2])?, parse_unit(args.get(3))?),
        _ => return Err(Error::SYNTAX),
    };
    let bytes = read(db, &args[0])?;
    reply.count(if start < 0 && start > end { 0 } else { bits::count(bytes, bit_range(bytes, start, end, unit)) });
    Ok(())
}

fn bitpos(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let wanted = match parse::integer(&args[1])? {
        bit @ (0 | 1) => bit == 1,
        _ => return Err(Error::new("ERR The bit argument must be 1 or 0.")),
    };
    if args.len() > 5 {
        return Err(Error::SYNTAX);
    }
    let number = |index| args.get(index).map(parse::integer).transpose();
    let start = number(2)?;
    let unit = parse_unit(args.get(4))?;
    let end = number(3)?;
    let found = db.read::<Str>(&args[0])?.map(Value::bytes).map_or((!wanted).then_some(0), |bytes| {
        let range = bit_range(bytes, start.unwrap_or(0), end.unwrap_or(-1), unit);
        // Without an end, zeros are taken to follow the string.
        let beyond = (!wanted && end.is_none() && !range.is_empty()).then_some(range.end);
        bits::find(bytes, range, wanted).or(beyond)
    });
    reply.integer(found.map_or(-1, |bit| bit as i64));
    Ok(())
}

fn bitop(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    /// The result is made in pieces that stay in the cache while every source is merged into them.
    const PIECE: usize = 8192;
    let destination = args.at(1);
    let keys = args.from(2);
    type Merge = fn(&mut [u8], &[u8]);
    let (apply, is_negated): (Merge, _) = match &*keyword(&args[0]) {
        b"AND" => (|result, source| merge(result, source, |one, other| one & other), false),
        b"OR" => (|result, source| merge(result, source, |one, other| one | other), false),
        b"XOR" => (|result, source| merge(result, source, |one, other| one ^ other), false),
        b"NOT" if keys.len() == 1 => (|result, source| merge(result, source, |_, other| !other), true),
        b"NOT" => return Err(Error::new("ERR BITOP NOT must be called with a single source key.")),
        _ => return Err(Error::SYNTAX),
    };
    let room = db.room();
    let values = db.read_all::<Str>(keys)?;
    let sources = values.iter().map(|value| value.unwrap_or(Value::EMPTY).bytes());
    let len = sources.clone().map(<[u8]>::len).max().unwrap_or(0);
    room.check(len)?;
    let mut result = Vec::with_capacity(len);
    for start in (0..len).step_by(PIECE) {
        let end = len.min(start + PIECE);
        let pieces = sources.clone().map(|source| &source[start.min(source.len())..end.min(source.len())]);
        result.extend_from_slice(pieces.clone().next().expect("there is a source"));
        result.resize(end, 0);
        pieces.skip(usize::from(!is_negated)).for_each(|piece| apply(&mut result[start..], piece));
    }
    if len == 0 {
        db.remove(destination);
    } else {
        db.put(destination, Str::new(result), Deadline::Clear, "set");
    }
    reply.count(len);
    Ok(())
}

/// Zeros follow `source`.
fn merge(result: &mut [u8], source: &[u8], operator: impl Fn(u8, u8) -> u8) {
    let (common, rest) = result.split_at_mut(source.len());
    with_wide_vectors(
        #[inline(always)]
        || {
            for (byte, other) in common.iter_mut().zip(source) {
                *byte = operator(*byte, *other);
            }
        },
    );
    rest.iter_mut().for_each(|byte| *byte = operator(*byte, 0));
}

#[cfg(test)]
mod tests {
    use crate::testing::{Fixture, check};

    #[test]
    fn bits_are_set_counted_found_and_combined() {
        check(
            r#"SETBIT a 9 1 => 0
            SETBIT a 4294967296 1 => -ERR bit offset is not an integer or out of range
            SET b "\xff"
            BITOP XOR c a b none => 2
            GET c => "\xff@"
            BITCOUNT c => 9
            BITCOUNT c 6 -7 BIT => 3
            BITPOS b 0 => 8
            BITPOS b 0 0 -1 => -1
            BITPOS c 1 1 => 9
            BITOP AND c a b => 2
            BITCOUNT c => 0
            BITOP NOT c none => 0
            GET c => nil"#,
        );
    }

    #[test]
    fn the_log_replays_under_a_lower_limit_than_it_was_written_with() {
        let mut fixture = Fixture::new();
        fixture.check("SETBIT k 800 1 \n APPEND k x");
        let mut replica = fixture.fresh_engine();
        replica.keyspace.settings.proto_max_bulk_len = 10;
        fixture.log.iter().for_each(|(time, journal)| replica.replay(*time, journal).unwrap());
        assert_eq!(replica.keyspace.digest(), fixture.engine.keyspace.digest());
    }
}
