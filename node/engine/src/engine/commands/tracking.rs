//! The subcommands of CLIENT that control client-side caching.

use std::collections::BTreeSet;

use picket_commands::connection::{Interest, check_caching};
use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Outcome, printable};

use crate::clients::ClientRef;
use crate::clients::tracking::Tracker;
use crate::engine::call::{Call, Command};

pub(crate) const TRACKING: Command =
    Command::server("tracking", -3, tracking, "Asks to be told when keys change.").with(Flags::NOSCRIPT);
pub(crate) const CACHING: Command =
    Command::server("caching", 3, caching, "Says whether the next command's keys are tracked.").with(Flags::NOSCRIPT);
pub(crate) const GETREDIR: Command =
    Command::server("getredir", 2, getredir, "Returns the client that gets the invalidations.").with(Flags::NOSCRIPT);
pub(crate) const TRACKINGINFO: Command =
    Command::server("trackinginfo", 2, trackinginfo, "Describes what the client tracks.").with(Flags::NOSCRIPT);

#[derive(Default)]
struct Options<'a> {
    redirect: Option<ClientRef>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
    prefixes: Vec<&'a [u8]>,
}

fn tracking(call: &mut Call) -> Outcome {
    let mut options = Options::default();
    let mut args = call.args.from(1);
    while let Some(option) = args.next() {
        match &*keyword(option) {
            b"REDIRECT" if options.redirect.is_some() && !args.is_empty() => {
                return Err(Error::new("ERR A client can only redirect to a single other client"));
            }
            b"REDIRECT" => {
                let id = parse::integer(parse::value(&mut args)?)? as u64;
                let key = call.engine.clients.with_id(id);
                let key = key.ok_or(Error::new("ERR The client ID you want redirect to does not exist"))?;
                options.redirect = Some(ClientRef { key, id });
            }
            b"PREFIX" => options.prefixes.push(parse::value(&mut args)?),
            b"BCAST" => options.broadcast = true,
            b"OPTIN" => options.opt_in = true,
            b"OPTOUT" => options.opt_out = true,
            b"NOLOOP" => options.no_loop = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    match &*keyword(&call.args[0]) {
        b"ON" => start(call, options)?,
        b"OFF" => call.engine.tracking.stop(&mut call.engine.clients, call.caller, &mut call.engine.keyspace.garbage),
        _ => return Err(Error::SYNTAX),
    }
    call.reply.ok();
    Ok(())
}

fn start(Call { engine, caller, .. }: &mut Call, mut options: Options) -> Outcome {
    let tracker = &engine.clients[*caller].tracker;
    let interest = options.interest(tracker.as_ref().map(|tracker| tracker.interest))?;
    let mut prefixes = tracker.as_ref().map(|tracker| tracker.prefixes.clone()).unwrap_or_default();
    check_overlaps(&prefixes, &options.prefixes)?;
    if options.broadcast && options.prefixes.is_empty() {
        options.prefixes.push(b"");
    }
    prefixes.extend(options.prefixes.iter().map(|prefix| prefix.to_vec()));
    let Options { redirect, no_loop, .. } = options;
    let tracker = Tracker { interest, redirect, has_lost_redirect: false, no_loop, makes_exception: false, prefixes };
    engine.tracking.start(&mut engine.clients, *caller, tracker);
    Ok(())
}

impl Options<'_> {
    fn interest(&self, before: Option<Interest>) -> Outcome<Interest> {
        let switching = |what| {
            let advice = "disabling tracking for this client, and then re-enabling it with a different mode.";
            Err(format!("ERR You can't switch {what} before {advice}").into())
        };
        if !self.broadcast && !self.prefixes.is_empty() {
            return Err(Error::new("ERR PREFIX option requires BCAST mode to be enabled"));
        }
        if before.is_some_and(|before| (before == Interest::Broadcast) != self.broadcast) {
            return switching("BCAST mode on/off");
        }
        match (self.broadcast, self.opt_in, self.opt_out, before) {
            (true, false, false, _) => Ok(Interest::Broadcast),
            (true, ..) => Err(Error::new("ERR OPTIN and OPTOUT are not compatible with BCAST")),
            (_, true, true, _) => Err(Error::new("ERR You can't specify both OPTIN mode and OPTOUT mode")),
            (_, true, _, Some(Interest::OptOut)) | (_, _, true, Some(Interest::OptIn)) => {
                switching("OPTIN/OPTOUT mode")
            }
            (_, true, ..) => Ok(Interest::OptIn),
            (_, _, true, _) => Ok(Interest::OptOut),
            _ => Ok(Interest::Reads),
        }
    }
}

fn check_overlaps(existing: &BTreeSet<Vec<u8>>, new: &[&[u8]]) -> Outcome {
    for (index, prefix) in new.iter().enumerate() {
        let existing = existing.iter().map(|other| ("an existing", other.as_slice()));
        let mut others = existing.chain(new[index + 1..].iter().map(|other| ("another provided", *other)));
        if let Some((which, other)) = others.find(|(_, other)| prefix.starts_with(other) || other.starts_with(prefix)) {
            let prefix = printable(prefix);
            let other = printable(other);
            let rule = "Prefixes for a single client must not overlap.";
            return Err(format!("ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. {rule}").into());
        }
    }
    Ok(())
}

fn caching(Call { engine, caller, args, reply, .. }: &mut Call) -> Outcome {
    let tracker = &mut engine.clients[*caller].tracker;
    check_caching(&args[0], tracker.as_ref().map(|tracker| tracker.interest))?;
    if let Some(tracker) = tracker {
        tracker.makes_exception = true;
    }
    reply.ok();
    Ok(())
}

fn getredir(Call { engine, caller, reply, .. }: &mut Call) -> Outcome {
    reply.integer(engine.clients[*caller].redirect_id());
    Ok(())
}

fn trackinginfo(Call { engine, caller, reply, .. }: &mut Call) -> Outcome {
    let client = &engine.clients[*caller];
    let flags = client.tracker.as_deref().map_or(vec!["off"], Tracker::flags);
    reply.map(3);
    reply.bulk("flags");
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("redirect");
    reply.integer(client.redirect_id());
    reply.bulk("prefixes");
    reply.bulks(client.tracker.as_ref().map_or(&BTreeSet::new(), |tracker| &tracker.prefixes));
    Ok(())
}

impl Tracker {
    fn flags(&self) -> Vec<&'static str> {
        let (mode, exception) = match self.interest {
            Interest::Reads => (None, None),
            Interest::OptIn => (Some("optin"), Some("caching-yes")),
            Interest::OptOut => (Some("optout"), Some("caching-no")),
            Interest::Broadcast => (Some("bcast"), None),
        };
        let exception = exception.filter(|_| self.makes_exception);
        [
            Some("on"),
            mode,
            exception,
            self.no_loop.then_some("noloop"),
            self.has_lost_redirect.then_some("broken_redirect"),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
