//! The commands about the client's own connection.

use picket_commands::connection::{Hello, NO_PASSWORD_IS_SET, ReplyMode, checked_name, switch};
use picket_commands::{Error, Outcome, parse};
use picket_protocol::gateway::Terms;
use picket_protocol::resp::{Args, Protocol};
use picket_protocol::slot::CLUSTER_DATABASES;
use picket_runtime::client::ErrorCode;

use super::Client;
use crate::routing::{Bundle, Failure, merge};
use crate::shards::{Accepted, Credentials, Upstream};

const PROTECTED_MODE: Error = Error::new(
    "DENIED Redis is running in protected mode because protected mode is enabled and no password is set for the default \
     user. The gateway then accepts clients from the loopback interface only. To let other hosts in, either give the \
     nodes a password, or, on a network that you trust entirely, start the gateway with '--protected-mode no'.",
);

impl Client {
    /// It is no error if the client turns out to need a password.
    pub(super) async fn log_in_anonymously(&mut self) -> Outcome {
        match self.gateway.logins.log_in(None, &self.front.presence).await {
            Ok(accepted) => self.accept(accepted).await,
            Err(Failure::Refused(error)) if ErrorCode::of(&error) == ErrorCode::NoAuth => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn accept(&mut self, Accepted { login, is_open }: Accepted) -> Outcome {
        // The nodes see only the gateway's address, so they cannot protect themselves.
        if is_open && self.front.is_remote && self.gateway.settings.protected_mode {
            self.is_closing = true;
            return Err(PROTECTED_MODE);
        }
        self.is_logged_in = true;
        if login.credentials != self.upstream.login.credentials {
            self.break_watch();
            self.front.handle.details.lock().user = login.user().to_vec();
            self.upstream.login = login;
            self.restart_tracking();
            if let Some(subscriptions) = &mut self.subscriptions {
                subscriptions.log_in_as(self.upstream.login.credentials.clone()).await;
            }
        } else {
            self.upstream.login = login;
        }
        Ok(())
    }

    async fn verify(&self, user: &[u8], password: &[u8]) -> Outcome<Accepted> {
        let credentials = Credentials { user: user.to_vec(), password: password.to_vec() };
        Ok(self.gateway.logins.log_in(Some(credentials), &self.front.presence).await?)
    }

    pub(super) async fn auth(&mut self, args: Args<'_>) -> Outcome {
        let accepted = match args.len() {
            1 => self.verify(b"default", &args[0]).await?,
            2 => self.verify(&args[0], &args[1]).await?,
            _ => return Err(Error::SYNTAX),
        };
        if args.len() == 1 && accepted.is_open {
            return Err(NO_PASSWORD_IS_SET);
        }
        self.accept(accepted).await?;
        self.ok()
    }

    pub(super) async fn hello(&mut self, args: Args<'_>) -> Outcome {
        let Hello { protocol, login, name } = Hello::parse(args)?;
        if let Some((user, password)) = login {
            let accepted = self.verify(user, password).await?;
            self.accept(accepted).await?;
        }
        if !self.is_logged_in {
            return Err(Hello::NEEDS_LOGIN);
        }
        if let Some(name) = name {
            self.front.handle.details.lock().name = name;
        }
        if let Some(protocol) = protocol {
            self.set_protocol(protocol);
        }
        let id = self.front.handle.id;
        Hello::reply(self.reply(), id, "standalone", "master");
        Ok(())
    }

    fn set_protocol(&mut self, protocol: Protocol) {
        // They are in the old one.
        self.front.take_pushes();
        self.reply().protocol = protocol;
        self.front.handle.details.lock().protocol = protocol;
        self.upstream.terms.set(Terms::RESP3, protocol == Protocol::Resp3);
    }

    pub(super) async fn reset(&mut self) -> Outcome {
        self.transaction = None;
        self.end_watch();
        self.subscriptions = None;
        self.tracker = None;
        self.set_protocol(Protocol::Resp2);
        let presence = self.front.presence.clone();
        self.upstream = Upstream::new(self.gateway.directory.clone(), self.gateway.logins.anonymous(), presence);
        self.reply_mode = ReplyMode::On;
        self.is_logged_in = false;
        {
            let mut details = self.front.handle.details.lock();
            details.name.clear();
            details.user = self.upstream.login.user().to_vec();
        }
        self.log_in_anonymously().await?;
        self.reply().status("RESET");
        Ok(())
    }

    /// The node decides whether the database exists, and whether the user may choose it.
    pub(super) async fn select(&mut self, request: Args<'_>) -> Outcome {
        let index = parse::integer_in(&request[1], i32::MIN.into(), i32::MAX.into())?;
        let map = self.upstream.directory.map();
        let database = usize::try_from(index).ok().filter(|&index| !map.is_cluster || index < CLUSTER_DATABASES);
        let database = database.ok_or(Error::NO_SUCH_DATABASE)?;
        let bundle = Bundle { database, ..self.upstream.bundle(request, Terms::empty()) };
        let reply = self.upstream.ask_any_shard(bundle).await?;
        if !merge::is_error(&reply) {
            self.upstream.database = database;
        }
        self.reply().raw(&reply);
        Ok(())
    }

    /// ECHO too.
    pub(super) fn ping(&mut self, args: Args) -> Outcome {
        match args.len() {
            0 | 1 if self.only_listens() => self.reply().bulks([b"pong", args.get(0).unwrap_or(b"")]),
            0 => self.reply().status("PONG"),
            1 => self.reply().bulk(&args[0]),
            _ => return Err(Error::ARITY),
        }
        Ok(())
    }

    pub(super) fn quit(&mut self) -> Outcome {
        self.is_closing = true;
        self.ok()
    }

    pub(super) fn client_id(&mut self) -> Outcome {
        let id = self.front.handle.id;
        self.reply().integer(id as i64);
        Ok(())
    }

    pub(super) fn set_name(&mut self, args: Args) -> Outcome {
        self.front.handle.details.lock().name = checked_name(&args[0], "Client names")?;
        self.ok()
    }

    pub(super) fn get_name(&mut self) -> Outcome {
        let name = self.front.handle.details.lock().name.clone();
        self.reply().bulk_or_null(Some(name).filter(|name| !name.is_empty()));
        Ok(())
    }

    pub(super) fn set_info(&mut self, args: Args) -> Outcome {
        self.front.handle.details.lock().library.set(&args[0], &args[1])?;
        self.ok()
    }

    pub(super) fn set_reply_mode(&mut self, args: Args) -> Outcome {
        self.reply_mode = self.reply_mode.changed_by(&args[0])?;
        self.ok()
    }

    pub(super) fn set_no_touch(&mut self, args: Args) -> Outcome {
        self.upstream.terms.set(Terms::NO_TOUCH, switch(&args[0])?);
        self.ok()
    }

    pub(super) fn set_no_evict(&mut self, args: Args) -> Outcome {
        self.front.is_exempt = switch(&args[0])?;
        self.ok()
    }

    pub(super) fn ok(&mut self) -> Outcome {
        self.reply().ok();
        Ok(())
    }
}
