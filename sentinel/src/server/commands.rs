//! The table of a sentinel's commands, and the checks that come before any of them runs.

use std::ops::RangeInclusive;

use futures_util::future::BoxFuture;
use picket_protocol::resp::Args;

use super::rejection::{Done, Rejection, shown};
use super::session::{self, OPERATOR, Session, subscribe, unsubscribe};
use super::subscriptions::Target;
use super::{gateways, groups, info, orders};

struct Command {
    /// The name, then the subcommand if it has one, then the arguments, as the help shows them.
    usage: &'static str,
    /// How many words may follow the name and the subcommand.
    arguments: RangeInclusive<usize>,
    access: Access,
    handler: Handler,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// Even before logging in.
    Anyone,
    Client,
    /// A client, even one that RESP2 confines to its subscriptions.
    Subscriber,
    Operator,
}

enum Handler {
    Now(fn(&mut Session, Args) -> Done),
    /// Describes the groups, which a sentinel that has just started does not know for sure.
    Informed(fn(&mut Session, Args) -> Done),
    /// Waits for the leader, or for a change.
    Later(for<'a> fn(&'a mut Session, Args<'a>) -> BoxFuture<'a, Done>),
}

const MANY: usize = usize::MAX;

const fn now(
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    access: Access,
    handler: fn(&mut Session, Args) -> Done,
) -> Command {
    Command { usage, arguments, access, handler: Handler::Now(handler) }
}

const fn informed(
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    handler: fn(&mut Session, Args) -> Done,
) -> Command {
    Command { usage, arguments, access: Access::Client, handler: Handler::Informed(handler) }
}

const fn order(
    usage: &'static str,
    arguments: RangeInclusive<usize>,
    handler: for<'a> fn(&'a mut Session, Args<'a>) -> BoxFuture<'a, Done>,
) -> Command {
    Command { usage, arguments, access: Access::Operator, handler: Handler::Later(handler) }
}

#[rustfmt::skip]
static COMMANDS: &[Command] = {
    use Access::{Anyone, Client, Operator, Subscriber};
    use Target::{Channel, Pattern};
    &[
        now("AUTH [user] <password>", 1..=2, Anyone, session::auth),
        now("HELLO [protocol [AUTH user password] [SETNAME name]]", 0..=MANY, Anyone, session::hello),
        now("QUIT", 0..=MANY, Anyone, session::quit),
        now("PING [message]", 0..=1, Subscriber, session::ping),
        now("CLIENT ID", 0..=0, Client, session::client_id),
        now("CLIENT GETNAME", 0..=0, Client, session::client_getname),
        now("CLIENT SETNAME <name>", 1..=1, Client, session::client_setname),
        now("CLIENT SETINFO <attribute> <value>", 2..=2, Client, accept),
        now("INFO [section ...]", 0..=MANY, Client, info::info),
        now("ROLE", 0..=0, Client, groups::role),
        Command {
            usage: "PICKET.SHARDS <request>",
            arguments: 1..=1,
            access: Client,
            handler: Handler::Later(|session, args| Box::pin(gateways::shards(session, args))),
        },
        now("SHUTDOWN [option ...]", 0..=MANY, Operator, session::shutdown),

        // A web page can make a browser send a request here, whose body would be run as commands.
        now("POST", 0..=MANY, Anyone, session::hang_up),
        now("HOST:", 0..=MANY, Anyone, session::hang_up),

        now("SUBSCRIBE <channel> ...", 1..=MANY, Subscriber, |session, names| subscribe(session, Channel, names)),
        now("PSUBSCRIBE <pattern> ...", 1..=MANY, Subscriber, |session, names| subscribe(session, Pattern, names)),
        now("UNSUBSCRIBE [channel ...]", 0..=MANY, Subscriber, |session, names| unsubscribe(session, Channel, names)),
        now("PUNSUBSCRIBE [pattern ...]", 0..=MANY, Subscriber, |session, names| unsubscribe(session, Pattern, names)),

        informed("SENTINEL GET-MASTER-ADDR-BY-NAME <name>", 1..=1, groups::address),
        informed("SENTINEL MASTER <name>", 1..=1, groups::primary),
        informed("SENTINEL MASTERS", 0..=0, groups::primaries),
        informed("SENTINEL REPLICAS <name>", 1..=1, groups::replicas),
        informed("SENTINEL SLAVES <name>", 1..=1, groups::replicas),
        now("SENTINEL SENTINELS <name>", 1..=1, Client, groups::sentinels),
        informed("SENTINEL CKQUORUM <name>", 1..=1, groups::check_quorum),
        now("SENTINEL MYID", 0..=0, Client, groups::my_id),
        now("SENTINEL RESET <pattern>", 1..=1, Client, groups::reset),
        now("SENTINEL FLUSHCONFIG", 0..=0, Client, accept),
        order("SENTINEL FAILOVER <name>", 1..=1, |session, args| Box::pin(orders::failover(session, args))),
        order("SENTINEL MONITOR <name> <host> <port> <quorum>", 4..=4, |session, args| Box::pin(orders::monitor(session, args))),
        order("SENTINEL REMOVE <name>", 1..=1, |session, args| Box::pin(orders::remove(session, args))),
        order("SENTINEL SET <name> <option> <value> ...", 3..=MANY, |session, args| Box::pin(orders::set(session, args))),
    ]
};

impl Command {
    /// The name, and the subcommand if there is one.
    fn words(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.usage.split(' ').take_while(|word| !word.starts_with(['<', '[']))
    }

    /// Whether the first `depth` words of the request name this command or its family.
    fn matches(&self, request: Args, depth: usize) -> bool {
        let is_at = |(at, word): (usize, &str)| {
            request.get(at).is_some_and(|given| given.eq_ignore_ascii_case(word.as_bytes()))
        };
        self.words().take(depth).enumerate().all(is_at)
    }

    fn name(&self) -> String {
        self.words().collect::<Vec<_>>().join("|").to_ascii_lowercase()
    }
}

pub async fn execute(session: &mut Session, request: Args<'_>) {
    if let Err(Rejection(error)) = dispatch(session, request).await {
        session.reply.error(error);
    }
}

async fn dispatch(session: &mut Session, request: Args<'_>) -> Done {
    let Some(command) = COMMANDS.iter().find(|command| command.matches(request, 2)) else {
        return help_or_complain(session, request);
    };
    let args = request.from(command.words().count());
    if !command.arguments.contains(&args.len()) {
        return Err(wrong_arity(&command.name()));
    }
    check_access(session, command)?;
    match command.handler {
        Handler::Now(handler) => handler(session, args),
        Handler::Informed(handler) => {
            groups::wait_until_informed(&session.sentinel).await;
            handler(session, args)
        }
        Handler::Later(handler) => handler(session, args).await,
    }
}

fn check_access(session: &Session, command: &Command) -> Done {
    match command.access {
        Access::Anyone => Ok(()),
        _ if !session.is_authenticated => Err("NOAUTH Authentication required.".into()),
        Access::Subscriber => Ok(()),
        _ if session.subscriptions.confine(&session.reply) => Err(Rejection(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this \
             context",
            command.name()
        ))),
        Access::Operator if !session.may_give_orders() => Err(Rejection(format!(
            "NOPERM '{}' needs the cluster secret; give the sentinels one, and log in with AUTH {OPERATOR} <secret>",
            command.name()
        ))),
        _ => Ok(()),
    }
}

fn help_or_complain(session: &mut Session, request: Args) -> Done {
    let name = shown(&request[0]);
    let family: Vec<_> = COMMANDS.iter().filter(|command| command.matches(request, 1)).collect();
    match request.get(1) {
        _ if family.is_empty() => {
            let arguments: String = request.from(1).take(8).map(|word| format!("'{}' ", shown(word))).collect();
            Err(Rejection(format!("ERR unknown command '{name}', with args beginning with: {arguments}")))
        }
        None => Err(wrong_arity(&name.to_ascii_lowercase())),
        Some(word) if word.eq_ignore_ascii_case(b"help") => {
            session.reply.array(family.len());
            for command in family {
                session.reply.status(command.usage);
            }
            Ok(())
        }
        Some(word) => {
            Err(Rejection(format!("ERR unknown subcommand '{}'. Try {} HELP.", shown(word), name.to_ascii_uppercase())))
        }
    }
}

fn wrong_arity(name: &str) -> Rejection {
    Rejection(format!("ERR wrong number of arguments for '{name}' command"))
}

/// For commands that clients and tools send as a matter of course, and that leave a sentinel nothing to do.
fn accept(session: &mut Session, _: Args) -> Done {
    session.reply.ok();
    Ok(())
}
