//! Strings as numbers.

use picket_commands::{Error, Group, Outcome, parse};
use picket_protocol::resp::{Args, Reply};

use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::types::string::Str;
use crate::structures::long_double::LongDouble;

pub const FAMILY: Family = Family {
    group: Group::String,
    commands: &[
        Command::write("incr", 2, |db, args, reply| add(db, args, reply, 1), "Adds one.").fast(),
        Command::write("decr", 2, |db, args, reply| add(db, args, reply, -1), "Subtracts one.").fast(),
        Command::write("incrby", 3, incrby, "Adds an integer.").fast(),
        Command::write("decrby", 3, decrby, "Subtracts an integer.").fast(),
        Command::write("incrbyfloat", 3, incrbyfloat, "Adds a floating-point number.").fast(),
    ],
};

fn incrby(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    add(db, args, reply, parse::integer(&args[1])?)
}

fn decrby(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    add(db, args, reply, parse::integer(&args[1])?.checked_neg().ok_or(Error::new("ERR decrement would overflow"))?)
}

#[inline(always)]
fn add(db: &mut Db, args: Args, reply: &mut Reply, step: i64) -> Outcome {
    let mut text = db.edit_or_create::<Str>(args.at(0), "incrby")?;
    let old = if text.is_new() { 0 } else { parse::integer(text.bytes())? };
    let new = old.checked_add(step).ok_or(Error::OVERFLOW)?;
    text.set(Str::new(itoa::Buffer::new().format(new).as_bytes()));
    reply.integer(new);
    Ok(())
}

fn incrbyfloat(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut text = db.edit_or_create::<Str>(args.at(0), "incrbyfloat")?;
    let number = |word: &[u8]| LongDouble::parse(word).ok_or(Error::NOT_FLOAT);
    let sum = number(if text.is_new() { b"0" } else { text.bytes() })?.checked_add(number(&args[1])?);
    let sum = sum.ok_or(Error::new("ERR increment would produce NaN or Infinity"))?.to_string();
    text.set(Str::new(sum.as_bytes()));
    reply.bulk(sum);
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn counters_step_and_refuse_to_overflow() {
        check(
            r#"INCR n => 1
            DECRBY n 11 => -10
            INCRBY n -9223372036854775807 => -ERR increment or decrement would overflow
            DECRBY n -9223372036854775808 => -ERR decrement would overflow
            INCRBYFLOAT n 0.25 => "-9.75"
            INCR n => -ERR value is not an integer or out of range
            INCRBYFLOAT new inf => -ERR increment would produce NaN or Infinity
            GET new => nil"#,
        );
    }
}
