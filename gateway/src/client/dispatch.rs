//! Runs a request that did not simply join a batch.

use picket_commands::connection::{NEEDS_LOGIN, only_listens};
use picket_commands::parse::keyword;
use picket_commands::{Error, Flags, Merge, Outcome, Resolved};
use picket_engine::Tenure;
use picket_protocol::gateway::Terms;
use picket_protocol::resp::{Args, OwnedArgs};
use tokio::time::Instant;

use super::kinds::{Kind, Own};
use super::{Client, streams};
use crate::routing::merge;

const NO_CLUSTER: Error = Error::new("ERR This instance has cluster support disabled");

impl Client {
    pub(super) async fn dispatch(&mut self, request: Args<'_>) {
        // A web page can make a browser send a request here, whose body would be run as commands.
        if matches!(&*keyword(&request[0]), b"POST" | b"HOST:") {
            self.is_closing = true;
            return;
        }
        let gateway = self.gateway.clone();
        let table = &gateway.commands.table;
        let outcome = match self.admit(request).await {
            Ok(resolved) if self.transaction.is_some() && !resolved.command.flags.contains(Flags::UNQUEUED) => {
                self.queue(resolved, request).await
            }
            Ok(resolved) => self.run(resolved, request).await,
            Err(error) => Err(self.refuse_in_transaction(request, error)),
        };
        let resolved = table.resolve(request);
        if let Err(error) = outcome {
            let name = resolved.map_or("", |resolved| table.full_name(resolved.id));
            self.reply().error(error.text_for(name, request).as_bytes());
        }
        self.describe_self(resolved);
    }

    async fn admit(&mut self, request: Args<'_>) -> Outcome<Resolved> {
        let resolved = self.gateway.commands.table.resolve_checked(request)?;
        let flags = resolved.command.flags;
        let kind = self.gateway.commands.kind(resolved);
        let is_handshake = flags.contains(Flags::NO_AUTH) && matches!(kind, Kind::Own(_));
        if !self.is_logged_in && !is_handshake {
            self.log_in_anonymously().await?;
            if !self.is_logged_in {
                return Err(NEEDS_LOGIN);
            }
        }
        let name = self.gateway.commands.table.full_name(resolved.id);
        match kind {
            _ if self.only_listens() && !flags.contains(Flags::WHILE_SUBSCRIBED) => Err(only_listens(name)),
            Kind::Cluster => Err(NO_CLUSTER),
            Kind::Refused => {
                Err(format!("ERR '{name}' is about one node, so send it there and not to a gateway").into())
            }
            _ => Ok(resolved),
        }
    }

    async fn run(&mut self, resolved: Resolved, request: Args<'_>) -> Outcome {
        let command = resolved.command;
        match self.gateway.commands.kind(resolved) {
            Kind::ReadStreams if streams::has_block_option(command, request) => {
                let pinned = self.pin_last_ids(command, request).await?;
                self.block(command, pinned.args()).await
            }
            kind @ (Kind::Plain | Kind::Eval | Kind::EvalSha | Kind::ReadStreams) => {
                self.learn_script(kind, request).await;
                self.batch.add(&self.upstream.directory.map(), self.upstream.database, command, request).map(drop)
            }
            Kind::Blocking => self.block(command, request).await,
            Kind::Scattered(merge) => self.scatter(command, request, merge).await,
            Kind::Scan(cursor_at) => self.scan(request, cursor_at).await,
            Kind::Own(own) => self.run_own(own, resolved, request).await,
            Kind::Cluster | Kind::Refused => unreachable!("it was not admitted"),
        }
    }

    async fn run_own(&mut self, own: Own, resolved: Resolved, request: Args<'_>) -> Outcome {
        let args = request.from(resolved.name_words as usize);
        if resolved.command.flags.contains(Flags::ADMIN) || matches!(own, Own::Subscribe(_)) {
            self.check_permission(request).await?;
        }
        match own {
            Own::Ping | Own::Echo => self.ping(args),
            Own::Select => self.select(request).await,
            Own::Hello => self.hello(args).await,
            Own::Auth => self.auth(args).await,
            Own::Reset => self.reset().await,
            Own::Quit => self.quit(),
            Own::Multi => self.multi(),
            Own::Exec => self.exec().await,
            Own::Discard => self.discard(),
            Own::Watch => self.watch(resolved.command, request).await,
            Own::Unwatch => self.unwatch(),
            Own::Subscribe(topic) => self.subscribe(topic, args).await,
            Own::Unsubscribe(topic) => self.unsubscribe(topic, args).await,
            Own::Info => self.info(request).await,
            Own::ScriptLoad | Own::ScriptFlush => {
                let start = self.reply().len();
                self.scatter(resolved.command, request, Merge::First).await?;
                match own {
                    _ if merge::is_error(self.reply().since(start)) => {}
                    Own::ScriptLoad => self.gateway.scripts.note(&args[0], Tenure::Loaded),
                    _ => self.gateway.scripts.clear(),
                }
                Ok(())
            }
            Own::ClientId => self.client_id(),
            Own::ClientSetName => self.set_name(args),
            Own::ClientGetName => self.get_name(),
            Own::ClientSetInfo => self.set_info(args),
            Own::ClientInfo => self.client_info(resolved),
            Own::ClientReply => self.set_reply_mode(args),
            Own::ClientNoTouch => self.set_no_touch(args),
            Own::ClientNoEvict => self.set_no_evict(args),
            Own::ClientList => self.list_clients(args),
            Own::ClientKill => self.kill_clients(args),
            Own::ClientUnblock => self.unblock_client(args),
            Own::ClientTracking => self.set_tracking(request).await,
            Own::ClientCaching => self.caching(args),
            Own::ClientGetRedir => self.get_redirect(),
            Own::ClientTrackingInfo => self.tracking_info(request).await,
        }
    }

    pub(super) async fn learn_script(&mut self, kind: Kind, request: Args<'_>) {
        match kind {
            Kind::Eval => self.gateway.scripts.note(&request[1], Tenure::Evaluated),
            Kind::EvalSha => self.gateway.scripts.look_for(&request[1], &mut self.upstream).await,
            _ => {}
        }
    }

    /// Asks a node whether the client's user may send a request that the gateway would carry out itself.
    pub(super) async fn check_permission(&mut self, request: Args<'_>) -> Outcome {
        let words: Vec<_> = [&b"PICKET.SESSION"[..], b"CHECK"].into_iter().chain(request).collect();
        let bundle = self.upstream.bundle(OwnedArgs::new(words).args(), Terms::empty());
        let reply = self.upstream.ask_any_shard(bundle).await?;
        if merge::is_error(&reply) { Err(merge::line(&reply).into()) } else { Ok(()) }
    }

    pub(super) fn describe_self(&self, command: Option<Resolved>) {
        let mut details = self.front.handle.details.lock();
        details.database = self.upstream.database;
        details.queued = self.transaction.as_ref().map(|transaction| transaction.len());
        details.subscriptions = self.subscriptions.as_ref().map(|it| it.counts()).unwrap_or_default();
        details.redirect = self.tracker.as_ref().map(|tracker| tracker.redirect.unwrap_or(0));
        details.last_command = command.map(|resolved| (resolved.id, Instant::now())).or(details.last_command);
    }
}
