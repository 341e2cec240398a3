//! `CONFIG`: the settings by name.

use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Merge, Outcome, Reach};
use picket_engine::keyspace::KeyspaceStats;
use picket_engine::stats::Stats;
use picket_protocol::glob;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[
        Command::container("config", CONFIG, "Reads and changes settings."),
        Command::server("picket.sharable", -2, sharable, "Checks a setting that is to be shared, and changes nothing.")
            .admin()
            .with(Flags::SECRET),
    ],
};

const CONFIG: &[Command] = &[
    Command::server("get", -3, get, "Returns the settings whose names match patterns.").admin().reach(Reach::OneShard),
    Command::server("set", -4, set, "Changes settings, all or none.")
        .admin()
        .with(Flags::SECRET)
        .reach(Reach::EveryNode(Merge::First)),
    Command::server("rewrite", 2, rewrite, "Stores the changed settings in the data folder.")
        .admin()
        .reach(Reach::EveryNode(Merge::First)),
    Command::server("resetstat", 2, reset_statistics, "Sets the counters of INFO to zero.")
        .admin()
        .reach(Reach::EveryNode(Merge::First)),
    Command::HELP,
];

fn get(call: &mut Call) -> Outcome {
    let patterns: Vec<_> = call.args.map(<[u8]>::to_ascii_lowercase).collect();
    let is_wanted = |name: &str| patterns.iter().any(|pattern| glob::matches(pattern, name.as_bytes()));
    let values = super::node(call).shard.config.values(is_wanted);
    call.reply.map(values.len());
    values.iter().flat_map(|(name, value)| [name, value]).for_each(|text| call.reply.bulk(text));
    Ok(())
}

fn set(call: &mut Call) -> Outcome {
    let words: Result<Vec<_>, _> = call.args.map(str::from_utf8).collect();
    let words = words.map_err(|_| Error::new("ERR CONFIG SET failed - a setting must be UTF-8 text"))?;
    let (pairs, []) = words.as_chunks() else { return Err(Error::SYNTAX) };
    let config = &super::node(call).shard.config;
    config.set(pairs.iter().map(|&[name, text]| (name, text))).map_err(|error| format!("ERR {error}"))?;
    call.engine.set_settings(config.get().for_engine());
    call.reply.ok();
    Ok(())
}

/// Takes a name and perhaps a value. Replies with the setting's first name, the value in its plain form, and whether
/// this node has another of its own.
fn sharable(call: &mut Call) -> Outcome {
    let words: Vec<_> = call.args.map(String::from_utf8_lossy).collect();
    let checked = super::node(call).shard.config.check_shared(&words[0], words.get(1).map(|text| &**text));
    let preview = checked.map_err(|reason| format!("ERR {reason}"))?;
    call.reply.array(3);
    call.reply.bulk(preview.name);
    call.reply.bulk(preview.value);
    call.reply.flag(preview.is_overridden);
    Ok(())
}

fn rewrite(call: &mut Call) -> Outcome {
    let config = &super::node(call).shard.config;
    let (path, text) = config.rewritten();
    let written = config.rewritten_file.replace(&path, text.as_bytes());
    written.map_err(|error| format!("ERR Rewriting config file: {error}"))?;
    call.reply.ok();
    Ok(())
}

fn reset_statistics(call: &mut Call) -> Outcome {
    call.engine.stats = Stats::new(&call.engine.commands);
    call.engine.keyspace.stats = KeyspaceStats::default();
    super::node(call).connections.traffic.reset();
    call.reply.ok();
    Ok(())
}
