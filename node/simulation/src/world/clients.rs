//! What a client asks of a node: one pipeline, which writes to a key or not, and then reads all that the key holds.

use std::task::Waker;
use std::time::Duration;

use picket_engine::clients::Peer;
use picket_engine::{Engine, Role};
use picket_protocol::resp::{Limits, Parser, Protocol, encode_command};
use picket_rules::lease::Lease;

use super::keys::{Writes, names_of, token, tokens_in};
use super::promises::Reply;
use super::{ConfirmWrites, Setup};
use crate::shard::LocalShard;

#[derive(Clone, Copy)]
pub enum Operation {
    Read,
    /// A plain write and a claim, with their numbers.
    Write(usize),
    Claim(usize),
    /// Sets a value that expires after so many milliseconds.
    SetFleeting(u64),
    /// Its outcome depends on whether that value has expired, and must be the same on every copy.
    ExtendFleeting,
}

#[derive(Clone, Copy)]
pub struct Pipeline {
    pub key: usize,
    pub operation: Operation,
    pub sent_at: Duration,
    /// What had been acknowledged when it was sent.
    pub expected: Writes,
}

impl Pipeline {
    /// Runs it as a connection would. `None` if it was refused or held, or its replies were withheld.
    pub async fn run(self, shard: &LocalShard, setup: Setup) -> Option<Reply> {
        let input = self.encode();
        let mut parser = Parser::default();
        parser.parse(&input, Limits::NONE, usize::MAX).expect("it is RESP");
        if setup.ignores_lease {
            shard.gate.set_lease(Lease::Unlimited);
        }
        let execute = |engine: &mut Engine| {
            // A group's replica answers reads, and promises nothing of them.
            let assignment = shard.log.assignment().filter(|_| engine.role() == Role::Primary)?;
            let client = engine.connect(Peer::default(), Waker::noop().clone());
            let mut reply = engine.new_reply(Protocol::Resp2);
            let progress = engine.execute(client, parser.requests(&input), &mut reply);
            engine.disconnect(client);
            (progress.consumed == parser.waiting()).then_some((assignment, reply.into_vec()))
        };
        let (outcome, ticket) = shard.batch(execute).await;
        shard.gate.pass(ticket).await.ok()?;

        let (assignment, replies) = outcome?;
        let (first, reads) = split_line(&replies);
        // No value has a `*`, so that is where the second read's reply begins.
        let (claims, plain) = reads.split_at(reads.iter().position(|&byte| byte == b'*').filter(|_| reads[0] == b'$')?);
        let Self { key, operation, sent_at, expected } = self;
        let claimed = Writes::found_in(key, claims);
        assert_eq!(claimed.len(), tokens_in(key, claims).count(), "a claim was applied twice");
        let saw = claimed | Writes::found_in(key, plain);
        let wrote = match operation {
            Operation::Write(number) | Operation::Claim(number) if first[0] == b':' => Some(number),
            _ => None,
        };
        let vouches_for = if setup.confirm_writes == ConfirmWrites::All { saw } else { claimed };
        Some(Reply {
            key,
            shard: assignment.shard,
            epoch: assignment.epoch,
            sent_at,
            saw,
            expected,
            wrote,
            vouches_for,
        })
    }

    /// The first command's reply is one line.
    fn encode(self) -> Vec<u8> {
        let names = names_of(self.key);
        let mut input = Vec::with_capacity(200);
        let mut add = |words: &[&[u8]]| encode_command(&mut input, words);
        match self.operation {
            Operation::Read => add(&[b"PING"]),
            Operation::Write(number) => add(&[b"HSET", names.plain.as_bytes(), &token(self.key, number), b""]),
            Operation::Claim(number) => add(&[b"APPEND", names.claims.as_bytes(), &token(self.key, number)]),
            Operation::SetFleeting(ms) => add(&[b"PSETEX", names.fleeting.as_bytes(), ms.to_string().as_bytes(), b"x"]),
            Operation::ExtendFleeting => add(&[b"APPEND", names.fleeting.as_bytes(), b"y"]),
        }
        add(&[b"GET", names.claims.as_bytes()]);
        add(&[b"HKEYS", names.plain.as_bytes()]);
        input
    }
}

fn split_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').expect("a reply ends a line") + 1)
}
