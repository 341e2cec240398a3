//! Counters for INFO.

mod hot_keys;

use std::collections::BTreeMap;

use hot_keys::HotKeys;
use picket_commands::{CommandId, CommandTable};
use picket_protocol::resp::Reply;

/// Scripts can invent error codes, so only this many are counted apart.
const MAX_ERROR_CODES: usize = 128;

#[derive(Default)]
pub struct Stats {
    /// By command id.
    pub commands: Vec<CommandStats>,
    /// By command id: how many calls took up to each power of two in microseconds.
    durations: Vec<[u64; 32]>,
    pub error_replies: u64,
    pub errors_by_code: BTreeMap<String, u64>,
    pub connections: u64,
    /// Those that were closed because too many pushes waited.
    pub overrun_clients: u64,
    pub evicted_scripts: u64,
    /// Those that failed here, or came to another result than where they were written.
    pub unreplayable_records: u64,
    /// How many logins, commands, keys and channels the ACL has refused.
    pub refusals: [u64; 4],
    /// Those that were published here and could not be passed on to another node.
    pub dropped_messages: u64,
    /// The time of all batches that ended while the latency monitor was on.
    pub busy_micros: u64,
    pub(crate) hot_keys: HotKeys,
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
        let count = commands.id_count();
        Self { commands: vec![CommandStats::default(); count], durations: vec![[0; 32]; count], ..Self::default() }
    }

    /// Each bound in microseconds that some calls fall under, with the number of calls up to it.
    pub fn spread(&self, command: CommandId) -> impl Iterator<Item = [u64; 2]> {
        let counts = self.durations[command.index()].iter().enumerate().filter(|(_, count)| **count > 0);
        counts.scan(0, |so_far, (power, count)| {
            *so_far += count;
            Some([1 << power, *so_far])
        })
    }

    pub(crate) fn record_time(&mut self, command: CommandId, micros: u64, calls: u64) {
        self.commands[command.index()].micros += micros * calls;
        self.durations[command.index()][micros.next_power_of_two().ilog2().min(31) as usize] += calls;
    }

    pub fn total_calls(&self) -> u64 {
        self.commands.iter().map(|command| command.calls).sum()
    }

    pub(crate) fn reply_error(&mut self, reply: &mut Reply, text: &str) {
        reply.error(text);
        self.error_replies += 1;
        let code = code_of(text);
        if let Some(count) = self.errors_by_code.get_mut(code) {
            *count += 1;
        } else if self.errors_by_code.len() < MAX_ERROR_CODES {
            self.errors_by_code.insert(code.to_owned(), 1);
        }
    }

    /// Takes back the count of an error that is about to be counted again.
    pub(crate) fn forget_error(&mut self, text: &str) {
        for count in self.errors_by_code.get_mut(code_of(text)).into_iter().chain([&mut self.error_replies]) {
            *count = count.saturating_sub(1);
        }
    }
}

fn code_of(error: &str) -> &str {
    let is_plain = |code: &&str| code.len() <= 32 && code.bytes().all(|byte| byte.is_ascii_graphic());
    error.split(' ').next().filter(is_plain).unwrap_or("ERR")
}
