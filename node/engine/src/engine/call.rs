//! What a command is given when it needs more than keys, and the ways in which any command can end.

use std::any::Any;
use std::pin::Pin;

use picket_commands::{Error, Millis, Outcome};
use picket_protocol::resp::{Args, Reply};

use super::Engine;
use crate::clients::{Client, ClientKey};
use crate::store::keyspace::{Context, Db, Expiry, Wait};

/// A script or a transaction may take this much however full its cgroup is, so that a lock can still be released.
pub(super) const SMALL_WORK: usize = 1 << 20;

pub type ServerHandler = fn(&mut Call) -> Outcome;
pub type Command = picket_commands::Command<ServerHandler>;
pub type Family = picket_commands::Family<ServerHandler>;

pub struct Call<'a> {
    pub engine: &'a mut Engine,
    pub caller: ClientKey,
    pub args: Args<'a>,
    pub reply: &'a mut Reply,
    pub(super) scope: Scope,
    pub(super) context: &'a mut Context,
    pub(super) next: Option<Next>,
}

impl Call<'_> {
    pub fn client(&mut self) -> &mut Client {
        &mut self.engine.clients[self.caller]
    }

    /// The keys, as a data command sees them.
    pub fn db(&mut self) -> Db<'_> {
        self.engine.keyspace.db(self.context)
    }

    /// Runs the handler of a data command as this one.
    pub fn on_keys(&mut self, handler: impl FnOnce(&mut Db, Args, &mut Reply) -> Outcome) -> Outcome {
        handler(&mut self.engine.keyspace.db(self.context), self.args, self.reply)
    }

    /// The host that the engine was built with, for a command that the host declared.
    pub fn host<H: Any>(&self) -> &H {
        (&*self.engine.host as &dyn Any).downcast_ref().expect("a host declares commands only for itself")
    }

    /// False inside a transaction or a script, which must finish in one go.
    pub fn can_wait(&self) -> bool {
        self.scope.nesting == Nesting::TopLevel
    }

    /// Has `work` write the reply later, outside the engine's lock. It is first polled once the batch is logged, and
    /// dropped if the client leaves. The client's next command waits for it.
    pub fn defer<F: Future<Output = Reply> + Send + 'static>(&mut self, work: impl FnOnce(Reply) -> F) {
        assert!(self.can_wait(), "only a command at the top may wait");
        self.next = Some(Next::Await(Box::pin(work(Reply::new(self.reply.protocol)))));
    }

    /// Ends the connection's life as a client. The host gets `successor` with the socket.
    pub fn hand_over(&mut self, successor: impl Any + Send) {
        assert!(self.can_wait(), "only a command at the top may take the connection");
        self.next = Some(Next::HandOver(Box::new(successor)));
    }
}

/// The terms on which a command was admitted. The commands that it runs get the same, whatever changes meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub nesting: Nesting,
    pub expiry: Expiry,
    pub headroom: Headroom,
}

impl Scope {
    #[inline(always)]
    pub fn top_level(expiry: Expiry) -> Self {
        Self { nesting: Nesting::TopLevel, expiry, headroom: Headroom::Some }
    }

    pub fn nested(self, nesting: Nesting) -> Self {
        Self { nesting, ..self }
    }
}

/// What a command runs inside of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nesting {
    TopLevel,
    Transaction,
    Script,
    /// Another client's slow script.
    Interruption,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Headroom {
    Some,
    /// Memory is over its limit, with nothing to evict.
    None,
}

pub(super) enum Ending {
    Replied,
    /// Its reply is this error.
    Failed(Error),
    /// It would wait for keys. Its reply is for where it cannot.
    Waits(Box<Wait>),
    /// Its connection has to do something first.
    Yields(Next),
}

pub type Deferred = Pin<Box<dyn Future<Output = Reply> + Send>>;

/// What a connection must do once it has sent the replies so far.
pub enum Next {
    Continue,
    /// Call again when woken, or at the deadline.
    Blocked(Option<Millis>),
    /// The first request that was not consumed cannot run yet. Call again when woken, or soon.
    Held,
    /// Send what this yields, then continue.
    Await(Deferred),
    /// See [`Call::hand_over`].
    HandOver(Box<dyn Any + Send>),
    Close,
}
