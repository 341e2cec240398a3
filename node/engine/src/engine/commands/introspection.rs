//! COMMAND and HELP: the command table, as clients read it.

use picket_commands::parse::keyword;
use picket_commands::{CommandTable, Error, Flags, Group, Keys, Listing, Outcome, Spec};
use picket_protocol::glob;
use picket_protocol::resp::Reply;

use crate::engine::call::{Call, Command, Family};

pub const FAMILY: Family = Family {
    group: Group::Connection,
    commands: &[Command::server("command", -1, info, "Describes every command.").subcommands(&[
        Command::server("count", 2, count, "Returns the number of commands."),
        Command::server("info", -2, info, "Describes the named commands, or all."),
        Command::server("docs", -2, docs, "Returns the summaries of the named commands, or all."),
        Command::server("list", -2, list, "Names the commands, by pattern or ACL category if asked."),
        Command::server("getkeys", -3, |call| getkeys(call, false), "Returns the keys of a request."),
        Command::server("getkeysandflags", -3, |call| getkeys(call, true), "Also says how each key is used."),
        Command::HELP,
    ])],
};

/// The flags that Redis has too.
const SHOWN_FLAGS: [(Flags, &str); 10] = [
    (Flags::WRITE, "write"),
    (Flags::READONLY, "readonly"),
    (Flags::DENYOOM, "denyoom"),
    (Flags::ADMIN, "admin"),
    (Flags::PUBSUB, "pubsub"),
    (Flags::NOSCRIPT, "noscript"),
    (Flags::BLOCKING, "blocking"),
    (Flags::FAST, "fast"),
    (Flags::NO_AUTH, "no_auth"),
    (Flags::NO_MULTI, "no_multi"),
];

pub fn help(table: &CommandTable, container: &[u8], reply: &mut Reply) -> Outcome {
    let container = table.find(container).ok_or(Error::SYNTAX)?.resolved;
    let subcommands = table.subcommands(container.id);
    reply.array(1 + 2 * subcommands.len());
    reply.status(format!(
        "{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
        container.command.name.to_uppercase()
    ));
    for subcommand in subcommands.iter().map(|listing| listing.resolved.command) {
        reply.status(subcommand.name.to_uppercase());
        reply.status(format!("    {}", subcommand.summary));
    }
    Ok(())
}

fn top_level(table: &CommandTable) -> impl Iterator<Item = &Listing> {
    table.iter().filter(|listing| listing.resolved.name_words == 1)
}

fn named<'a>(call: &Call, table: &'a CommandTable) -> Vec<Option<&'a Listing>> {
    if call.args.is_empty() {
        top_level(table).map(Some).collect()
    } else {
        call.args.map(|name| table.find(name)).collect()
    }
}

fn count(call: &mut Call) -> Outcome {
    call.reply.count(top_level(&call.engine.commands).count());
    Ok(())
}

fn info(call: &mut Call) -> Outcome {
    let table = call.engine.commands.clone();
    let listings = named(call, &table);
    call.reply.array(listings.len());
    for listing in listings {
        match listing {
            Some(listing) => describe(&table, listing, call.reply),
            None => call.reply.null(),
        }
    }
    Ok(())
}

fn describe(table: &CommandTable, listing: &Listing, reply: &mut Reply) {
    let command = listing.resolved.command;
    let (first, last, step) = match command.keys {
        Keys::Range { first, last, step } => (first, last, step),
        Keys::StoreCounted => (1, 1, 1),
        Keys::None | Keys::Counted(_) | Keys::Custom(_) => (0, 0, 0),
    };
    let has_movable_keys = !matches!(command.keys, Keys::None | Keys::Range { .. });
    let flags = SHOWN_FLAGS.iter().filter(|(flag, _)| command.flags.contains(*flag)).map(|(_, name)| *name);
    reply.array(10);
    reply.bulk(&listing.full_name);
    reply.integer(command.arity.into());
    statuses(reply, flags.chain(has_movable_keys.then_some("movablekeys")));
    reply.count(first);
    reply.integer(last as i64);
    reply.count(step);
    statuses(reply, listing.categories().map(|category| format!("@{category}")));
    reply.set(0);
    describe_keys(command, reply);
    let subcommands = table.subcommands(listing.resolved.id);
    reply.array(subcommands.len());
    subcommands.iter().for_each(|subcommand| describe(table, subcommand, reply));
}

/// A way to find keys, in the terms of Redis's key specifications: its type and its numbers.
type Search<'a> = (&'a str, &'a [(&'a str, isize)]);

fn describe_keys(command: &Spec, reply: &mut Reply) {
    let spec = |reply: &mut Reply, begin: Search, find: Search| {
        reply.map(3);
        reply.bulk("flags");
        statuses(reply, key_flags(command));
        for (name, (kind, numbers)) in [("begin_search", begin), ("find_keys", find)] {
            reply.bulk(name);
            reply.map(2);
            ["type", kind, "spec"].iter().for_each(|word| reply.bulk(word));
            reply.map(numbers.len());
            for (name, number) in numbers {
                reply.bulk(name);
                reply.integer(*number as i64);
            }
        }
    };
    let range = |reply: &mut Reply, first: usize, last: isize, step: usize| {
        let last = if last < 0 { last } else { last - first as isize };
        let numbers = [("lastkey", last), ("keystep", step as isize), ("limit", 0)];
        spec(reply, ("index", &[("index", first as isize)]), ("range", &numbers));
    };
    let counted = |reply: &mut Reply, at: usize| {
        let numbers = [("keynumidx", 0), ("firstkey", 1), ("keystep", 1)];
        spec(reply, ("index", &[("index", at as isize)]), ("keynum", &numbers));
    };
    reply.set(match command.keys {
        Keys::None => 0,
        Keys::StoreCounted => 2,
        _ => 1,
    });
    match command.keys {
        Keys::None => {}
        Keys::Range { first, last, step } => range(reply, first, last, step),
        Keys::Counted(at) => counted(reply, at),
        Keys::StoreCounted => {
            range(reply, 1, 1, 1);
            counted(reply, 2);
        }
        Keys::Custom(_) => spec(reply, ("unknown", &[]), ("unknown", &[])),
    }
}

fn key_flags(command: &Spec) -> impl Iterator<Item = &'static str> {
    let flags: &[_] = match command.flags {
        flags if flags.contains(Flags::CHANNEL_KEYS) => &["not_key"],
        flags if flags.contains(Flags::READONLY) => &["RO", "access"],
        _ => &["RW", "access", "update"],
    };
    flags.iter().copied()
}

fn statuses(reply: &mut Reply, names: impl Iterator<Item: AsRef<[u8]>>) {
    let open = reply.open();
    let count = names.map(|name| reply.status(name)).count();
    reply.close(open, Reply::set, count);
}

fn docs(call: &mut Call) -> Outcome {
    let table = call.engine.commands.clone();
    let listings: Vec<_> = named(call, &table).into_iter().flatten().collect();
    document(&table, listings.into_iter(), call.reply);
    Ok(())
}

fn document<'a>(table: &'a CommandTable, listings: std::vec::IntoIter<&'a Listing>, reply: &mut Reply) {
    reply.map(listings.len());
    for listing in listings {
        let subcommands: Vec<_> = table.subcommands(listing.resolved.id).iter().collect();
        reply.bulk(&listing.full_name);
        reply.map(2 + usize::from(!subcommands.is_empty()));
        ["summary", listing.resolved.command.summary, "group", listing.group.names().0]
            .iter()
            .for_each(|word| reply.bulk(word));
        if !subcommands.is_empty() {
            reply.bulk("subcommands");
            document(table, subcommands.into_iter(), reply);
        }
    }
}

fn list(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let filter = match args.len() {
        0 => None,
        3 if &*keyword(&args[0]) == b"FILTERBY" => Some((keyword(&args[1]), args[2].to_ascii_lowercase())),
        _ => return Err(Error::SYNTAX),
    };
    let mut names = Vec::new();
    for listing in engine.commands.iter() {
        let passes = match filter.as_ref().map(|(by, wanted)| (&**by, wanted)) {
            None => true,
            Some((b"PATTERN", pattern)) => glob::matches(pattern, listing.full_name.as_bytes()),
            Some((b"ACLCAT", wanted)) => listing.categories().any(|category| category.as_bytes() == wanted),
            Some((b"MODULE", _)) => false,
            Some(_) => return Err(Error::SYNTAX),
        };
        names.extend(passes.then_some(&listing.full_name));
    }
    reply.bulks(names);
    Ok(())
}

fn getkeys(Call { engine, args, reply, .. }: &mut Call, with_flags: bool) -> Outcome {
    let command = engine.commands.resolve(*args).ok_or(Error::new("ERR Invalid command specified"))?.command;
    if matches!(command.keys, Keys::None) || command.flags.contains(Flags::CHANNEL_KEYS) {
        return Err(Error::new("ERR The command has no key arguments"));
    }
    if !command.accepts(args.len()) {
        return Err(Error::new("ERR Invalid number of arguments specified for command"));
    }
    let keys: Vec<_> = command.keys.of(*args).collect();
    if keys.is_empty() && !command.flags.contains(Flags::RUNS_COMMANDS) {
        return Err(Error::new("ERR Invalid arguments specified for command"));
    }
    reply.array(keys.len());
    for key in keys {
        if with_flags {
            reply.array(2);
        }
        reply.bulk(key);
        if with_flags {
            statuses(reply, key_flags(command));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::testing::check;

    #[test]
    fn clients_can_find_the_keys_of_a_command() {
        check(
            r#"COMMAND INFO MSET => [["mset", -3, [write, denyoom], 1, -1, 2, [@string, @write, @slow], [], [["flags"...
            COMMAND INFO nothing => [nil]
            COMMAND GETKEYS MSET a 1 b 2 => ["a", "b"]
            COMMAND GETKEYS DBSIZE => -ERR The command has no key arguments
            COMMAND LIST FILTERBY PATTERN command|getkeys* => ["command|getkeys", "command|getkeysandflags"]"#,
        );
    }

    #[test]
    fn mistakes_are_named() {
        check(
            "NOPE a b => -ERR unknown command 'NOPE', with args beginning with: 'a' 'b' ...
            command nope => -ERR unknown subcommand 'nope'. Try COMMAND HELP.
            COMMAND COUNT 1 => -ERR wrong number of arguments for 'command|count' command
            GET => -ERR wrong number of arguments for 'get' command",
        );
    }
}
