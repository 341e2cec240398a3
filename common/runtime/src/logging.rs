//! The log of a server: lines of text or JSON, and none while all is well.

mod writer;

use std::io::{self, IsTerminal};
use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path, str::FromStr, sync::Arc};

use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry, fmt, layer::SubscriberExt, reload, util::SubscriberInitExt};

use self::writer::BackgroundWriter;
use crate::startup::StartError;

/// Overrides `loglevel` with `tracing` directives, such as `info,openraft=debug`.
const FILTER_VARIABLE: &str = "PICKET_LOG";

/// Redis's `loglevel`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Level {
    Debug,
    Verbose,
    #[default]
    Notice,
    Warning,
    Nothing,
}

impl Level {
    fn filter(self) -> Targets {
        // openraft reports each missed heartbeat as an error; the sentinel says once that a peer is down.
        let directives = match self {
            Self::Debug => "trace,openraft=info",
            Self::Verbose => "debug,openraft=warn",
            Self::Notice => "info,openraft=off",
            Self::Warning => "warn,openraft=off",
            Self::Nothing => "off",
        };
        let chosen = std::env::var(FILTER_VARIABLE).ok().and_then(|chosen| chosen.parse().ok());
        chosen.unwrap_or_else(|| directives.parse().expect("the directives above are valid"))
    }
}

impl FromStr for Level {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "debug" => Ok(Self::Debug),
            "verbose" => Ok(Self::Verbose),
            "notice" => Ok(Self::Notice),
            "warning" => Ok(Self::Warning),
            "nothing" => Ok(Self::Nothing),
            _ => Err("must be one of: debug, verbose, notice, warning, nothing"),
        }
    }
}

/// The `log-format` setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("must be one of: text, json"),
        }
    }
}

/// The running log.
pub struct Logging(reload::Handle<Targets, Registry>);

impl Logging {
    /// Sends this process's `tracing` events to `file`, or else to standard output. Call it once.
    pub fn start(level: Level, format: Format, file: Option<&Path>) -> Result<Self, StartError> {
        let writer = match file {
            Some(path) => {
                let opened = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
                BackgroundWriter::new(opened.map_err(|cause| StartError::LogFile { path: path.into(), cause })?)
            }
            None => BackgroundWriter::new(io::stdout()),
        };
        let lines = fmt::layer().with_writer(Arc::new(writer)).with_target(false).log_internal_errors(false);
        let lines = match format {
            Format::Text => lines.with_ansi(file.is_none() && wants_colour()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        let (filter, handle) = reload::Layer::new(level.filter());
        tracing_subscriber::registry().with(filter).with(lines).init();
        Ok(Self(handle))
    }

    pub fn set_level(&self, level: Level) {
        self.0.reload(level.filter()).expect("the global subscriber lives as long as the process");
    }
}

fn wants_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
