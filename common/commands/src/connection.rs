//! The arguments of the commands about connections, which nodes and gateways each answer for their own clients.

use picket_protocol::REDIS_VERSION;
use picket_protocol::resp::{Args, Protocol, Reply, parse_integer};

use crate::parse::{self, keyword};
use crate::{Error, Outcome, printable};

pub const NEEDS_LOGIN: Error = Error::new("NOAUTH Authentication required.");
pub const NO_PASSWORD_IS_SET: Error = Error::new(
    "ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration \
     is correct?",
);

pub struct Hello<'a> {
    pub protocol: Option<Protocol>,
    /// A user and its password.
    pub login: Option<(&'a [u8], &'a [u8])>,
    pub name: Option<String>,
}

impl<'a> Hello<'a> {
    pub const NEEDS_LOGIN: Error = Error::new(
        "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH <user> \
         <pass> option can be used to authenticate the client and select the RESP protocol version at the same time",
    );

    pub fn parse(mut args: Args<'a>) -> Outcome<Self> {
        let protocol = match args.next().map(parse_integer) {
            None => None,
            Some(Some(2)) => Some(Protocol::Resp2),
            Some(Some(3)) => Some(Protocol::Resp3),
            Some(Some(_)) => return Err(Error::new("NOPROTO unsupported protocol version")),
            Some(None) => return Err(Error::new("ERR Protocol version is not an integer or out of range")),
        };
        let mut hello = Self { protocol, login: None, name: None };
        while let Some(option) = args.next() {
            match &*keyword(option) {
                b"AUTH" if args.len() >= 2 => hello.login = args.next().zip(args.next()),
                b"SETNAME" if let Some(word) = args.next() => hello.name = Some(checked_name(word, "Client names")?),
                _ => return Err(format!("ERR Syntax error in HELLO option '{}'", printable(option)).into()),
            }
        }
        Ok(hello)
    }

    /// `reply` has the new protocol already.
    pub fn reply(reply: &mut Reply, client_id: u64, mode: &str, role: &str) {
        reply.map(7);
        ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
        reply.count(if reply.is_resp3() { 3 } else { 2 });
        reply.bulk("id");
        reply.integer(client_id as i64);
        ["mode", mode, "role", role, "modules"].iter().for_each(|word| reply.bulk(word));
        reply.array(0);
    }
}

/// Such a name cannot break a line of CLIENT LIST.
pub fn checked_name(word: &[u8], what: &str) -> Outcome<String> {
    let name = str::from_utf8(word).ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic()));
    name.map(str::to_owned)
        .ok_or_else(|| format!("ERR {what} cannot contain spaces, newlines or special characters.").into())
}

/// What CLIENT SETINFO has recorded.
#[derive(Clone, Debug, Default)]
pub struct Library {
    pub name: String,
    pub version: String,
}

impl Library {
    pub fn set(&mut self, attribute: &[u8], text: &[u8]) -> Outcome {
        let field = match &*keyword(attribute) {
            b"LIB-NAME" => &mut self.name,
            b"LIB-VER" => &mut self.version,
            _ => return Err(format!("ERR Unrecognized option '{}'", printable(attribute)).into()),
        };
        *field = checked_name(text, &printable(attribute))?;
        Ok(())
    }
}

/// `ON` or `OFF`.
pub fn switch(word: &[u8]) -> Outcome<bool> {
    match &*keyword(word) {
        b"ON" => Ok(true),
        b"OFF" => Ok(false),
        _ => Err(Error::SYNTAX),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReplyMode {
    #[default]
    On,
    Off,
    /// No reply to this many commands.
    Skip(u8),
}

impl ReplyMode {
    /// After CLIENT REPLY with this word.
    pub fn changed_by(self, word: &[u8]) -> Outcome<Self> {
        match &*keyword(word) {
            b"ON" => Ok(Self::On),
            b"OFF" => Ok(Self::Off),
            b"SKIP" if self == Self::Off => Ok(Self::Off),
            // This command and the next.
            b"SKIP" => Ok(Self::Skip(2)),
            _ => Err(Error::SYNTAX),
        }
    }

    /// Takes back the reply that begins at `start`, if the client has asked not to get it.
    #[inline]
    pub fn apply(&mut self, reply: &mut Reply, start: usize) {
        if *self != Self::On {
            reply.truncate(start);
            *self = match *self {
                Self::Skip(1) => Self::On,
                Self::Skip(count) => Self::Skip(count - 1),
                other => other,
            };
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Normal,
    /// Replication links are not clients here, so none is of this class.
    Link,
    Subscriber,
}

/// What CLIENT LIST and CLIENT KILL can choose clients by.
pub struct Traits<'a> {
    pub id: u64,
    pub class: Class,
    pub address: &'a str,
    pub local_address: &'a str,
    pub user: &'a [u8],
    pub age_seconds: u64,
}

/// The clients that pass all of some filters.
#[derive(Default)]
pub struct Selection<'a>(Vec<Filter<'a>>);

enum Filter<'a> {
    Among(Vec<u64>),
    Except(u64),
    Class(Class),
    Address(&'a [u8]),
    LocalAddress(&'a [u8]),
    User(&'a [u8]),
    LeastAge(u64),
}

impl<'a> Selection<'a> {
    pub fn of_list(mut args: Args<'a>) -> Outcome<Self> {
        let filter = match args.next().map(keyword).as_deref() {
            None => return Ok(Self::default()),
            Some(b"TYPE") if args.len() == 1 => Filter::Class(class(&args[0])?),
            Some(b"ID") if args.get(0).is_some() => {
                let ids: Option<_> = args.map(|word| parse_integer(word).map(i64::cast_unsigned)).collect();
                Filter::Among(ids.ok_or(Error::new("ERR Invalid client ID"))?)
            }
            Some(_) => return Err(Error::SYNTAX),
        };
        Ok(Self(vec![filter]))
    }

    pub fn of_kill(mut args: Args<'a>, caller_id: u64, is_user: impl Fn(&[u8]) -> bool) -> Outcome<Self> {
        if args.len() == 1 {
            return Ok(Self(vec![Filter::Address(args.at(0))]));
        }
        let mut filters = Vec::new();
        let mut spares_caller = true;
        while let Some(filter) = args.next() {
            let value = parse::value(&mut args)?;
            filters.push(match (&*keyword(filter), &*keyword(value)) {
                (b"ID", _) => {
                    Filter::Among(vec![parse::at_least(value, 1, "ERR client-id should be greater than 0")? as u64])
                }
                (b"MAXAGE", _) => {
                    parse_integer(value).ok_or(Error::new("ERR maxage is not an integer or out of range"))?;
                    Filter::LeastAge(parse::at_least(value, 1, "ERR maxage should be greater than 0")? as u64)
                }
                (b"TYPE", _) => Filter::Class(class(value)?),
                (b"ADDR", _) => Filter::Address(value),
                (b"LADDR", _) => Filter::LocalAddress(value),
                (b"USER", _) if is_user(value) => Filter::User(value),
                (b"USER", _) => return Err(format!("ERR No such user '{}'", printable(value)).into()),
                (b"SKIPME", answer @ (b"YES" | b"NO")) => {
                    spares_caller = answer == b"YES";
                    continue;
                }
                _ => return Err(Error::SYNTAX),
            });
        }
        filters.extend(spares_caller.then_some(Filter::Except(caller_id)));
        Ok(Self(filters))
    }

    pub fn includes(&self, client: &Traits) -> bool {
        self.0.iter().all(|filter| match filter {
            Filter::Among(ids) => ids.contains(&client.id),
            Filter::Except(id) => client.id != *id,
            Filter::Class(class) => client.class == *class,
            Filter::Address(address) => client.address.as_bytes() == *address,
            Filter::LocalAddress(address) => client.local_address.as_bytes() == *address,
            Filter::User(user) => client.user == *user,
            Filter::LeastAge(seconds) => client.age_seconds >= *seconds,
        })
    }
}

/// The reply of CLIENT KILL, whose old form has only an address.
pub fn reply_to_kill(args: Args, victims: usize, reply: &mut Reply) -> Outcome {
    match args.len() {
        1 if victims == 0 => return Err(Error::new("ERR No such client")),
        1 => reply.ok(),
        _ => reply.count(victims),
    }
    Ok(())
}

/// The client's id in CLIENT UNBLOCK, and the error that it gets in place of a timeout.
pub fn unblocking(args: Args) -> Outcome<(u64, Option<Error>)> {
    let error = match args.get(1).map(keyword).as_deref() {
        _ if args.len() > 2 => return Err(Error::SYNTAX),
        None | Some(b"TIMEOUT") => None,
        Some(b"ERROR") => Some(Error::new("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
        Some(_) => return Err(Error::new("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    Ok((parse::integer(&args[0])? as u64, error))
}

/// For a RESP2 client that has subscribed, and has sent another command.
pub fn only_listens(command: &str) -> Error {
    let rule = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
    format!("ERR Can't execute '{command}': {rule}").into()
}

fn class(word: &[u8]) -> Outcome<Class> {
    match &*keyword(word) {
        b"NORMAL" => Ok(Class::Normal),
        b"MASTER" | b"PRIMARY" | b"REPLICA" | b"SLAVE" => Ok(Class::Link),
        b"PUBSUB" => Ok(Class::Subscriber),
        _ => Err(format!("ERR Unknown client type '{}'", printable(word)).into()),
    }
}

/// Which keys a client wants to hear of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Interest {
    /// Those that it has read.
    #[default]
    Reads,
    /// Those that it has read just after CLIENT CACHING YES.
    OptIn,
    /// Those that it has read, except just after CLIENT CACHING NO.
    OptOut,
    /// All that begin with one of its prefixes.
    Broadcast,
}

/// Whether a client with this interest, or one that does not track, may send CLIENT CACHING with this word.
pub fn check_caching(word: &[u8], interest: Option<Interest>) -> Outcome {
    let interest = interest.ok_or(Error::new(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    let (answer, needed, mode) = match &*keyword(word) {
        b"YES" => ("YES", Interest::OptIn, "OPTIN"),
        b"NO" => ("NO", Interest::OptOut, "OPTOUT"),
        _ => return Err(Error::SYNTAX),
    };
    if interest == needed {
        return Ok(());
    }
    Err(format!("ERR CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode.").into())
}
