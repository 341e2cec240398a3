//! What a command gets that needs more than keys.

use std::any::Any;

use picket_protocol::resp::{Args, Reply};

use crate::clients::{Client, ClientKey};
use crate::dispatch::Next;
use crate::engine::Engine;

pub struct Call<'a> {
    pub engine: &'a mut Engine,
    pub caller: ClientKey,
    pub args: Args<'a>,
    pub reply: &'a mut Reply,
}

impl Call<'_> {
    pub fn client(&mut self) -> &mut Client {
        &mut self.engine.clients[self.caller]
    }

    /// The host that the engine was built with, for a command that the host declared.
    pub fn host<H: Any>(&self) -> &H {
        (&*self.engine.host as &dyn Any).downcast_ref().expect("a host declares commands only for itself")
    }

    /// False inside a transaction or a script, which must finish in one go.
    pub fn can_wait(&self) -> bool {
        self.engine.depth == 1
    }

    /// Has `work` write the reply later, outside the engine's lock. It is first polled once the batch is logged, and
    /// dropped if the client leaves. The client's next command waits for it.
    pub fn defer<F: Future<Output = Reply> + Send + 'static>(&mut self, work: impl FnOnce(Reply) -> F) {
        assert!(self.can_wait(), "only a command at the top may wait");
        self.engine.next = Some(Next::Await(Box::pin(work(Reply::new(self.reply.protocol)))));
    }

    /// Ends the connection's life as a client. The host gets `successor` with the socket.
    pub fn hand_over(&mut self, successor: impl Any + Send) {
        assert!(self.can_wait(), "only a command at the top may take the connection");
        self.engine.next = Some(Next::HandOver(Box::new(successor)));
    }
}
