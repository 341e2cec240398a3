//! What two strings have in common.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Group, Keys, Outcome};
use picket_protocol::resp::{Args, Reply};

use crate::store::Value;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::Db;
use crate::store::types::string::Str;
use crate::structures::subsequence::{Match, longest_common};

pub const FAMILY: Family = Family {
    group: Group::String,
    commands: &[
        Command::read("lcs", -3, lcs, "Finds the longest common subsequence of two strings.").keys(Keys::FIRST_TWO)
    ],
};

fn lcs(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    // Redis's limit, which is on the memory of its table, bounds the time here.
    let most_cells = db.settings.proto_max_bulk_len / size_of::<u32>();
    let values = db.read_all::<Str>(args.slice(0..2));
    let values = values.map_err(|_| Error::new("ERR The specified keys must contain string values"))?;
    let [first, second] = [values[0], values[1]].map(|value| value.unwrap_or(Value::EMPTY).bytes());
    let mut options = args.from(2);
    let mut shortest = 0;
    let mut wants_length = false;
    let mut wants_places = false;
    let mut with_lengths = false;
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"LEN" => wants_length = true,
            b"IDX" => wants_places = true,
            b"WITHMATCHLEN" => with_lengths = true,
            b"MINMATCHLEN" => shortest = parse::integer(parse::value(&mut options)?)?.max(0) as usize,
            _ => return Err(Error::SYNTAX),
        }
    }
    if wants_length && wants_places {
        return Err(Error::new("ERR If you want both the length and indexes, please just use IDX."));
    }
    if (first.len() + 1).saturating_mul(second.len() + 1) > most_cells {
        return Err(Error::new("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len"));
    }
    let matches = longest_common(first, second);
    let length = matches.iter().map(|found| found.len).sum();
    if wants_places {
        reply.map(2);
        let listed = matches.into_iter().filter(|found| found.len >= shortest);
        reply.key("matches").array_of(listed, |reply, found| write_match(reply, found, with_lengths));
        reply.key("len").count(length);
    } else if wants_length {
        reply.count(length);
    } else {
        reply.bulk(
            matches.iter().rev().map(|found| &first[found.starts[0]..][..found.len]).collect::<Vec<_>>().concat(),
        );
    }
    Ok(())
}

fn write_match(reply: &mut Reply, Match { starts, len }: Match, with_length: bool) {
    reply.array(2 + usize::from(with_length));
    for start in starts {
        reply.array(2);
        reply.count(start);
        reply.count(start + len - 1);
    }
    if with_length {
        reply.count(len);
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn matches_are_listed_from_the_last() {
        check(
            r#"MSET a ohmytext b mynewtext
            LCS a b => "mytext"
            LCS a none LEN => 0
            LCS a b IDX => ["matches", [[[4, 7], [5, 8]], [[2, 3], [0, 1]]], "len", 6]
            LCS a b IDX MINMATCHLEN 4 WITHMATCHLEN => ["matches", [[[4, 7], [5, 8], 4]], "len", 6]
            SETRANGE a 20000 x
            LCS a a => -ERR Insufficient memory..."#,
        );
    }
}
