//! Counters for INFO.

use std::collections::BTreeMap;

use picket_protocol::resp::Reply;

use crate::command::CommandTable;

/// Scripts can invent error codes, so only this many are counted apart.
const MAX_ERROR_CODES: usize = 128;

#[derive(Default)]
pub struct Stats {
    /// By command id.
    pub commands: Vec<CommandStats>,
    pub error_replies: u64,
    pub errors_by_code: BTreeMap<String, u64>,
    pub connections: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CommandStats {
    pub calls: u64,
    /// Refused before they ran.
    pub rejected: u64,
    pub failed: u64,
    pub micros: u64,
}

impl Stats {
    pub fn new(commands: &CommandTable) -> Self {
        Self { commands: vec![CommandStats::default(); commands.id_count()], ..Self::default() }
    }

    pub fn total_calls(&self) -> u64 {
        self.commands.iter().map(|command| command.calls).sum()
    }

    pub(crate) fn reply_error(&mut self, reply: &mut Reply, text: &str) {
        reply.error(text);
        self.error_replies += 1;
        let code =
            text.split(' ').next().filter(|code| code.len() <= 32 && code.bytes().all(|byte| byte.is_ascii_graphic()));
        let code = code.unwrap_or("ERR");
        if let Some(count) = self.errors_by_code.get_mut(code) {
            *count += 1;
        } else if self.errors_by_code.len() < MAX_ERROR_CODES {
            self.errors_by_code.insert(code.to_owned(), 1);
        }
    }
}
