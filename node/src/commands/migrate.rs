//! `MIGRATE`: hands keys to another server with `RESTORE`.
//!
//! As in Redis, no other command runs meanwhile, so a key is always in exactly one of the two places.

use std::time::Duration;

use picket_engine::command::parse::{self, keyword};
use picket_engine::command::{Command, Error, Family, Flags, Group, KeyPositions, Keys, Outcome, Reach};
use picket_engine::keyspace::Db;
use picket_protocol::resp::{Args, Reply};
use picket_runtime::client::{BlockingClient, ClientError};

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[Command::write("migrate", -6, |call| call.on_keys(migrate), "Moves or copies keys to another server.")
        .keys(Keys::Custom(key_positions))
        .with(Flags::DANGEROUS.union(Flags::SECRET))
        .even_when_full()
        .reach(Reach::OneNode)],
};

const KEY_WORD: usize = 3;
const FIRST_OPTION_WORD: usize = 6;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1);

/// How many requests go out before their replies are read.
const PIPELINE: usize = 256;

struct Options<'a> {
    copy: bool,
    replace: bool,
    login: Option<Args<'a>>,
    /// What follows `KEYS`.
    keys: Option<Args<'a>>,
}

impl<'a> Options<'a> {
    fn parse(mut words: Args<'a>) -> Outcome<Self> {
        let mut options = Self { copy: false, replace: false, login: None, keys: None };
        while let Some(word) = words.next() {
            match &*keyword(word) {
                b"COPY" => options.copy = true,
                b"REPLACE" => options.replace = true,
                name @ (b"AUTH" | b"AUTH2") => {
                    let login = words;
                    let count = if name == b"AUTH" { 1 } else { 2 };
                    words.nth(count - 1).ok_or(Error::SYNTAX)?;
                    options.login = Some(login.slice(0..count));
                }
                b"KEYS" => return Ok(Self { keys: Some(words), ..options }),
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }
}

fn key_positions(request: Args) -> KeyPositions {
    match Options::parse(request.from(FIRST_OPTION_WORD)).map(|options| options.keys) {
        Ok(Some(keys)) => KeyPositions { run: request.len() - keys.len()..request.len(), ..KeyPositions::default() },
        _ => KeyPositions { lone: Some(KEY_WORD), ..KeyPositions::default() },
    }
}

fn migrate(db: &mut Db, args: Args, reply: &mut Reply) -> Outcome {
    let options = Options::parse(args.from(FIRST_OPTION_WORD - 1))?;
    if options.keys.is_some() && !args[KEY_WORD - 1].is_empty() {
        return Err(Error::new("ERR When using MIGRATE KEYS option, the key argument must be set to the empty string"));
    }
    let millis = parse::integer(&args[4])?;
    let database = parse::integer(&args[3])?;
    let timeout = if millis > 0 { Duration::from_millis(millis as u64) } else { DEFAULT_TIMEOUT };
    let named = options.keys.unwrap_or(args.slice(KEY_WORD - 1..KEY_WORD));
    let keys: Vec<_> = named.filter(|key| db.existing(key).is_some()).collect();
    if keys.is_empty() {
        reply.status("NOKEY");
        return Ok(());
    }

    let mut target =
        connect(&args[0], &args[1], timeout).ok_or(Error::new("IOERR error or timeout connecting to the client"))?;
    if let Some(login) = options.login {
        target.call(&[&b"AUTH"[..]].into_iter().chain(login).collect::<Vec<_>>()).map_err(failure)?;
    }
    target.call(&["SELECT", &database.to_string()]).map_err(failure)?;
    for keys in keys.chunks(PIPELINE) {
        transfer(db, &mut target, keys, &options).map_err(failure)?;
    }
    reply.ok();
    Ok(())
}

fn connect(host: &[u8], port: &[u8], timeout: Duration) -> Option<BlockingClient> {
    let address: (&str, u16) = (str::from_utf8(host).ok()?, str::from_utf8(port).ok()?.parse().ok()?);
    BlockingClient::connect(address, timeout).ok()
}

/// Deletes each key that the target has taken, even if it refuses others.
fn transfer(db: &mut Db, target: &mut BlockingClient, keys: &[&[u8]], options: &Options) -> Result<(), ClientError> {
    let now = db.now();
    let mut sent = Vec::new();
    for &key in keys {
        let Some(entry) = db.peek(key) else { continue };
        let ttl = entry.deadline().map_or(0, |deadline| deadline.saturating_sub(now).max(1)).to_string();
        let words: [&[u8]; 5] = [b"RESTORE", key, ttl.as_bytes(), &entry.dump(), b"REPLACE"];
        target.send(&words[..words.len() - usize::from(!options.replace)])?;
        sent.push(key);
    }
    let mut outcome = Ok(());
    for key in sent {
        match target.reply() {
            Ok(_) if !options.copy && db.remove(key) => db.log_as(&[b"DEL", key]),
            Ok(_) => {}
            Err(refusal @ ClientError::Refused(_)) => outcome = outcome.and(Err(refusal)),
            Err(error) => return Err(error),
        }
    }
    outcome
}

fn failure(error: ClientError) -> Error {
    match error {
        ClientError::Refused(_) => format!("ERR Target instance replied with error: {error}").into(),
        _ => Error::new("IOERR error or timeout reading to target instance"),
    }
}
