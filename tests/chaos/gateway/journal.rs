//! What the gateways' clients asked, and what they were told.

use std::fmt;

use crate::history::Span;

/// The keys under one hash tag in one database.
#[derive(Clone, Copy)]
pub struct Space {
    pub database: u8,
    pub tag: &'static str,
}

/// The calls in one space.
pub type Journal = Vec<Call>;

pub struct Call {
    pub operation: Operation,
    /// What it pushes, if it does. No two calls of a run have the same.
    pub token: u64,
    pub span: Span,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Count,
    PushJob,
    PopJob,
    PushMail,
    /// A blocking pop.
    AwaitMail,
    /// Pushes to a list that is never popped, and counts that push.
    Transaction,
    /// Pushes to another.
    Script,
    /// A pipeline, which looks for its token in a third and then pushes it there.
    ReadThenPush,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    /// With a count, the length of the list after a push, or a token if one was popped.
    Answered(Option<u64>),
    /// The read of [`Operation::ReadThenPush`] found the token, at this index.
    SawItsOwnPush(u64),
    /// `CLUSTERDOWN`.
    NotRun,
    /// Any other error reply, such as `UNCERTAIN`.
    Failed(String),
    Disconnected,
}

impl Space {
    /// The key that an operation works on.
    pub fn key(self, operation: Operation) -> String {
        let name = match operation {
            Operation::Count => "counter",
            Operation::PushJob | Operation::PopJob => "jobs",
            Operation::PushMail | Operation::AwaitMail => "mail",
            Operation::Transaction => "transactions",
            Operation::Script => "scripts",
            Operation::ReadThenPush => "pipelines",
        };
        format!("{{{}}}{name}", self.tag)
    }

    /// The counter of [`Operation::Transaction`].
    pub fn tally_key(self) -> String {
        format!("{{{}}}tally", self.tag)
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{{{}}} in database {}", self.tag, self.database)
    }
}

impl Call {
    pub fn answer(&self) -> Option<u64> {
        if let Fate::Answered(answer) = self.fate { answer } else { None }
    }

    /// Whether it may or may not have run.
    pub fn is_unknown(&self) -> bool {
        matches!(self.fate, Fate::Failed(_) | Fate::Disconnected)
    }
}

/// In the order of their replies.
pub fn successes(journal: &[Call]) -> Vec<Span> {
    let answered = journal.iter().filter(|call| matches!(call.fate, Fate::Answered(_)));
    let mut spans: Vec<_> = answered.map(|call| call.span.clone()).collect();
    spans.sort_by_key(|span| span.end);
    spans
}
