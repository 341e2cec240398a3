//! Gathers the families of commands into one table, and keeps their handlers beside it.

use picket_commands::{Action, CommandTable};

use super::call::{Family, ServerHandler};
use super::{commands, observe, scripting};
use crate::store;
use crate::store::commands::DataHandler;

#[derive(Clone, Copy)]
pub(super) enum Handler {
    /// Works on keys, and can reach nothing else.
    Data(DataHandler),
    Server(ServerHandler),
    Help,
    None,
}

impl Handler {
    fn of<H>(action: Action<H>, run: fn(H) -> Self) -> Self {
        match action {
            Action::Run(handler) => run(handler),
            Action::Help => Self::Help,
            Action::None => Self::None,
        }
    }
}

/// The engine's own commands and the host's, for code that only looks at requests.
pub fn command_table(host_families: &[Family]) -> CommandTable {
    gather(host_families).0
}

/// The handlers are in the order of the commands' ids.
pub(super) fn gather(host_families: &[Family]) -> (CommandTable, Vec<Handler>) {
    let mut table = CommandTable::default();
    let mut handlers = Vec::new();
    for family in store::commands::FAMILIES {
        handlers.extend(table.add(family).into_iter().map(|action| Handler::of(action, Handler::Data)));
    }
    for family in [commands::FAMILIES, scripting::FAMILIES, observe::FAMILIES, host_families].into_iter().flatten() {
        handlers.extend(table.add(family).into_iter().map(|action| Handler::of(action, Handler::Server)));
    }
    (table, handlers)
}
