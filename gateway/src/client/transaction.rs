//! MULTI, EXEC and WATCH. The gateway queues the commands, and sends them as one bundle.

use picket_commands::{Error, Flags, Outcome, Reach, Resolved, Spec};
use picket_engine::Tenure;
use picket_protocol::gateway::{Bounce, Terms};
use picket_protocol::resp::{Args, OwnedArgs, encode_command, parse_integer};
use picket_protocol::slot::Slot;

use super::Client;
use super::kinds::{Kind, Own};
use crate::routing::{Answer, Bundle, CROSS_SLOT, HOME_SLOT, Location, Stop, merge};
use crate::shards::{Lane, Link};

const ABORTED: &str = "EXECABORT Transaction discarded because of";

#[derive(Default)]
pub struct Transaction {
    queue: Vec<(Kind, OwnedArgs)>,
    bytes: usize,
    slot: Option<Slot>,
    terms: Terms,
    /// A command was refused while queueing.
    is_doomed: bool,
}

pub struct Watch {
    slot: Slot,
    /// The node watches the keys for this link's connection. `None` once it is known not to.
    link: Option<Link>,
}

impl Transaction {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Client {
    pub(super) fn multi(&mut self) -> Outcome {
        if self.transaction.is_some() {
            return Err(Error::new("ERR MULTI calls can not be nested"));
        }
        let slot = self.watch.as_ref().map(|watch| watch.slot);
        self.transaction = Some(Transaction { slot, ..Transaction::default() });
        self.ok()
    }

    pub(super) fn discard(&mut self) -> Outcome {
        self.transaction.take().ok_or(Error::new("ERR DISCARD without MULTI"))?;
        self.unwatch()
    }

    /// For a request that is not admitted. That dooms the transaction, or ends it if the request is EXEC.
    pub(super) fn refuse_in_transaction(&mut self, request: Args, error: Error) -> Error {
        if request[0].eq_ignore_ascii_case(b"EXEC") {
            self.transaction = None;
            self.end_watch();
            return format!("{ABORTED}: {}", error.text("exec").trim_start_matches("ERR ")).into();
        }
        if let Some(transaction) = &mut self.transaction {
            transaction.is_doomed = true;
        }
        error
    }

    pub(super) async fn queue(&mut self, resolved: Resolved, request: Args<'_>) -> Outcome {
        let kind = self.gateway.commands.kind(resolved);
        let slot = self.slot_in_transaction(resolved, request);
        if slot.is_ok() && !(kind == Kind::EvalSha && self.gateway.scripts.was_looked_for(&request[1])) {
            self.learn_script(kind, request).await;
        }
        let transaction = self.transaction.as_mut().expect("the client is in a transaction");
        let slot = slot.and_then(|slot| match (transaction.slot, slot) {
            (Some(earlier), Some(slot)) if earlier != slot => Err(CROSS_SLOT),
            (earlier, slot) => Ok(earlier.or(slot)),
        });
        transaction.slot = slot.inspect_err(|_| transaction.is_doomed = true)?;
        transaction.terms |= Bundle::terms_for(resolved.command);
        let request = OwnedArgs::from(request);
        transaction.bytes += size_of::<(Kind, OwnedArgs)>() + request.memory();
        transaction.queue.push((kind, request));
        self.reply().status("QUEUED");
        Ok(())
    }

    /// `None` if any will do.
    fn slot_in_transaction(&self, resolved: Resolved, request: Args) -> Outcome<Option<Slot>> {
        let command = resolved.command;
        let map = self.upstream.directory.map();
        let database = self.upstream.database;
        if command.flags.contains(Flags::NO_MULTI) {
            return Err(Error::new("ERR Command not allowed inside a transaction"));
        }
        let is_possible = match (self.gateway.commands.kind(resolved), command.reach) {
            // The node would fail it alone, and run the commands after it in the wrong database.
            (Kind::Own(Own::Select), _) => !map.is_cluster || parse_integer(&request[1]) == Some(database as i64),
            (Kind::Own(own), _) => {
                matches!(own, Own::Ping | Own::Echo | Own::Unwatch | Own::Info | Own::ScriptLoad)
            }
            (_, Reach::EveryNode(_)) => false,
            (_, Reach::Database(_)) if !command.flags.contains(Flags::BLOCKING) => !map.is_sharded(database),
            (_, Reach::AllData(_) | Reach::EveryShard(_)) => !map.is_cluster || !command.flags.contains(Flags::WRITE),
            _ => true,
        };
        if !is_possible {
            let name = self.gateway.commands.table.full_name(resolved.id);
            return Err(format!("ERR '{name}' is not allowed inside a transaction through a gateway").into());
        }
        match map.locate(database, command, request) {
            Location::Slot(slot) => Ok(Some(slot)),
            Location::Anywhere => Ok(None),
            Location::SeveralSlots => Err(CROSS_SLOT),
        }
    }

    pub(super) async fn exec(&mut self) -> Outcome {
        let transaction = self.transaction.take().ok_or(Error::new("ERR EXEC without MULTI"))?;
        let outcome = if transaction.is_doomed {
            Err(format!("{ABORTED} previous errors.").into())
        } else {
            self.commit(transaction).await
        };
        self.end_watch();
        outcome
    }

    async fn commit(&mut self, mut transaction: Transaction) -> Outcome {
        let mut answer = self.send_transaction(&transaction, Terms::BOUNCES_NOSCRIPT).await?;
        if answer.stop == Some(Stop::Bounced(Bounce::NoScript)) {
            for (_, request) in transaction.queue.iter_mut().filter(|(kind, _)| *kind == Kind::EvalSha) {
                self.gateway.scripts.look_for(request.args().at(1), &mut self.upstream).await;
                if let Some(eval) = self.gateway.scripts.as_eval(request.args()) {
                    *request = eval;
                }
            }
            answer = self.send_transaction(&transaction, Terms::empty()).await?;
        }
        let Some((outcome, queueing)) = answer.replies.split_last().filter(|_| answer.stop.is_none()) else {
            // The watch did not outlast a failover or a move.
            self.reply().null_array();
            return Ok(());
        };
        // The client was told that the command was queued, so only EXEC can say what was wrong with it.
        if let Some(error) = queueing.iter().find(|reply| merge::is_error(reply) && *reply != outcome) {
            return Err(format!("{ABORTED}: {}", merge::line(error)).into());
        }
        if transaction.queue.iter().any(|(kind, _)| matches!(kind, Kind::Own(_))) {
            for ((kind, request), reply) in transaction.queue.iter().zip(merge::items(outcome)) {
                match kind {
                    _ if merge::is_error(&reply) => {}
                    Kind::Own(Own::Select) => {
                        self.upstream.database = parse_integer(&request.args()[1]).unwrap_or(0) as usize
                    }
                    Kind::Own(Own::ScriptLoad) => self.gateway.scripts.note(&request.args()[2], Tenure::Loaded),
                    _ => {}
                }
            }
        }
        self.reply().raw(outcome);
        Ok(())
    }

    async fn send_transaction(&mut self, transaction: &Transaction, terms: Terms) -> Outcome<Answer> {
        let mut requests = Vec::new();
        transaction.queue.iter().for_each(|(_, request)| requests.extend_from_slice(request.args().encoded()));
        encode_command(&mut requests, ["EXEC"]);
        let bundle = Bundle {
            requests: requests.into(),
            count: transaction.queue.len() + 1,
            terms: self.upstream.terms | transaction.terms | terms | Terms::TRANSACTION,
            ..self.upstream.template()
        };
        if self.watch.is_some() {
            return self.send_under_watch(bundle).await;
        }
        Ok(self.upstream.send(transaction.slot.unwrap_or(HOME_SLOT), bundle).await?.0)
    }

    async fn send_under_watch(&mut self, bundle: Bundle) -> Outcome<Answer> {
        let Some(Watch { link: Some(link), .. }) = &self.watch else {
            return Ok(Stop::Bounced(Bounce::Unwatched).into());
        };
        let answer =
            link.send(Bundle { terms: bundle.terms | Terms::NEEDS_WATCH, ..bundle }, &self.front.presence).await;
        if let Some(Stop::Failed(failure)) = answer.stop {
            self.upstream.note_failure(&failure, 1);
            return Err(failure.into());
        }
        Ok(answer)
    }

    pub(super) async fn watch(&mut self, command: &Spec, request: Args<'_>) -> Outcome {
        if self.transaction.is_some() {
            return Err(Error::new("ERR WATCH inside MULTI is not allowed"));
        }
        let location = self.upstream.directory.map().locate(self.upstream.database, command, request);
        let Location::Slot(slot) = location else { return Err(CROSS_SLOT) };
        let bundle = self.upstream.bundle(request, Terms::empty());
        let mut answer = match &self.watch {
            Some(watch) if watch.slot != slot => return Err(CROSS_SLOT),
            Some(_) => self.send_under_watch(bundle).await.inspect_err(|_| self.break_watch())?,
            None => {
                let (answer, link, _) =
                    self.upstream.send_by(Lane::Private, slot, &bundle, std::future::pending()).await?;
                if !answer.replies.iter().any(|reply| merge::is_error(reply)) {
                    self.watch = Some(Watch { slot, link: Some(link) });
                }
                answer
            }
        };
        let Some(reply) = answer.replies.pop() else {
            self.break_watch();
            return self.ok();
        };
        self.reply().raw(&reply);
        Ok(())
    }

    pub(super) fn unwatch(&mut self) -> Outcome {
        self.end_watch();
        self.ok()
    }

    pub(super) fn end_watch(&mut self) {
        self.break_watch();
        self.watch = None;
    }

    /// Gives up the link of the watch, if there is one, so that the next EXEC fails.
    pub(super) fn break_watch(&mut self) {
        if let Some(link) = self.watch.as_mut().and_then(|watch| watch.link.take()) {
            // The link's next client must find no watch, even if this one's user may not send UNWATCH.
            let request = OwnedArgs::new(["PICKET.SESSION", "UNWATCH"]);
            drop(link.send(self.upstream.bundle(request.args(), Terms::empty()), &self.front.presence));
            self.upstream.give_back(link, Lane::Private);
        }
    }
}
