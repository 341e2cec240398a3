//! The handshake, and other commands about the connection itself.

use picket_commands::connection::{Hello, NO_PASSWORD_IS_SET, ReplyMode};
use picket_commands::routes::ReadFrom;
use picket_commands::{Error, Flags, Group, Outcome, Reach, parse};
use picket_protocol::resp::Protocol;

use crate::clients::Origin;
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
        Command::server("picket.select", 2, select_in_cluster, "Chooses the database, even on a cluster node.")
            .with(Flags::NOSCRIPT.union(Flags::NO_MULTI))
            .reach(Reach::OneNode),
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

/// Cluster clients see only database 0. A transaction or a script was routed by its database, and so must stay in it.
fn select(call: &mut Call) -> Outcome {
    let index = parse::integer(&call.args[0])?;
    let is_harmless = index == call.client().db as i64 || index == 0 && call.can_wait();
    if !is_harmless && call.client().origin == Origin::User {
        check_many_databases(&call.engine.keyspace, "SELECT")?;
    }
    call.client().db = database_index(&call.engine.keyspace, &call.args[0])?;
    call.reply.ok();
    Ok(())
}

fn select_in_cluster(call: &mut Call) -> Outcome {
    let database = database_index(&call.engine.keyspace, &call.args[0])?;
    call.engine.select(call.caller, database)?;
    call.reply.ok();
    Ok(())
}

fn hello(call: &mut Call) -> Outcome {
    let Hello { protocol, login, name } = Hello::parse(call.args)?;
    if let Some((user, password)) = login {
        call.engine.log_in(call.caller, user, password)?;
    }
    if call.engine.needs_login(call.caller) {
        return Err(Hello::NEEDS_LOGIN);
    }
    if let Some(name) = name {
        call.client().name = name;
    }
    set_protocol(call, protocol.unwrap_or(call.reply.protocol));

    let id = call.client().id;
    let mode = if call.engine.keyspace.is_cluster() { "cluster" } else { "standalone" };
    let role = if call.engine.role() == Role::Primary { "master" } else { "replica" };
    Hello::reply(call.reply, id, mode, role);
    Ok(())
}

fn set_protocol(call: &mut Call, protocol: Protocol) {
    call.reply.protocol = protocol;
    call.client().pushes.protocol = protocol;
}

fn auth(call: &mut Call) -> Outcome {
    let args = call.args;
    match args.len() {
        1 if call.engine.acl.default_user().has_no_password() => return Err(NO_PASSWORD_IS_SET),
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
