//! The handshake, and other commands about the connection itself.

use picket_commands::parse::{self, keyword};
use picket_commands::routes::ReadFrom;
use picket_commands::{Error, Flags, Group, Outcome, printable};
use picket_protocol::REDIS_VERSION;
use picket_protocol::resp::{Protocol, parse_integer};

use super::client::checked_name;
use crate::clients::ReplyMode;
use crate::engine::Role;
use crate::engine::call::{Call, Command, Family};
use crate::store::commands::database::{check_many_databases, database_index};

const HANDSHAKE: Flags = Flags::NO_AUTH.union(Flags::NOSCRIPT).union(Flags::FAST).union(Flags::WHILE_BUSY);
const LOGIN: Flags = HANDSHAKE.union(Flags::SECRET);
const ANY_TIME: Flags = HANDSHAKE.union(Flags::UNQUEUED).union(Flags::WHILE_SUBSCRIBED);

pub const FAMILY: Family = Family {
    group: Group::Connection,
    commands: &[
        Command::server("ping", -1, ping, "Answers PONG, or its argument.").with(Flags::WHILE_SUBSCRIBED).fast(),
        Command::server("echo", 2, echo, "Returns its argument.").fast(),
        Command::server("select", 2, select, "Chooses the database.").fast(),
        Command::server("hello", -1, hello, "Chooses the protocol, and can log in and set a name.").with(LOGIN),
        Command::server("auth", -2, auth, "Logs in.").with(LOGIN),
        Command::server("reset", 1, reset, "Makes the connection as new.").with(ANY_TIME),
        Command::server("quit", -1, quit, "Closes the connection.").with(ANY_TIME),
    ],
};

fn ping(call: &mut Call) -> Outcome {
    match call.args.len() {
        0 | 1 if call.client().only_listens() && call.can_wait() => {
            call.reply.bulks([b"pong", call.args.get(0).unwrap_or(b"")])
        }
        0 => call.reply.raw(b"+PONG\r\n"),
        1 => return echo(call),
        _ => return Err(Error::ARITY),
    }
    Ok(())
}

fn echo(call: &mut Call) -> Outcome {
    call.reply.bulk(&call.args[0]);
    Ok(())
}

fn select(call: &mut Call) -> Outcome {
    if parse::integer(&call.args[0])? != 0 {
        check_many_databases(&call.engine.keyspace, "SELECT")?;
    }
    call.client().db = database_index(&call.engine.keyspace, &call.args[0])?;
    call.reply.ok();
    Ok(())
}

fn hello(call: &mut Call) -> Outcome {
    let mut args = call.args;
    let protocol = match args.next().map(parse_integer) {
        None => call.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err(Error::new("NOPROTO unsupported protocol version")),
        Some(None) => return Err(Error::new("ERR Protocol version is not an integer or out of range")),
    };
    let mut login = None;
    let mut name = None;
    while let Some(option) = args.next() {
        match &*keyword(option) {
            b"AUTH" if args.len() >= 2 => login = args.next().zip(args.next()),
            b"SETNAME" if let Some(word) = args.next() => name = Some(checked_name(word, "Client names")?),
            _ => return Err(format!("ERR Syntax error in HELLO option '{}'", printable(option)).into()),
        }
    }
    if let Some((user, password)) = login {
        call.engine.log_in(call.caller, user, password)?;
    }
    if call.engine.needs_login(call.caller) {
        return Err(Error::new(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> AUTH \
             <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the \
             same time",
        ));
    }
    if let Some(name) = name {
        call.client().name = name;
    }
    set_protocol(call, protocol);

    let id = call.client().id;
    let mode = if call.engine.keyspace.is_cluster() { "cluster" } else { "standalone" };
    let role = if call.engine.role() == Role::Primary { "master" } else { "replica" };
    let reply = &mut *call.reply;
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
    reply.count(if reply.is_resp3() { 3 } else { 2 });
    reply.bulk("id");
    reply.integer(id as i64);
    ["mode", mode, "role", role, "modules"].iter().for_each(|word| reply.bulk(word));
    reply.array(0);
    Ok(())
}

fn set_protocol(call: &mut Call, protocol: Protocol) {
    call.reply.protocol = protocol;
    call.client().pushes.protocol = protocol;
}

fn auth(call: &mut Call) -> Outcome {
    let args = call.args;
    match args.len() {
        1 if call.engine.acl.default_user().has_no_password() => {
            return Err(Error::new(
                "ERR AUTH <password> called without any password configured for the default user. Are you sure your \
                 configuration is correct?",
            ));
        }
        1 => call.engine.log_in(call.caller, b"default", &args[0])?,
        2 => call.engine.log_in(call.caller, &args[0], &args[1])?,
        _ => return Err(Error::SYNTAX),
    }
    call.reply.ok();
    Ok(())
}

fn reset(call: &mut Call) -> Outcome {
    call.engine.reset_client(call.caller);
    set_protocol(call, Protocol::Resp2);
    call.client().login = call.engine.acl.first_login();
    let client = call.client();
    client.name.clear();
    client.db = 0;
    client.reply_mode = ReplyMode::On;
    client.read_from = ReadFrom::Primary;
    client.no_touch = false;
    client.no_evict = false;
    call.reply.status("RESET");
    Ok(())
}

fn quit(call: &mut Call) -> Outcome {
    call.client().close();
    call.reply.ok();
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::{Fixture, check};

    #[test]
    fn a_password_guards_everything_but_the_handshake() {
        let mut fixture = Fixture::new();
        fixture.configure(|settings| settings.requirepass = b"secret".to_vec());
        fixture.check(
            r#"GET k => -NOAUTH Authentication required.
            AUTH secre => -WRONGPASS...
            HELLO 3 => -NOAUTH HELLO must be called...
            HELLO 3 AUTH default secret SETNAME app => {"server": "redis", "version": "7.4.0", "proto": 3...
            CLIENT GETNAME => "app"
            RESET => RESET
            PING => -NOAUTH Authentication required."#,
        );
    }

    #[test]
    fn a_web_request_is_hung_up_on() {
        check("POST / HTTP/1.1 => (closed) \n b> Host: localhost => (closed)");
    }
}
