//! INFO: named figures in sections, under Redis's names.

mod engine;
mod log;
mod process;

use std::fmt::{Display, Write};

use picket_engine::Engine;
use picket_engine::command::parse::keyword;
use picket_engine::command::{Call, Command, Family, Flags, Group, Merge, Outcome, Reach};

use crate::node::Node;

pub const FAMILY: Family = Family {
    group: Group::Server,
    commands: &[Command::server("info", -1, info, "Returns the node's figures, by section.")
        .with(Flags::DANGEROUS)
        .reach(Reach::EveryShard(Merge::First))],
};

/// Writes some of a section's fields.
type Source = fn(&Node, &mut Engine, &mut Fields);

const SECTIONS: &[(&str, &[Source])] = &[
    ("Server", &[process::server, log::faults]),
    ("Clients", &[engine::clients]),
    ("Memory", &[process::memory, engine::scripts]),
    ("Persistence", &[log::loading, log::saves, log::disk]),
    ("Stats", &[process::traffic, engine::stats, engine::messages, engine::refusals, log::syncs]),
    ("Replication", &[log::role, log::replicas]),
    ("CPU", &[process::cpu]),
    ("Commandstats", &[engine::command_stats]),
    ("Errorstats", &[engine::error_stats]),
    ("Latencystats", &[engine::latency_stats]),
    ("Cluster", &[process::cluster]),
    ("Keyspace", &[engine::keyspace]),
];

/// Shown only when asked for by name, or with `all`.
const LONG_SECTIONS: [&str; 2] = ["Commandstats", "Latencystats"];

#[derive(Default)]
pub struct Fields(String);

impl Fields {
    /// Control characters become blanks, so that no value can pass for another field.
    pub fn add(&mut self, name: impl Display, value: impl Display) -> &mut Self {
        _ = write!(self.0, "{}\r\n", format!("{name}:{value}").replace(char::is_control, " "));
        self
    }

    pub fn flag(&mut self, name: &str, is_set: bool) -> &mut Self {
        self.add(name, u8::from(is_set))
    }
}

/// The text of INFO, with the sections that `is_wanted` accepts.
pub fn report(node: &Node, engine: &mut Engine, is_wanted: impl Fn(&str) -> bool) -> String {
    let sections = SECTIONS.iter().filter(|(title, _)| is_wanted(title)).map(|(title, sources)| {
        let mut fields = Fields(format!("# {title}\r\n"));
        sources.iter().for_each(|source| source(node, engine, &mut fields));
        fields.0
    });
    sections.collect::<Vec<_>>().join("\r\n")
}

fn info(call: &mut Call) -> Outcome {
    let args = call.args;
    let is_wanted = |title: &str| {
        let is_default = !LONG_SECTIONS.contains(&title);
        let names_it = |word| match &*keyword(word) {
            b"ALL" | b"EVERYTHING" => true,
            b"DEFAULT" => is_default,
            name => name.eq_ignore_ascii_case(title.as_bytes()),
        };
        if args.is_empty() { is_default } else { args.into_iter().any(names_it) }
    };
    call.reply.verbatim(report(&super::node(call), call.engine, is_wanted));
    Ok(())
}
