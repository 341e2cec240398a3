//! The ACL command.

use picket_commands::parse::{self, keyword};
use picket_commands::{Error, Flags, Group, Merge, Outcome, Reach, printable};
use picket_protocol::resp::Reply;

use crate::clients::acl::DEFAULT;
use crate::clients::acl::selector::{CATEGORIES, Selector};
use crate::engine::Engine;
use crate::engine::call::{Call, Command, Family};

pub(crate) const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[
        Command::container(
            "acl",
            &[
                Command::server("whoami", 2, whoami, "Names the connection's user.").with(Flags::NOSCRIPT),
                Command::server("cat", -2, cat, "Names the categories, or the commands of one.").with(Flags::NOSCRIPT),
                Command::server("genpass", -2, genpass, "Makes a random password.").with(Flags::NOSCRIPT),
                Command::server("setuser", -3, setuser, "Adds a user to this node, or changes one.")
                    .admin()
                    .with(Flags::SECRET)
                    .reach(Reach::EveryNode(Merge::First)),
                Command::server("getuser", 3, getuser, "Describes a user.").admin().reach(Reach::OneShard),
                Command::server("deluser", -3, deluser, "Removes users, and closes their connections.")
                    .admin()
                    .reach(Reach::EveryNode(Merge::Most)),
                Command::server("users", 2, users, "Names the users.").admin().reach(Reach::OneShard),
                Command::server("list", 2, list, "Describes the users as an ACL file does.")
                    .admin()
                    .reach(Reach::OneShard),
                Command::server("dryrun", -4, dryrun, "Says whether a user may run a command.")
                    .admin()
                    .reach(Reach::OneShard),
                Command::server("log", -2, log, "Lists the latest refusals, or forgets them.")
                    .admin()
                    .reach(Reach::EveryShard(Merge::Concatenate)),
                Command::server("load", 2, load, "Reads the users from the ACL file.")
                    .admin()
                    .reach(Reach::EveryNode(Merge::First)),
                Command::server("save", 2, save, "Writes the users to the ACL file.")
                    .admin()
                    .reach(Reach::EveryNode(Merge::First)),
                Command::HELP,
            ],
            "Manages users and their permissions.",
        ),
        Command::server("picket.user", -2, preview, "Describes the user that rules would make, for cluster-cli acl.")
            .admin()
            .with(Flags::SECRET),
    ],
};

const NO_FILE: Error = Error::new(
    "ERR This Redis instance is not configured to use an ACL file. Start the node with 'aclfile' to have one.",
);

fn whoami(Call { engine, caller, reply, .. }: &mut Call) -> Outcome {
    reply.bulk(engine.clients[*caller].user_name());
    Ok(())
}

fn cat(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    match args.len() {
        0 => reply.bulks(CATEGORIES),
        1 => {
            let category = CATEGORIES.into_iter().find(|name| name.as_bytes().eq_ignore_ascii_case(&args[0]));
            let category = category.ok_or_else(|| format!("ERR Unknown category '{}'", printable(&args[0])))?;
            let members = engine.commands.iter().filter(|listing| listing.categories().any(|own| own == category));
            reply.bulks(members.map(|listing| &listing.full_name).collect::<Vec<_>>());
        }
        _ => return Err(Error::SubcommandSyntax),
    }
    Ok(())
}

fn genpass(Call { args, reply, .. }: &mut Call) -> Outcome {
    let bits = match args.get(0).map(parse::integer).transpose()?.unwrap_or(256) {
        _ if args.len() > 1 => return Err(Error::SubcommandSyntax),
        bits @ 1..=4096 => bits as usize,
        _ => {
            return Err(Error::new(
                "ERR ACL GENPASS argument must be the number of bits for the output password, a positive number \
                 up to 4096",
            ));
        }
    };
    let mut bytes = vec![0; bits.div_ceil(8)];
    getrandom::fill(&mut bytes).map_err(|error| format!("ERR The system gives no random numbers: {error}"))?;
    reply.bulk(&hex::encode(bytes)[..bits.div_ceil(4)]);
    Ok(())
}

/// A change on one node would be lost with the next failover, and would outlive a change for all.
fn refuse_shared(engine: &Engine, name: &[u8]) -> Outcome {
    if engine.acl.is_shared(name) {
        return Err(format!("ERR The user '{}' belongs to the cluster: use cluster-cli acl", printable(name)).into());
    }
    Ok(())
}

fn setuser(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    refuse_shared(engine, &args[0])?;
    engine.acl.set_user(&args[0], args.from(1)).map_err(|bad| format!("ERR {bad}"))?;
    engine.note_user_changes();
    reply.ok();
    Ok(())
}

fn getuser(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let Some(user) = engine.acl.user(&args[0]) else {
        reply.null();
        return Ok(());
    };
    let write = |selector: &Selector, reply: &mut Reply| {
        for (name, rules) in ["commands", "keys", "channels"].into_iter().zip(selector.parts()) {
            reply.bulk(name);
            reply.bulk(rules);
        }
    };
    reply.map(6);
    reply.bulk("flags");
    reply.set(user.flags().len());
    user.flags().iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(user.passwords.iter().map(hex::encode));
    write(&user.selectors[0], reply);
    reply.bulk("selectors");
    reply.array(user.selectors.len() - 1);
    for selector in &user.selectors[1..] {
        reply.map(3);
        write(selector, reply);
    }
    Ok(())
}

fn deluser(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    for name in *args {
        if name == DEFAULT {
            return Err(Error::new("ERR The 'default' user cannot be removed"));
        }
        refuse_shared(engine, name)?;
    }
    reply.count(args.filter(|name| engine.acl.remove_user(name)).count());
    engine.note_user_changes();
    Ok(())
}

fn users(call: &mut Call) -> Outcome {
    call.reply.bulks(call.engine.acl.users().into_iter().map(|user| &user.name));
    Ok(())
}

fn list(call: &mut Call) -> Outcome {
    call.reply.bulks(call.engine.acl.users().into_iter().map(|user| user.describe()));
    Ok(())
}

fn dryrun(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let name = &args[0];
    let request = args.from(1);
    let user = engine.acl.user(name).ok_or_else(|| format!("ERR User '{}' not found", printable(name)))?;
    engine.commands.resolve(request).ok_or_else(|| format!("ERR Command '{}' not found", printable(&request[0])))?;
    let resolved = engine.commands.resolve_checked(request)?;
    match engine.acl.check_user(user, resolved, request) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(denial.explain(name, engine.commands.full_name(resolved.id), Some(request))),
    }
    Ok(())
}

fn log(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let entries = &mut engine.acl.log.entries;
    match args.get(0) {
        _ if args.len() > 1 => return Err(Error::SubcommandSyntax),
        Some(word) if &*keyword(word) == b"RESET" => {
            entries.clear();
            reply.ok();
        }
        count => {
            let latest = entries.iter().take(count.map(parse::integer).transpose()?.unwrap_or(10).max(0) as usize);
            reply.array(latest.len());
            latest.for_each(|entry| entry.write(engine.keyspace.now(), reply));
        }
    }
    Ok(())
}

fn load(Call { engine, reply, .. }: &mut Call) -> Outcome {
    let text = engine.host.read_acl_file().ok_or(NO_FILE)?;
    let text = text.map_err(|error| format!("ERR Error loading ACLs, opening file: {error}"))?;
    engine.load_users(&text).map_err(|fault| format!("ERR In the ACL file, {fault}. No user has changed"))?;
    reply.ok();
    Ok(())
}

fn save(Call { engine, reply, .. }: &mut Call) -> Outcome {
    let outcome = engine.host.write_acl_file(&engine.acl.own_users_text()).ok_or(NO_FILE)?;
    outcome.map_err(|error| format!("ERR There was an error trying to save the ACLs: {error}"))?;
    reply.ok();
    Ok(())
}

/// Also says whether this node has a user of that name of its own.
fn preview(Call { engine, args, reply, .. }: &mut Call) -> Outcome {
    let user = engine.acl.preview(&args[0], args.from(1));
    reply.array(2);
    reply.bulk(user.map_err(|bad| format!("ERR {bad}"))?.describe());
    reply.flag(engine.acl.is_own(&args[0]));
    Ok(())
}
