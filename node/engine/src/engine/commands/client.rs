//! CLIENT: looking at connections and controlling them.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, Outcome, printable};
use picket_protocol::resp::{Args, parse_integer};

use super::tracking;
use crate::clients::{Client, ClientKey, ReplyMode, line};
use crate::engine::Engine;
use crate::engine::availability::{Hold, Pause};
use crate::engine::call::{Call, Command, Family, ServerHandler};

pub const FAMILY: Family =
    Family { group: Group::Connection, commands: &[Command::container("client", CLIENT, "Manages connections.")] };

const CLIENT: &[Command] = &[
    own("id", 2, id, "Returns the connection's id."),
    own("setname", 3, setname, "Names the connection."),
    own("getname", 2, getname, "Returns the connection's name."),
    own("setinfo", 4, setinfo, "Records the name or version of the client's library."),
    own("info", 2, info, "Describes the connection."),
    own("reply", 3, reply_mode, "Turns replies on or off, or skips the next."),
    own("no-touch", 3, |call| switch(call, |client| &mut client.no_touch), "Keeps reads from counting as uses."),
    own("no-evict", 3, |call| switch(call, |client| &mut client.no_evict), "Exempts it from maxmemory-clients.")
        .admin(),
    Command::server("list", -2, list, "Describes connections.").admin(),
    Command::server("kill", -3, kill, "Closes connections.").admin(),
    Command::server("unblock", -3, unblock, "Ends a client's wait.").admin(),
    Command::server("pause", -3, pause, "Holds writes, or all commands, for a time.").admin(),
    Command::server("unpause", 2, unpause, "Ends a pause.").admin(),
    tracking::TRACKING,
    tracking::CACHING,
    tracking::GETREDIR,
    tracking::TRACKINGINFO,
    Command::HELP,
];

const fn own(name: &'static str, arity: i32, handler: ServerHandler, summary: &'static str) -> Command {
    Command::server(name, arity, handler, summary).with(Flags::NOSCRIPT)
}

/// Such a name cannot break a line of CLIENT LIST.
pub fn checked_name(word: &[u8], what: &str) -> Outcome<String> {
    let name = str::from_utf8(word).ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic()));
    name.map(str::to_owned)
        .ok_or_else(|| format!("ERR {what} cannot contain spaces, newlines or special characters.").into())
}

fn id(call: &mut Call) -> Outcome {
    let id = call.client().id;
    call.reply.integer(id as i64);
    Ok(())
}

fn setname(call: &mut Call) -> Outcome {
    call.client().name = checked_name(&call.args[0], "Client names")?;
    call.reply.ok();
    Ok(())
}

fn getname(call: &mut Call) -> Outcome {
    call.reply.bulk_or_null(Some(&call.engine.clients[call.caller].name).filter(|name| !name.is_empty()));
    Ok(())
}

fn setinfo(call: &mut Call) -> Outcome {
    let attribute = call.args.at(0);
    let text = call.args.at(1);
    let field = match &*keyword(attribute) {
        b"LIB-NAME" => &mut call.client().library_name,
        b"LIB-VER" => &mut call.client().library_version,
        _ => return Err(format!("ERR Unrecognized option '{}'", printable(attribute)).into()),
    };
    *field = checked_name(text, &printable(attribute))?;
    call.reply.ok();
    Ok(())
}

fn reply_mode(call: &mut Call) -> Outcome {
    call.client().reply_mode = match &*keyword(&call.args[0]) {
        b"ON" => ReplyMode::On,
        b"OFF" => ReplyMode::Off,
        b"SKIP" if call.client().reply_mode == ReplyMode::Off => ReplyMode::Off,
        // This command and the next.
        b"SKIP" => ReplyMode::Skip(2),
        _ => return Err(Error::SYNTAX),
    };
    call.reply.ok();
    Ok(())
}

fn switch(call: &mut Call, flag: fn(&mut Client) -> &mut bool) -> Outcome {
    *flag(call.client()) = match &*keyword(&call.args[0]) {
        b"ON" => true,
        b"OFF" => false,
        _ => return Err(Error::SYNTAX),
    };
    call.reply.ok();
    Ok(())
}

fn describe(engine: &Engine, clients: impl IntoIterator<Item = ClientKey>) -> String {
    line::describe(clients.into_iter().map(|key| &engine.clients[key]), &engine.commands, engine.keyspace.now())
}

fn info(call: &mut Call) -> Outcome {
    call.reply.verbatim(describe(call.engine, [call.caller]));
    Ok(())
}

fn list(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let clients = engine.clients.iter();
    let chosen: Vec<_> = match args.next().map(keyword).as_deref() {
        None => clients.map(|(key, _)| key).collect(),
        Some(b"TYPE") if args.len() == 1 => {
            let class = Class::parse(&args[0])?;
            clients.filter(|(_, client)| Class::of(client) == class).map(|(key, _)| key).collect()
        }
        Some(b"ID") if args.get(0).is_some() => {
            let ids: Option<Vec<_>> = (*args).map(parse_integer).collect();
            let ids = ids.ok_or(Error::new("ERR Invalid client ID"))?;
            ids.into_iter().filter_map(|id| engine.clients.with_id(id as u64)).collect()
        }
        Some(_) => return Err(Error::SYNTAX),
    };
    reply.verbatim(describe(engine, chosen));
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Normal,
    /// Replication links are not clients here, so none is of this class.
    Link,
    Subscriber,
}

impl Class {
    fn parse(word: &[u8]) -> Outcome<Self> {
        match &*keyword(word) {
            b"NORMAL" => Ok(Self::Normal),
            b"MASTER" | b"PRIMARY" | b"REPLICA" | b"SLAVE" => Ok(Self::Link),
            b"PUBSUB" => Ok(Self::Subscriber),
            _ => Err(format!("ERR Unknown client type '{}'", printable(word)).into()),
        }
    }

    fn of(client: &Client) -> Self {
        if client.is_subscriber() { Self::Subscriber } else { Self::Normal }
    }
}

fn kill(Call { engine, caller, args, reply, .. }: &mut Call) -> Outcome {
    let victims = match args.len() {
        1 => engine
            .clients
            .iter()
            .filter(|(_, client)| client.peer.address.as_bytes() == &args[0])
            .map(|(key, _)| key)
            .collect(),
        _ => filtered(engine, *caller, *args)?,
    };
    victims.iter().for_each(|&victim| engine.clients[victim].close());
    match args.len() {
        1 if victims.is_empty() => return Err(Error::new("ERR No such client")),
        1 => reply.ok(),
        _ => reply.count(victims.len()),
    }
    Ok(())
}

fn filtered(engine: &Engine, caller: ClientKey, mut filters: Args) -> Outcome<Vec<ClientKey>> {
    let mut chosen: Vec<_> = engine.clients.iter().filter(|(_, client)| !client.is_closing).collect();
    let mut keep = |is_kept: &dyn Fn(&Client) -> bool| chosen.retain(|(_, client)| is_kept(client));
    let mut spares_caller = true;
    while let Some(filter) = filters.next() {
        let value = parse::value(&mut filters)?;
        match (&*keyword(filter), &*keyword(value)) {
            (b"ID", _) => {
                let id = parse::at_least(value, 1, "ERR client-id should be greater than 0")?;
                keep(&|client| client.id == id as u64);
            }
            (b"MAXAGE", _) => {
                parse_integer(value).ok_or(Error::new("ERR maxage is not an integer or out of range"))?;
                let age = parse::at_least(value, 1, "ERR maxage should be greater than 0")?;
                keep(&|client| engine.keyspace.now().saturating_sub(client.connected_at) / 1000 >= age as u64);
            }
            (b"TYPE", _) => {
                let class = Class::parse(value)?;
                keep(&|client| Class::of(client) == class);
            }
            (b"ADDR", _) => keep(&|client| client.peer.address.as_bytes() == value),
            (b"LADDR", _) => keep(&|client| client.peer.local_address.as_bytes() == value),
            (b"USER", _) if engine.acl.user(value).is_some() => keep(&|client| client.user_name() == value),
            (b"USER", _) => return Err(format!("ERR No such user '{}'", printable(value)).into()),
            (b"SKIPME", answer @ (b"YES" | b"NO")) => spares_caller = answer == b"YES",
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(chosen.into_iter().map(|(key, _)| key).filter(|&key| !spares_caller || key != caller).collect())
}

fn unblock(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let error = match args.get(1).map(keyword).as_deref() {
        _ if args.len() > 2 => return Err(Error::SYNTAX),
        None | Some(b"TIMEOUT") => None,
        Some(b"ERROR") => Some(Error::new("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
        Some(_) => return Err(Error::new("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")),
    };
    let client = engine.clients.with_id(parse::integer(&args[0])? as u64);
    reply.flag(client.is_some_and(|client| engine.unblock(client, error.as_ref())));
    Ok(())
}

fn pause(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let hold = match args.get(1).map(keyword).as_deref() {
        _ if args.len() > 2 => return Err(Error::SYNTAX),
        None | Some(b"ALL") => Hold::All,
        Some(b"WRITE") => Hold::Writes,
        Some(_) => return Err(Error::new("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let new = Pause { hold, until: parse::timeout_millis(&args[0], engine.keyspace.now())?.unwrap_or(0) };
    let old = engine.availability.pause().unwrap_or(new);
    engine.set_pause(Some(Pause { hold: old.hold.max(new.hold), until: old.until.max(new.until) }));
    reply.ok();
    Ok(())
}

fn unpause(call: &mut Call) -> Outcome {
    call.engine.set_pause(None);
    call.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn a_pause_holds_writes_and_expiry() {
        check(
            "SET k v PX 5
            CLIENT PAUSE 100 WRITE => OK
            +50ms
            b> SET other v => (held)
            GET k => nil
            DBSIZE => 1
            +50ms
            b> SET other v => OK",
        );
    }

    #[test]
    fn replies_can_be_skipped() {
        check(
            "CLIENT REPLY SKIP => \n INCR n => \n INCR n => 2 \n CLIENT REPLY OFF => \n NOPE => \n CLIENT REPLY ON => OK",
        );
    }

    #[test]
    fn kill_spares_the_caller_unless_told_not_to() {
        check(
            r#"b> CLIENT SETNAME "a b" => -ERR Client names cannot contain spaces, newlines or special characters.
            CLIENT KILL TYPE normal => 1
            b> PING => (closed)
            CLIENT KILL TYPE normal SKIPME no => 1 (closed)"#,
        );
    }
}
