//! Counting distinct elements in a fixed space, with HyperLogLog sketches that are kept as strings.

use picket_commands::parse::keyword;
use picket_commands::{Error, Flags, Group, Keys, Outcome, printable};
use picket_protocol::resp::{Args, Reply};

use crate::journal::Version;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Edit};
use crate::store::types::string::Str;
use crate::structures::hyperloglog::sparse::{self, Raise, Run};
use crate::structures::hyperloglog::{self, Corrupt, HEADER_SIZE, Histogram, REGISTERS, Registers, Sketch, dense};

pub const FAMILY: Family = Family {
    group: Group::HyperLogLog,
    commands: &[
        Command::write("pfadd", -2, pfadd, "Adds elements to a sketch.").fast().plain(),
        Command::read("pfcount", -2, pfcount, "Estimates how many distinct elements sketches have seen.")
            .keys(Keys::ALL),
        Command::write("pfmerge", -2, pfmerge, "Adds sketches to the first.").keys(Keys::ALL),
        Command::write("pfdebug", 3, pfdebug, "Shows or changes a sketch's encoding.")
            .keys(Keys::SECOND)
            .with(Flags::ADMIN),
        Command::server("pfselftest", 1, pfselftest, "Checks the estimator.").with(Flags::ADMIN),
    ],
};

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Self {
        Self::new("INVALIDOBJ Corrupted HLL object detected")
    }
}

#[inline]
fn sketch(bytes: &[u8]) -> Outcome<Sketch<'_>> {
    Sketch::new(bytes).ok_or(Error::new("WRONGTYPE Key is not a valid HyperLogLog string value."))
}

/// A key that is missing becomes an empty sketch.
#[inline(always)]
fn open<'a>(db: &'a mut Db, key: &'a [u8]) -> Outcome<Edit<'a, Str>> {
    let mut text = db.edit_or_create::<Str>(key, "pfadd")?;
    if text.is_new() {
        text.set(Str::new(hyperloglog::EMPTY));
        hyperloglog::forget_count(text.bytes_mut());
    }
    Ok(text)
}

fn pfadd(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut text = open(db, args.at(0))?;
    let mut has_changed = text.is_new();
    if args.len() == 1 {
        sketch(text.bytes())?;
    }
    for at in 1..args.len() {
        let (index, value) = hyperloglog::observe(args.at(at));
        has_changed |= raise(&mut text, index, value).inspect_err(|_| {
            // What came before a corrupt run stays, and the log must hold nothing that fails.
            if has_changed {
                text.log_with(&[b"PFADD"], args.slice(0..at));
            }
        })?;
    }
    reply.flag(has_changed);
    Ok(())
}

/// Says whether the register was lower than `value`.
#[inline(always)]
fn raise(text: &mut Edit<Str>, index: usize, value: u8) -> Outcome<bool> {
    let old = sketch(text.bytes())?;
    if old.is_dense() {
        if dense::get(old.body(), index) >= value {
            return Ok(false);
        }
        dense::set(&mut text.bytes_mut()[HEADER_SIZE..], index, value);
    } else {
        // The encoding is part of the string, so the primary's setting decides it for every copy.
        let room = match text.db().replayed_version() {
            None | Some(Version::V1) => text.settings().packing.hll_sparse_max_bytes.saturating_sub(text.bytes().len()),
            Some(Version::V2) => usize::MAX,
        };
        match sparse::raise(old.body(), index, value, room)? {
            Raise::Needless => return Ok(false),
            Raise::Patch(patch) => {
                text.replace(HEADER_SIZE + patch.range.start..HEADER_SIZE + patch.range.end, patch.bytes())
            }
            Raise::NeedsDense => {
                let mut registers = old.registers()?;
                registers[index] = value;
                text.set(Str::new(old.dense_with(&registers)));
                text.log_first(&[b"PFADD", text.key()]);
                text.log_first(&[b"PFDEBUG", b"TODENSE", text.key()]);
            }
        }
    }
    hyperloglog::forget_count(text.bytes_mut());
    Ok(true)
}

fn pfcount(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    if keys.len() > 1 {
        reply.integer(Histogram::of(&union(db, keys)?.0).estimate());
        return Ok(());
    }
    let sketch = sketch(db.read::<Str>(&keys[0])?.map_or(hyperloglog::EMPTY, |text| text.bytes()))?;
    if let Some(count) = sketch.cached_count() {
        reply.integer(count);
        return Ok(());
    }
    let count = sketch.count()?;
    // The cache is part of the string, so it changes only through the log.
    if db.may_tidy()
        && let Some(mut text) = db.edit::<Str>(keys.at(0), "pfcount")?
    {
        hyperloglog::cache_count(text.bytes_mut(), count);
        text.keep_unpublished();
    }
    reply.integer(count);
    Ok(())
}

/// The highest of each register, and whether any of the sketches is dense.
fn union(db: &mut Db, keys: Args) -> Outcome<(Box<Registers>, bool)> {
    let (mut registers, mut any_is_dense) = (Box::new([0; REGISTERS]), false);
    for key in keys {
        if let Some(text) = db.read::<Str>(key)? {
            let sketch = sketch(text.bytes())?;
            sketch.merge_into(&mut registers)?;
            any_is_dense |= sketch.is_dense();
        }
    }
    Ok((registers, any_is_dense))
}

fn pfmerge(db: &mut Db, keys: Args, reply: &mut Reply) -> Outcome {
    let (registers, any_is_dense) = union(db, keys)?;
    let mut text = open(db, keys.at(0))?;
    if any_is_dense {
        text.set(Str::new(sketch(text.bytes())?.dense_with(&registers)));
    } else {
        let own = sketch(text.bytes())?.registers()?;
        for index in (0..REGISTERS).filter(|&index| registers[index] > own[index]) {
            raise(&mut text, index, registers[index])?;
        }
    }
    hyperloglog::forget_count(text.bytes_mut());
    reply.ok();
    Ok(())
}

fn pfdebug(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let mut text = db.edit::<Str>(args.at(1), "pfdebug")?.ok_or(Error::new("ERR The specified key does not exist"))?;
    let old = sketch(text.bytes())?;
    match &*keyword(&args[0]) {
        b"ENCODING" => reply.status(if old.is_dense() { "dense" } else { "sparse" }),
        b"DECODE" if old.is_dense() => return Err(Error::new("ERR HLL encoding is not sparse")),
        b"DECODE" => reply.bulk(sparse::runs(old.body()).map(describe).collect::<Vec<_>>().join(" ")),
        subcommand @ (b"TODENSE" | b"GETREG") => {
            let registers = old.registers()?;
            if subcommand == b"TODENSE" {
                reply.flag(!old.is_dense());
            } else {
                reply.array(REGISTERS);
                registers.iter().for_each(|&value| reply.count(value.into()));
            }
            if !old.is_dense() {
                text.set(Str::new(old.dense_with(&registers)));
                text.keep_quiet();
            }
        }
        _ => return Err(format!("ERR Unknown PFDEBUG subcommand '{}'", printable(&args[0])).into()),
    }
    Ok(())
}

fn describe(run: Run) -> String {
    match run {
        Run { value: 0, len, size: 1 } => format!("z:{len}"),
        Run { value: 0, len, .. } => format!("Z:{len}"),
        Run { value, len, .. } => format!("v:{value},{len}"),
    }
}

/// Counts random elements, and expects each estimate within six standard errors.
fn pfselftest(db: &mut Db, _: Args, reply: &mut Reply) -> Outcome {
    let (mut bytes, seed) = (sketch(hyperloglog::EMPTY)?.dense_with(&[0; REGISTERS]), db.rng().u64(..));
    for count in 1..=100_000_u64 {
        let (body, (index, value)) = (&mut bytes[HEADER_SIZE..], hyperloglog::observe(&(seed ^ count).to_le_bytes()));
        dense::set(body, index, value.max(dense::get(body, index)));
        if count.is_multiple_of(10_000) {
            let error = sketch(&bytes)?.count()?.unsigned_abs().abs_diff(count);
            if error as f64 > 6.0 * 1.04 / (REGISTERS as f64).sqrt() * count as f64 {
                return Err(format!("ERR TESTFAILED Too big error. card:{count} abserr:{error}").into());
            }
        }
    }
    reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use picket_protocol::resp::Value;

    use super::*;
    use crate::testing::{Fixture, check};

    fn add_numbers(fixture: &mut Fixture, key: &str, numbers: std::ops::Range<u32>) {
        fixture.check(&numbers.fold(format!("PFADD {key}"), |line, number| format!("{line} {number}")));
    }

    fn bytes(fixture: &Fixture, key: &str) -> Vec<u8> {
        fixture.engine.keyspace.stored(key.as_bytes()).unwrap().value::<Str>().unwrap().bytes().to_vec()
    }

    /// The digests and counts are a real Redis's.
    #[test]
    fn sketches_have_the_bytes_that_redis_gives_them() {
        let mut fixture = Fixture::new();
        add_numbers(&mut fixture, "sparse", 0..1200);
        add_numbers(&mut fixture, "other", 1000..1400);
        add_numbers(&mut fixture, "dense", 500..20_000);
        fixture.check("PFMERGE other sparse \n PFMERGE all sparse dense \n PFCOUNT sparse dense => 19891");
        for (key, count, digest) in [
            ("sparse", 1203, "a892be03cdc5dc8dfc8f12c7b5347432e963a75a"),
            ("other", 1411, "50e1bb3e95f9d3b35441fabe017238ecd154eddb"),
            ("dense", 19371, "67fe2325346120ec3d4492688d63aeafc59196ae"),
            ("all", 19891, "4ae2b0d2a806e944d96209a54e455f20cd1f644b"),
        ] {
            assert_eq!(fixture.call(&["PFCOUNT", key]), Value::Integer(count));
            assert_eq!(sha1_smol::Sha1::from(bytes(&fixture, key)).digest().to_string(), digest, "{key}");
        }
    }

    #[test]
    fn the_count_is_cached_through_the_log() {
        let mut fixture = Fixture::new();
        fixture.check(
            r#"PFADD h a => 1
            PFDEBUG DECODE h => "Z:12711 v:2,1 Z:3672"
            GETRANGE h 15 15 => "\x80"
            PFCOUNT h => 1
            PFADD h a => 0
            GETRANGE h 15 15 => "\x00""#,
        );
        assert_eq!(fixture.last_logged(), "PFCOUNT h");
        fixture.check("PFADD h b \n WATCH h \n PFCOUNT h => 2 \n MULTI \n EXEC => nil");
        check(
            "PFADD h => 1 \n PFADD h => 0 \n PFCOUNT none => 0 \n PFSELFTEST => OK \n SET s x \n PFCOUNT s => -WRONGTYPE Key...",
        );
    }

    #[test]
    fn damaged_sketches_get_errors_and_leave_a_log_that_replays() {
        let (mut fixture, mut rng, mut errors) = (Fixture::new(), fastrand::Rng::with_seed(1), 0);
        add_numbers(&mut fixture, "sparse", 0..150);
        add_numbers(&mut fixture, "dense", 0..3000);
        for round in 0..60 {
            let mut damaged = bytes(&fixture, if round % 10 == 0 { "dense" } else { "sparse" });
            let at = rng.usize(HEADER_SIZE..damaged.len());
            match round % 3 {
                0 => damaged[at..].fill_with(|| rng.u8(..)),
                1 => damaged.truncate(at),
                _ => damaged.resize(at + 70_000, rng.u8(..)),
            }
            fixture.call(&[b"SET", b"bad", &damaged[..]]);
            for line in ["PFADD bad a b c d e f", "PFCOUNT bad", "PFMERGE bad sparse", "PFDEBUG TODENSE bad"] {
                errors += usize::from(fixture.run(line).starts_with("-INVALIDOBJ"));
            }
        }
        assert!(errors > 100);
    }
}
