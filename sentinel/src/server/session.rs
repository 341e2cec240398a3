//! What a sentinel knows of one client, and the commands that change it: AUTH, HELLO and CLIENT.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use picket_protocol::REDIS_VERSION;
use picket_protocol::resp::{Args, Protocol, Reply, parse_integer};
use picket_runtime::link::Caller;

use super::rejection::{Done, Rejection, shown};
use super::subscriptions::{Subscriptions, Target};
use crate::Sentinel;

/// The user whose password is the cluster secret.
pub const OPERATOR: &str = "operator";

static NEXT_ID: AtomicI64 = AtomicI64::new(1);

pub struct Session {
    pub sentinel: Arc<Sentinel>,
    pub peer: SocketAddr,
    pub reply: Reply,
    pub subscriptions: Subscriptions,
    pub is_authenticated: bool,
    pub is_closing: bool,
    is_operator: bool,
    /// The address at which the client reached this sentinel.
    pub own: SocketAddr,
    id: i64,
    name: Option<Vec<u8>>,
}

impl Session {
    pub fn new(sentinel: Arc<Sentinel>, own: SocketAddr, peer: SocketAddr) -> Self {
        Self {
            own,
            peer,
            reply: Reply::default(),
            subscriptions: Subscriptions::default(),
            is_authenticated: !sentinel.guard.has_password,
            is_closing: false,
            is_operator: false,
            id: NEXT_ID.fetch_add(1, Relaxed),
            name: None,
            sentinel,
        }
    }

    /// Applications know the sentinels' password, so changes are only for those who could open a link.
    pub fn may_give_orders(&self) -> bool {
        let caller = Caller::of(self.own, self.peer);
        self.is_operator || self.sentinel.guard_against(caller).trust_without_proof(caller).is_ok()
    }

    fn log_in(&mut self, user: &[u8], password: &[u8]) -> Done {
        let is_operator = user == OPERATOR.as_bytes();
        let is_right = match user {
            b"default" => self.sentinel.settings.password().is_none_or(|expected| expected.matches(password)),
            _ => is_operator && self.sentinel.guard.secret.as_ref().is_some_and(|secret| secret.matches(password)),
        };
        if !is_right {
            return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
        }
        self.is_authenticated = true;
        self.is_operator = is_operator;
        Ok(())
    }

    fn rename(&mut self, name: &[u8]) -> Done {
        if !name.iter().all(u8::is_ascii_graphic) {
            return Err("ERR Client names cannot contain spaces, newlines or special characters.".into());
        }
        self.name = (!name.is_empty()).then(|| name.to_vec());
        Ok(())
    }
}

pub fn auth(session: &mut Session, args: Args) -> Done {
    match args.len() {
        1 if !session.sentinel.guard.has_password => {
            return Err(
                "ERR AUTH <password> called without any password configured for the default user. Are you sure \
                        your configuration is correct?"
                    .into(),
            );
        }
        1 => session.log_in(b"default", &args[0])?,
        _ => session.log_in(&args[0], &args[1])?,
    }
    session.reply.ok();
    Ok(())
}

pub fn hello(session: &mut Session, mut args: Args) -> Done {
    let protocol = match args.next().map(parse_integer) {
        None => session.reply.protocol,
        Some(Some(2)) => Protocol::Resp2,
        Some(Some(3)) => Protocol::Resp3,
        Some(Some(_)) => return Err("NOPROTO unsupported protocol version".into()),
        Some(None) => return Err("ERR Protocol version is not an integer or out of range".into()),
    };
    let mut login = None;
    let mut name = None;
    while let Some(option) = args.next() {
        match (option.to_ascii_lowercase().as_slice(), args.len()) {
            (b"auth", 2..) => login = args.next().zip(args.next()),
            (b"setname", 1..) => name = args.next(),
            _ => return Err(Rejection(format!("ERR Syntax error in HELLO option '{}'", shown(option)))),
        }
    }
    if let Some((user, password)) = login {
        session.log_in(user, password)?;
    }
    if !session.is_authenticated {
        return Err("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO <proto> \
                    AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol \
                    version at the same time"
            .into());
    }
    if let Some(name) = name {
        session.rename(name)?;
    }

    let reply = &mut session.reply;
    reply.protocol = protocol;
    reply.map(6);
    for word in ["server", "redis", "version", REDIS_VERSION, "proto"] {
        reply.bulk(word);
    }
    reply.integer(if reply.is_resp3() { 3 } else { 2 });
    reply.bulk("id");
    reply.integer(session.id);
    for word in ["mode", "sentinel", "modules"] {
        reply.bulk(word);
    }
    reply.array(0);
    Ok(())
}

pub fn client_id(session: &mut Session, _: Args) -> Done {
    session.reply.integer(session.id);
    Ok(())
}

pub fn client_getname(session: &mut Session, _: Args) -> Done {
    session.reply.bulk_or_null(session.name.as_ref());
    Ok(())
}

pub fn client_setname(session: &mut Session, args: Args) -> Done {
    session.rename(&args[0])?;
    session.reply.ok();
    Ok(())
}

pub fn ping(session: &mut Session, args: Args) -> Done {
    match args.get(0) {
        message if session.subscriptions.confine(&session.reply) => {
            session.reply.bulks([b"pong", message.unwrap_or(b"")])
        }
        Some(message) => session.reply.bulk(message),
        None => session.reply.status("PONG"),
    }
    Ok(())
}

pub fn quit(session: &mut Session, args: Args) -> Done {
    session.reply.ok();
    hang_up(session, args)
}

pub fn hang_up(session: &mut Session, _: Args) -> Done {
    session.is_closing = true;
    Ok(())
}

pub fn shutdown(session: &mut Session, args: Args) -> Done {
    session.sentinel.stop.notify_one();
    hang_up(session, args)
}

pub fn subscribe(session: &mut Session, target: Target, names: Args) -> Done {
    session.subscriptions.subscribe(&session.sentinel.notices, target, names, &mut session.reply)
}

pub fn unsubscribe(session: &mut Session, target: Target, names: Args) -> Done {
    session.subscriptions.unsubscribe(target, names, &mut session.reply)
}
