//! CLIENT: looking at connections and controlling them.

use picket_commands::connection::{self, Class, Selection, Traits, checked_name};
use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, Outcome};

use super::tracking;
use crate::clients::{Client, ClientKey, line};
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
    call.engine.clients[call.caller].library.set(&call.args[0], &call.args[1])?;
    call.reply.ok();
    Ok(())
}

fn reply_mode(call: &mut Call) -> Outcome {
    call.client().reply_mode = call.client().reply_mode.changed_by(call.args.at(0))?;
    call.reply.ok();
    Ok(())
}

fn switch(call: &mut Call, flag: fn(&mut Client) -> &mut bool) -> Outcome {
    *flag(call.client()) = connection::switch(&call.args[0])?;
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
    reply.verbatim(describe(engine, selected(engine, &Selection::of_list(*args)?)));
    Ok(())
}

fn kill(Call { engine, caller, args, reply, .. }: &mut Call) -> Outcome {
    let selection = Selection::of_kill(*args, engine.clients[*caller].id, |name| engine.acl.user(name).is_some())?;
    let mut victims = selected(engine, &selection);
    victims.retain(|&victim| !engine.clients[victim].is_closing);
    victims.iter().for_each(|&victim| engine.clients[victim].close());
    connection::reply_to_kill(*args, victims.len(), reply)
}

fn selected(engine: &Engine, selection: &Selection) -> Vec<ClientKey> {
    let is_selected = |client: &Client| {
        selection.includes(&Traits {
            id: client.id,
            class: if client.is_subscriber() { Class::Subscriber } else { Class::Normal },
            address: &client.peer.address,
            local_address: &client.peer.local_address,
            user: client.user_name(),
            age_seconds: engine.keyspace.now().saturating_sub(client.connected_at) / 1000,
        })
    };
    engine.clients.iter().filter(|(_, client)| is_selected(client)).map(|(key, _)| key).collect()
}

fn unblock(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let (id, error) = connection::unblocking(*args)?;
    let client = engine.clients.with_id(id);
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
