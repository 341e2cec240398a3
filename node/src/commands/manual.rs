//! Keeps `docs/commands.md` the same as the command table.

use std::collections::BTreeMap;
use std::fmt::Write;

use picket_engine::command::Flags;

use crate::config::page_check::check_page;

#[test]
fn the_manual_lists_the_declared_commands() {
    let table = super::command_table();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for listing in table.iter() {
        let command = listing.resolved.command;
        if command.name == "help" || command.has_subcommands() && !command.accepts(1) {
            continue;
        }
        let write = if command.is_claim() { "write, claim" } else { "write, plain" };
        let kinds = [(Flags::READONLY, "read"), (Flags::WRITE, write)];
        let kinds = kinds.into_iter().chain([(Flags::BLOCKING, "blocking"), (Flags::ADMIN, "admin")]);
        let kinds: Vec<_> = kinds.filter(|(flag, _)| command.flags.contains(*flag)).map(|(_, name)| name).collect();
        let name = listing.full_name.to_uppercase().replace('|', " ");
        groups.entry(listing.group).or_default().push(format!(
            "| `{name}` | {} | {} |\n",
            kinds.join(", "),
            command.summary
        ));
    }
    let mut text = String::new();
    for (group, rows) in groups {
        write!(text, "\n## {}\n\n| Command | Kind | Summary |\n|---|---|---|\n{}", group.names().0, rows.concat())
            .unwrap();
    }
    check_page("commands.md", &text);
}
