//! Requests that one shard answers: most in batches, and those that block alone.

use bytes::Bytes;
use picket_commands::connection::ReplyMode;
use picket_commands::{Error, Outcome, Spec};
use picket_engine::Tenure;
use picket_protocol::gateway::Bounce;
use picket_protocol::resp::{Args, Limits, Parser};
use tokio::time::Instant;

use super::context::Gateway;
use super::handle::{Blocking, Ending};
use super::kinds::Kind;
use super::{Client, streams};
use crate::routing::{Bundle, CROSS_SLOT, Failure, Location, Stop};
use crate::shards::{Lane, Retry};

impl Client {
    /// Takes the waiting requests up to the first that needs more than forwarding.
    pub(super) fn fill_batch(&mut self) {
        if !self.is_logged_in || self.transaction.is_some() || self.only_listens() {
            return;
        }
        let Gateway { commands, scripts, directory, .. } = &*self.gateway;
        let map = directory.map.borrow();
        let most = if matches!(self.reply_mode, ReplyMode::Skip(_)) { 1 } else { usize::MAX };
        let mut taken = 0;
        let mut last = None;
        for request in self.front.connection.requests().iter().take(most) {
            let Some(resolved) = commands.table.resolve(request).filter(|it| it.command.accepts(request.len())) else {
                break;
            };
            match commands.kind(resolved) {
                Kind::Plain => {}
                Kind::Eval => scripts.note(&request[1], Tenure::Evaluated),
                Kind::EvalSha if scripts.was_looked_for(&request[1]) => {}
                Kind::ReadStreams if !streams::has_block_option(resolved.command, request) => {}
                _ => break,
            }
            if self.batch.add(&map, self.upstream.database, resolved.command, request) != Ok(true) {
                break;
            }
            taken += 1;
            last = Some(resolved.id);
        }
        self.front.connection.consume(taken);
        if let Some(id) = last {
            self.front.handle.details.lock().last_command = Some((id, Instant::now()));
        }
    }

    pub(super) async fn run_round(&mut self) {
        let map = self.upstream.directory.map();
        let mut in_flight = Vec::new();
        for (share, bundle) in self.batch.plan(&map, &self.upstream.template()) {
            let lane = Lane::of(&bundle);
            let link = self.upstream.link(share.shard, lane);
            let count = bundle.count;
            in_flight.push((link.send(bundle, &self.front.presence), share, count, link, lane));
        }
        let mut must_wait = in_flight.is_empty();
        for (answer, share, count, link, lane) in in_flight {
            let answer = answer.await;
            self.upstream.give_back(link, lane);
            if let Some(Stop::Failed(failure)) = &answer.stop {
                self.upstream.note_failure(failure, count);
            }
            match self.batch.absorb(&share, answer) {
                None | Some((_, Bounce::Full)) => {}
                Some((part, Bounce::NoScript)) => Box::pin(self.supply_script(part)).await,
                Some(_) => must_wait = true,
            }
        }
        if must_wait && Box::pin(self.retry.wait(&self.upstream.directory, &map, &self.front.presence)).await.is_err() {
            self.upstream.note_failure(&Failure::Down, self.batch.give_up());
        }
        self.batch.write_replies(&mut self.front.connection.output.reply);
        if self.batch.is_empty() {
            self.retry = Retry::default();
        }
    }

    async fn supply_script(&mut self, part: usize) {
        let request = self.batch.request(part).clone();
        let mut parser = Parser::default();
        parser.parse(&request, Limits::NONE, 1).expect("it was parsed before");
        let request = parser.requests(&request).at(0);
        self.gateway.scripts.look_for(&request[1], &mut self.upstream).await;
        match self.gateway.scripts.as_eval(request) {
            Some(eval) => self.batch.replace(part, Bytes::copy_from_slice(eval.args().encoded())),
            None => self.batch.refuse(part, &Error::NO_SCRIPT.text("")),
        }
    }

    /// After a failover or a move it blocks anew at the slot's next primary, with its whole timeout.
    pub(super) async fn block(&mut self, command: &Spec, request: Args<'_>) -> Outcome {
        let map = self.upstream.directory.map();
        let slot = match map.locate(self.upstream.database, command, request) {
            Location::Slot(slot) => slot,
            Location::Anywhere => map.any_served_slot(),
            Location::SeveralSlots => return Err(CROSS_SLOT),
        };
        let bundle = Bundle { may_block: true, ..self.upstream.bundle(request, Bundle::terms_for(command)) };
        self.front.handle.set_blocking(Blocking::Blocked);
        let sent = self.upstream.send_by(Lane::Private, slot, &bundle, self.front.until_interrupted()).await;
        let blocking = self.front.handle.set_blocking(Blocking::No);
        // What a client that has left had sent after it must not run, as in Redis.
        self.is_closing |= self.front.handle.ending() > Some(Ending::Drain);
        let (mut answer, link, _) = sent?;
        self.upstream.give_back(link, Lane::Private);
        match (answer.replies.pop(), blocking) {
            (Some(reply), _) => self.reply().raw(&reply),
            (None, Blocking::Unblocked(Some(error))) => return Err(error),
            (None, _) if self.is_closing => {}
            (None, _) => self.reply().null_array(),
        }
        Ok(())
    }
}
