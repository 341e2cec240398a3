//! What a script or a function declares about itself, and the `#!` line that says so.

use picket_commands::{Error, Outcome, printable};
use picket_protocol::resp::split_words;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
        /// It has no `#!` line, so nothing is known of it until it calls a command.
        const UNDECLARED = 1 << 5;
    }
}

/// In the order of the bits.
const NAMES: [&str; 5] = ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

impl ScriptFlags {
    pub fn named(name: &[u8]) -> Option<Self> {
        NAMES
            .iter()
            .position(|known| known.as_bytes().eq_ignore_ascii_case(name))
            .map(|bit| Self::from_bits_retain(1 << bit))
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().enumerate().filter(move |(bit, _)| self.bits() >> bit & 1 == 1).map(|(_, name)| name)
    }

    /// The flags of an EVAL script, and its code.
    pub fn of_script(body: &[u8]) -> Outcome<(Self, &[u8])> {
        if !body.starts_with(b"#!") {
            return Ok((Self::UNDECLARED | Self::ALLOW_CROSS_SLOT_KEYS, body));
        }
        let (line, code) = split_first_line(body).ok_or(Error::new("ERR Invalid script shebang"))?;
        let words = split_words(line).map_err(|_| Error::new("ERR Invalid engine in script shebang"))?;
        if words[0] != b"#!lua" {
            return Err(format!("ERR Unexpected engine in script shebang: {}", printable(&words[0])).into());
        }
        let mut flags = Self::empty();
        for option in &words[1..] {
            let names = option.strip_prefix(b"flags=");
            let names = names.ok_or_else(|| format!("ERR Unknown lua shebang option: {}", printable(option)))?;
            for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
                flags |= Self::named(name)
                    .ok_or_else(|| format!("ERR Unexpected flag in script shebang: {}", printable(name)))?;
            }
        }
        Ok((flags, code))
    }
}

/// The line break stays with the rest, so that its lines keep their numbers.
pub fn split_first_line(text: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(b'\n', text).map(|end| text.split_at(end))
}
