//! A key's value as bytes that Redis and Valkey understand too, and back.

use picket_commands::parse::{self, TimeUnit, keyword};
use picket_commands::{Error, Flags, Group, Millis, Outcome};
use picket_protocol::resp::{Args, Reply};
use picket_rdb::{Decoder, Fault};

use crate::event::Event;
use crate::store::commands::{Command, Family};
use crate::store::keyspace::{Db, Entry};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        Command::read("dump", 2, dump, "Returns a key's value in RDB format."),
        Command::write("restore", -4, restore, "Creates a key from what DUMP gave.").with(Flags::DANGEROUS),
        Command::write("restore-asking", -4, restore, "RESTORE, as a Redis Cluster's MIGRATE sends it.")
            .with(Flags::DANGEROUS),
    ],
};

pub(super) const BAD_FORMAT: Error = Error::new("ERR Bad data format");

fn dump(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    // The payload is made first, and then copied.
    db.check_room(2 * db.peek(&args[0]).map_or(0, Entry::memory)).map_err(|_| Error::REPLY_TOO_LARGE)?;
    reply.bulk_or_null(db.entry(&args[0]).map(Entry::dump));
    Ok(())
}

#[derive(Default)]
struct Options {
    replace: bool,
    is_absolute: bool,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
}

impl Options {
    fn parse(mut args: Args) -> Outcome<Self> {
        const BAD_IDLE_TIME: Error = Error::new("ERR Invalid IDLETIME value, must be >= 0");
        const BAD_FREQUENCY: Error = Error::new("ERR Invalid FREQ value, must be >= 0 and <= 255");
        let mut options = Self::default();
        while let Some(word) = args.next() {
            let mut number = || parse::integer(parse::value(&mut args)?);
            match &*keyword(word) {
                b"REPLACE" => options.replace = true,
                b"ABSTTL" => options.is_absolute = true,
                b"IDLETIME" if options.frequency.is_none() => {
                    options.idle_seconds = Some(number()?.try_into().map_err(|_| BAD_IDLE_TIME)?);
                }
                b"FREQ" if options.idle_seconds.is_none() => {
                    options.frequency = Some(number()?.try_into().map_err(|_| BAD_FREQUENCY)?);
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

fn restore(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let request = Restore::check(db, &args[0], &args[1], args.from(3))?;
    let mut decoder = Decoder::default();
    let value = decoder.payload(&args[2]).map_err(payload_error)?;
    let entry = Entry::load(request.key, value, request.deadline, &db.settings.packing).map_err(|_| BAD_FORMAT)?;
    request.store(db, entry);
    reply.ok();
    Ok(())
}

/// What `RESTORE` is asked to do with its value.
pub(super) struct Restore<'a> {
    pub key: &'a [u8],
    pub deadline: Option<Millis>,
    options: Options,
}

impl<'a> Restore<'a> {
    pub fn check(db: &mut Db, key: &'a [u8], ttl: &[u8], options: Args) -> Outcome<Self> {
        let options = Options::parse(options)?;
        if !options.replace && db.existing(key).is_some() {
            return Err(Error::new("BUSYKEY Target key name already exists."));
        }
        let unit = if options.is_absolute { TimeUnit::UnixMillis } else { TimeUnit::Millis };
        let deadline = match parse::integer(ttl)? {
            ..0 => return Err(Error::new("ERR Invalid TTL value, must be >= 0")),
            0 => None,
            ttl => Some(unit.deadline(ttl, db.now())?),
        };
        Ok(Self { key, deadline, options })
    }

    /// Says whether the key is there now. If its deadline had passed, the command must be logged as its effects.
    pub fn store(self, db: &mut Db, entry: Entry) -> bool {
        let Self { key, deadline, options } = self;
        if deadline.is_some_and(|deadline| db.is_past(deadline)) {
            db.remove_as_past(key);
            return false;
        }
        db.put_entry(entry, Event::generic("restore"));
        let idle = options.idle_seconds.and_then(|seconds| db.access().with_idle_seconds(seconds));
        if let Some(access) = idle.or_else(|| db.access().with_frequency(options.frequency?)) {
            db.set_access(key, access);
        }
        true
    }
}

pub fn payload_error(fault: Fault) -> Error {
    match fault {
        Fault::Version(_) | Fault::Checksum => Error::new("ERR DUMP payload version or checksum are wrong"),
        Fault::Unsupported(_) => format!("ERR Bad data format: {fault}").into(),
        _ => BAD_FORMAT,
    }
}

#[cfg(test)]
mod tests {
    use picket_protocol::resp::Value;
    use picket_rdb::{Version, write};

    use crate::testing::{Fixture, check};

    /// Valkey 9.1's dump of the string `b`.
    const PAYLOAD: &str = r#""\x00\x01bP\x00\xd9\x0eq\x008\xb1uw""#;

    #[test]
    fn a_value_is_restored_with_its_options() {
        let transcript = r#"
            DUMP k => nil
            RESTORE k 0 PAYLOAD => OK
            GET k => "b"
            DUMP k => "\x00\x01b\t\x00...
            RESTORE k 0 PAYLOAD => -BUSYKEY Target key name already exists.
            RESTORE k 5000 PAYLOAD REPLACE IDLETIME 9 => OK
            +5001ms
            GET k => nil
            RESTORE k 1800000000000 PAYLOAD ABSTTL => OK
            RESTORE k 1 PAYLOAD ABSTTL REPLACE => OK
            GET k => nil
        "#;
        check(&transcript.replace("PAYLOAD", PAYLOAD));
    }

    #[test]
    fn a_mutated_payload_is_refused_or_gives_a_value_that_works() {
        const TYPES: [(&str, &str); 6] = [
            ("RPUSH k a b 3", "LRANGE k 0 -1; LPOP k 9"),
            ("SADD k 1 2 3", "SMEMBERS k; SPOP k 9"),
            ("ZADD k 1 a 2 b 2 c", "ZRANK k b; ZPOPMIN k 9"),
            ("HSET k a 1 b 2 c 3; HEXPIRE k 9 FIELDS 1 b", "HTTL k FIELDS 2 a b; HGETALL k; HDEL k a b c"),
            ("BF.RESERVE k 0.1 2; BF.MADD k a b c d", "BF.INFO k; BF.MADD k e f g h i j; BF.EXISTS k a"),
            (
                "XADD k 1 a 1; XADD k 2 b 2; XADD k 3 a 3; XGROUP CREATE k g 0; XREADGROUP GROUP g c COUNT 2 STREAMS k >",
                "XINFO STREAM k FULL; XAUTOCLAIM k g d 0 0; XREADGROUP GROUP g c STREAMS k >; XADD k * a 1; XDEL k 2",
            ),
        ];
        let (mut fixture, mut rng) = (Fixture::new(), fastrand::Rng::with_seed(1));
        for (making, using) in TYPES {
            fixture.check(&format!("DEL k\n{}", making.replace(';', "\n")));
            let Value::Bulk(dump) = fixture.call(&["DUMP", "k"]) else { panic!("{making} made nothing") };
            let mut restored = 0;
            for _ in 0..600 {
                let mut payload = dump[..dump.len() - 10].to_vec();
                for _ in 0..rng.usize(1..3) {
                    let (at, from) = (rng.usize(..payload.len()), rng.usize(..payload.len()));
                    payload[at] = if rng.bool() { rng.u8(..) } else { payload[from] };
                }
                write::seal_payload(&mut payload, 0, Version::REDIS_7_4);
                if let Value::Status(_) = fixture.call(&[&b"RESTORE"[..], b"k", b"0", &payload, b"REPLACE"]) {
                    restored += 1;
                    using.split(';').for_each(|command| _ = fixture.run(command));
                }
            }
            assert!((1..600).contains(&restored), "{making}: {restored}");
        }
    }

    #[test]
    fn a_type_of_a_later_release_is_refused() {
        let blob = picket_rdb::Blob { blob_type: picket_rdb::BlobType::new(b"zz", 1023), bytes: b"?" };
        let mut payload = Vec::new();
        write::payload(&mut payload, &picket_rdb::Value::Blob(blob));
        let reply = Fixture::new().call(&[&b"RESTORE"[..], b"k", b"0", &payload]);
        assert_eq!(reply.to_string(), "-ERR Bad data format");
    }

    #[test]
    fn a_refused_restore_keeps_the_old_value() {
        let transcript = r#"
            SET k old
            RESTORE k -1 PAYLOAD REPLACE => -ERR Invalid TTL value, must be >= 0
            RESTORE k 9223372036854775807 PAYLOAD REPLACE => -ERR invalid expire time in 'restore' command
            RESTORE k 0 PAYLOAD REPLACE FREQ 256 => -ERR Invalid FREQ value, must be >= 0 and <= 255
            RESTORE k 0 PAYLOAD REPLACE FREQ 1 IDLETIME 1 => -ERR syntax error
            RESTORE k 0 nonsense REPLACE => -ERR DUMP payload version or checksum are wrong
            GET k => "old"
        "#;
        check(&transcript.replace("PAYLOAD", PAYLOAD));
    }
}
