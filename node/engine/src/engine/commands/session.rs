//! `PICKET.SESSION`: how a gateway opens a link, and what it asks a node on its clients' behalf.

use picket_commands::connection::NEEDS_LOGIN;
use picket_commands::{Error, Flags, Group, Outcome, Reach, parse};
use picket_protocol::gateway::SessionId;
use picket_protocol::resp::{Args, Protocol};

use super::transaction::unwatch;
use crate::clients::acl::Anonymous;
use crate::clients::pubsub::Topic;
use crate::clients::pubsub::recent::{Feed, MESSAGE, Message};
use crate::clients::sessions::{FORGET, KEEP, Link};
use crate::engine::Role;
use crate::engine::call::{Call, Command, Family, ServerHandler};
use crate::structures::table::shared_hash;

pub const FAMILY: Family = Family {
    group: Group::Connection,
    commands: &[
        Command::container(
            "picket.session",
            &[
                declare("new", 5, |call| attach(call, Opening::New), "Makes the connection a gateway's link."),
                declare("resume", 5, |call| attach(call, Opening::Resume), "The same for a session that exists."),
                declare("isopen", 2, is_open, "Says whether clients are served without a login.")
                    .with(Flags::WHILE_BUSY),
                declare("feed", -4, feed, "Makes the connection a gateway's, for one subscriber."),
                declare("mark", 2, mark, "Ends a feed's catching up, and returns a number to resume from.")
                    .with(Flags::WHILE_BUSY),
                declare("unwatch", 2, unwatch, "Forgets the watched keys, before a link serves another client.")
                    .with(Flags::WHILE_BUSY),
                declare("check", -3, check, "Fails unless the connection's user may run a command."),
            ],
            "For gateways.",
        ),
        Command::server(KEEP, -4, keep, "Keeps replies for a gateway.").with(Flags::INTERNAL),
        Command::server(MESSAGE, 5, message, "Keeps a message for feeds.").with(Flags::INTERNAL),
        Command::server(FORGET, -2, forget, "Ends a gateway's sessions.").with(Flags::INTERNAL),
    ],
};

const NOT_PRIMARY: Error = Error::new("TRYAGAIN this node is not that shard's serving primary");
const ENDED: Error = Error::new("ENDED there is no such session");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    New,
    Resume,
}

/// Every user must be able to work through a gateway, so these need a login but no permission.
const fn declare(name: &'static str, arity: i32, handler: ServerHandler, summary: &'static str) -> Command {
    let flags = Flags::NO_AUTH.union(Flags::NOSCRIPT).union(Flags::NO_MULTI).union(Flags::SECRET);
    Command::server(name, arity, handler, summary).with(flags).reach(Reach::OneNode)
}

fn check_login(call: &Call) -> Outcome {
    if call.engine.needs_login(call.caller) { Err(NEEDS_LOGIN) } else { Ok(()) }
}

/// `names` are the ids of a cluster and a shard.
fn check_primary(Call { engine, .. }: &Call, names: Args) -> Outcome {
    let is_named = engine.availability.led_shard.as_ref().is_some_and(|shard| {
        shard.cluster.to_string().as_bytes() == &names[0] && shard.id.to_string().as_bytes() == &names[1]
    });
    // Only then has it applied all of the log, and so knows all that a gateway has had done.
    let is_serving = engine.role() == Role::Primary
        && !engine.availability.holds_data()
        && engine.conditions().data_refusal.is_none();
    if is_named && is_serving { Ok(()) } else { Err(NOT_PRIMARY) }
}

fn session_id(word: &[u8]) -> Outcome<SessionId> {
    word.try_into().map(SessionId).map_err(|_| Error::SYNTAX)
}

/// Takes the session's id, the cluster's and the shard's. Replies with a number that tells this process's order of keys
/// from another's, in which a SCAN cursor means something else.
fn attach(call: &mut Call, opening: Opening) -> Outcome {
    check_login(call)?;
    let id = session_id(&call.args[0])?;
    if call.client().link.is_some() {
        return Err(Error::new("ERR the connection has a session already"));
    }
    check_primary(call, call.args.from(1))?;
    let Call { engine, caller, reply, .. } = call;
    let user = engine.clients[*caller].user_name();
    match engine.sessions.get(id) {
        Some(session) if session.user != user => return Err(ENDED),
        None if opening == Opening::Resume => return Err(ENDED),
        _ => {}
    }
    if let Some(old_link) = engine.sessions.attach(id, user, *caller) {
        engine.clients[old_link].close();
    }
    let is_unlogged = opening == Opening::New;
    let client = &mut engine.clients[*caller];
    client.link = Some(Box::new(Link { is_unlogged, ..Link::new(id) }));
    // The gateway must be able to tell them from replies, whichever protocol those are in.
    client.pushes.protocol = Protocol::Resp3;
    if is_unlogged && engine.may_log_sessions() {
        // As a claim. So every successor knows the session, and finding nothing kept proves that nothing was written.
        engine.keep(*caller, Vec::new());
        let claims = &mut engine.keyspace.changes.claims;
        claims.start_claiming();
        claims.finish_write();
    }
    engine.touched_data = true;
    reply.integer((shared_hash(b"") as u16).into());
    Ok(())
}

/// Takes the cluster's id, the shard's, and the number of the last message that the subscriber has heard, if any.
fn feed(call: &mut Call) -> Outcome {
    check_login(call)?;
    check_primary(call, call.args)?;
    let missed_after = call.args.get(2).map(parse::count).transpose()?.map(|number| number as u64);
    if missed_after.is_some_and(|number| call.engine.pubsub.recent.has_lost_any_after(number)) {
        return Err(Error::new("ENDED the messages that the subscriber has missed are no longer kept"));
    }
    if call.client().feed.replace(Feed { missed_after }).is_none() {
        call.engine.pubsub.recent.add_feed();
    }
    call.reply.ok();
    Ok(())
}

fn mark(call: &mut Call) -> Outcome {
    call.client().feed.as_mut().ok_or(Error::new("ERR the connection is no feed"))?.missed_after = None;
    // A new number, since a restarted node may not know the last one that its replicas have dropped.
    let now = call.engine.keyspace.now();
    call.reply.integer(call.engine.pubsub.recent.next_number(now).cast_signed());
    Ok(())
}

fn message(Call { engine, args, .. }: &mut Call) -> Outcome {
    let topic = Topic::ALL.into_iter().find(|topic| topic.words().message.as_bytes() == &args[1]);
    engine.pubsub.recent.push(Message {
        number: parse::count(&args[0])? as u64,
        at: engine.keyspace.now(),
        topic: topic.ok_or(Error::SYNTAX)?,
        channel: args.at(2).into(),
        text: args.at(3).into(),
    });
    Ok(())
}

fn is_open(call: &mut Call) -> Outcome {
    check_login(call)?;
    call.reply.flag(call.engine.acl.anonymous_access() != Anonymous::ShutOut);
    Ok(())
}

fn check(call: &mut Call) -> Outcome {
    check_login(call)?;
    call.engine.authorize_request(call.caller, call.args)?;
    call.reply.ok();
    Ok(())
}

fn keep(call: &mut Call) -> Outcome {
    call.engine.sessions.replay_keep(call.args).ok_or(Error::SYNTAX)
}

fn forget(call: &mut Call) -> Outcome {
    for word in call.args {
        call.engine.sessions.forget(session_id(word)?);
    }
    Ok(())
}
