//! Integers of any width, at any bit of a string.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Outcome};
use picket_protocol::resp::{Args, Reply, parse_integer};

use super::bitmap::{parse_offset, read, set_bits};
use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::types::string::Str;
use crate::structures::bits;

pub const FAMILY: Family = Family {
    group: Group::Bitmap,
    commands: &[
        Command::read("bitfield_ro", -2, bitfield_ro, "Reads integers of any width.").fast(),
        Command::write("bitfield", -2, bitfield, "Reads, sets and steps integers of any width."),
    ],
};

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Get,
    Set(i64),
    Add(i64),
}

/// One step of a BITFIELD.
#[derive(Clone, Copy)]
struct Operation {
    action: Action,
    offset: usize,
    width: usize,
    is_signed: bool,
    overflow: Overflow,
}

impl Operation {
    fn parse_all(mut args: Args, db: &Db) -> Outcome<Vec<Self>> {
        let mut operations = Vec::new();
        let mut overflow = Overflow::Wrap;
        while let Some(name) = args.next() {
            let action: fn(&mut Args) -> Outcome<Action> = match (&*keyword(name), args.len()) {
                (b"GET", 2..) => |_| Ok(Action::Get),
                (b"SET", 3..) => |args| parse::integer(parse::value(args)?).map(Action::Set),
                (b"INCRBY", 3..) => |args| parse::integer(parse::value(args)?).map(Action::Add),
                (b"OVERFLOW", _) => {
                    overflow = match &*keyword(parse::value(&mut args)?) {
                        b"WRAP" => Overflow::Wrap,
                        b"SAT" => Overflow::Saturate,
                        b"FAIL" => Overflow::Fail,
                        _ => return Err(Error::new("ERR Invalid OVERFLOW type specified")),
                    };
                    continue;
                }
                _ => return Err(Error::SYNTAX),
            };
            let (is_signed, width) = Self::parse_type(parse::value(&mut args)?)?;
            let offset = match parse::value(&mut args)? {
                [b'#', index @ ..] => parse_offset(index, width, db),
                word => parse_offset(word, 1, db),
            }?;
            operations.push(Self { action: action(&mut args)?, offset, width, is_signed, overflow });
        }
        Ok(operations)
    }

    fn parse_type(word: &[u8]) -> Outcome<(bool, usize)> {
        match word.split_first().map(|(letter, width)| (*letter, parse_integer(width))) {
            Some((b'i', Some(width @ 1..=64))) => Ok((true, width as usize)),
            Some((b'u', Some(width @ 1..=63))) => Ok((false, width as usize)),
            _ => Err(Error::new(
                "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
            )),
        }
    }

    fn get(self, bytes: &[u8]) -> i64 {
        self.wrap(bits::get(bytes, self.offset, self.width).into())
    }

    /// What the field becomes if it held `old`, unless that fails.
    fn result(self, old: i64) -> Option<i64> {
        let exact = match self.action {
            Action::Get => old.into(),
            Action::Set(number) if self.is_signed => number.into(),
            Action::Set(number) => number.cast_unsigned().into(),
            Action::Add(step) => i128::from(old) + i128::from(step),
        };
        let least = if self.is_signed { -1 << (self.width - 1) } else { 0 };
        let nearest = exact.clamp(least, least + (1 << self.width) - 1);
        match self.overflow {
            Overflow::Wrap => Some(self.wrap(exact)),
            Overflow::Saturate => Some(nearest as i64),
            Overflow::Fail => (nearest == exact).then_some(nearest as i64),
        }
    }

    fn wrap(self, number: i128) -> i64 {
        let spare = 64 - self.width;
        let top = (number as i64) << (64 - self.width);
        if self.is_signed { top >> spare } else { (top.cast_unsigned() >> spare) as i64 }
    }
}

fn bitfield_ro(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let operations = Operation::parse_all(args.from(1), db)?;
    if operations.iter().any(|operation| operation.action != Action::Get) {
        return Err(Error::new("ERR BITFIELD_RO only supports the GET subcommand"));
    }
    get_fields(read(db, &args[0])?, &operations, reply);
    Ok(())
}

fn get_fields(bytes: &[u8], operations: &[Operation], reply: &mut Reply) {
    reply.array(operations.len());
    operations.iter().for_each(|operation| reply.integer(operation.get(bytes)));
}

fn bitfield(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let operations = Operation::parse_all(args.from(1), db)?;
    let writes = operations.iter().filter(|operation| operation.action != Action::Get);
    let Some(len) = writes.map(|write| (write.offset + write.width).div_ceil(8)).max() else {
        get_fields(read(db, &args[0])?, &operations, reply);
        return Ok(());
    };
    let mut text = db.edit_or_create::<Str>(args.at(0), "setbit")?;
    if len > text.bytes().len() {
        text.check_room_for(len)?;
        text.range_mut(len..len);
    }
    reply.array(operations.len());
    for operation in operations {
        let old = operation.get(text.bytes());
        let Some(new) = operation.result(old) else {
            reply.null();
            continue;
        };
        if new != old {
            set_bits(&mut text, operation.offset, operation.width, new.cast_unsigned());
        }
        reply.integer(if let Action::Set(_) = operation.action { old } else { new });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn fields_overflow_as_they_are_told() {
        check(
            r#"BITFIELD k SET i8 #1 127 INCRBY i8 8 1 GET u4 8 => [0, -128, 8]
            BITFIELD k OVERFLOW SAT INCRBY i8 8 -1 SET u2 0 -1 OVERFLOW FAIL INCRBY u2 0 1 => [-128, 0, nil]
            BITFIELD k SET i64 3 -9223372036854775808 INCRBY i64 3 -1 => [288230376151711744, 9223372036854775807]
            BITFIELD_RO k GET u64 0 => -ERR Invalid bitfield type...
            BITFIELD none GET i5 100 => [0]
            DBSIZE => 1"#,
        );
    }
}
