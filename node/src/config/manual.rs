//! Renders the declarations as `--help`.

use std::fmt::Write;

use super::settings::{DECLARATIONS, Declaration};

const USAGE: &str = "\
A Redis-compatible data node.

Usage: picket-node [redis.conf] [--SETTING VALUE]...
       picket-node [redis.conf] [--SETTING VALUE]... --salvage    (recovers a log that does not load, and exits)
       picket-node log list|restore ...    (see picket-node log --help)

Settings have Redis's names and units. A flag overrides the file.
";

pub(super) fn sections() -> impl Iterator<Item = &'static [Declaration]> {
    DECLARATIONS.chunk_by(|a, b| a.section == b.section)
}

pub(super) fn help() -> String {
    let mut help = USAGE.to_string();
    for section in sections() {
        _ = writeln!(help, "\n{}:", section[0].section);
        for setting @ Declaration { default, .. } in section {
            let default = if default.is_empty() { String::new() } else { format!("  [default: {default}]") };
            _ = writeln!(help, "  --{} {}{default}\n      {}", setting.name(), (setting.syntax)(), setting.help);
        }
    }
    help
}
