//! What goes to the terminal. Colour is for terminals only, and follows `NO_COLOR`.

mod table;
pub mod units;

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

pub use self::table::Table;

/// Like `println!`, but a reader that has gone away, such as `head`, does not stop the work.
macro_rules! say {
    ($($format:tt)*) => {{
        $crate::output::print_line(format_args!($($format)*));
    }};
}

/// Lets `NO_COLOR` win even over `CLICOLOR_FORCE`.
pub fn heed_no_color() {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
}

/// Returns false once nobody reads the output any more.
pub fn print_line(line: fmt::Arguments) -> bool {
    match writeln!(io::stdout(), "{line}") {
        Ok(()) => true,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => false,
        Err(error) => {
            eprintln!("cluster-cli: cannot write the output: {error}");
            std::process::exit(1)
        }
    }
}

/// The choice that every report offers.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print(self, report: &(impl Serialize + Display)) -> Result<()> {
        if self.json {
            say!("{}", serde_json::to_string_pretty(report)?);
        } else {
            say!("{}", report.to_string().trim_end());
        }
        Ok(())
    }
}

/// Text from elsewhere, as one line that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if is_printable(letter) { letter.to_string() } else { letter.escape_debug().to_string() })
        .collect()
}

/// A key or a value as text. What is not printable is written `\xNN`, which `redis-cli` reads back within quotes.
pub fn escaped(bytes: &[u8]) -> String {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    let letter = |letter: char| match letter {
        '\\' | '"' => format!("\\{letter}"),
        _ if is_printable(letter) => letter.to_string(),
        _ => hex(letter.to_string().as_bytes()),
    };
    bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars().map(letter).chain([hex(chunk.invalid())])).collect()
}

fn is_printable(letter: char) -> bool {
    matches!(letter, '\\' | '\'' | '"') || letter.escape_debug().len() == 1
}

/// `a, b, c`.
pub fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_steer_a_terminal_is_escaped() {
        assert_eq!(printable("Zürich's \"zone\""), "Zürich's \"zone\"");
        assert_eq!(printable("a\x1b[2J\r\n\u{9b}\u{202e}"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}");
    }

    #[test]
    fn keys_are_written_as_redis_cli_reads_them() {
        assert_eq!(escaped("café:{1}".as_bytes()), "café:{1}");
        assert_eq!(escaped(b"\x1b[2J\xff\n\"\\\xc2\x9b"), r#"\x1b[2J\xff\x0a\"\\\xc2\x9b"#);
    }
}
