//! Finding the programs, building them if need be, and running them to their end.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use picket_runtime::link::Secret;

use crate::janitor;

/// Names a folder of programs that are already built, to be tested instead of this checkout.
const FOLDER_VARIABLE: &str = "PICKET_BIN";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Node,
    Sentinel,
    Gateway,
    Cli,
    /// A real Redis, from the folder that `REDIS_BIN` names.
    Redis,
    /// The same from `VALKEY_BIN`.
    Valkey,
    /// Redis 7.0, from `REDIS7_BIN`.
    Redis7,
    /// The proxy that the gateway is measured against, from the `PATH`.
    Twemproxy,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "picket-node",
            Self::Sentinel => "picket-sentinel",
            Self::Gateway => "picket-gateway",
            Self::Cli => "cluster-cli",
            Self::Redis | Self::Redis7 => "redis-server",
            Self::Valkey => "valkey-server",
            Self::Twemproxy => "nutcracker",
        }
    }

    /// Where the program is. The first call brings it up to date, since Cargo builds no other package's programs for
    /// a test.
    pub fn path(self) -> &'static Path {
        static PATHS: [OnceLock<PathBuf>; 8] = [const { OnceLock::new() }; 8];
        PATHS[self as usize].get_or_init(|| match env::var_os(FOLDER_VARIABLE) {
            _ if self == Self::Twemproxy => self.name().into(),
            _ if let Some(variable) = self.peer_variable() => {
                Path::new(&env::var_os(variable).expect("scripts/interop.sh names the folder")).join(self.name())
            }
            Some(folder) => Path::new(&folder).join(self.name()),
            None => self.build(),
        })
    }

    /// A command for the program, which will not outlive the test process.
    pub fn command(self) -> Command {
        self.command_behind(&[])
    }

    /// Runs the program to its end.
    pub fn run(self, arguments: &[impl AsRef<OsStr>]) -> Outcome {
        Outcome::of(self.command().args(arguments))
    }

    /// Like [`Self::command`], but started by `wrapper`, such as `ip netns exec NAME`.
    pub(crate) fn command_behind(self, wrapper: &[String]) -> Command {
        let mut words = wrapper.iter().map(OsStr::new).chain([self.path().as_os_str()]);
        let mut command = Command::new(words.next().expect("the program itself"));
        janitor::adopt(command.args(words).stdin(Stdio::null()).env_remove(Secret::VARIABLE));
        command
    }

    fn peer_variable(self) -> Option<&'static str> {
        match self {
            Self::Redis => Some("REDIS_BIN"),
            Self::Valkey => Some("VALKEY_BIN"),
            Self::Redis7 => Some("REDIS7_BIN"),
            Self::Node | Self::Sentinel | Self::Gateway | Self::Cli | Self::Twemproxy => None,
        }
    }

    fn build(self) -> PathBuf {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        cargo.args(["build", "--workspace", "--profile", profile, "--bin", self.name()]);
        let build = Outcome::of(cargo.arg("--message-format=json-render-diagnostics"));
        assert!(build.succeeded(), "{} does not build:\n{}", self.name(), build.stderr);
        let messages = build.stdout.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let mut executables = messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from));
        executables.next_back().expect("Cargo names the program that it built")
    }
}

/// How a program ended and what it printed.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end.
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.succeeded(), "the program failed: {self:#?}");
        self.stdout
    }

    /// The JSON that a program that must have succeeded has printed.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).expect("the output is JSON")
    }

    /// The standard error of a program that must have refused, without crashing.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(matches!(self.code, Some(1..=100)), "the program should have refused: {self:#?}");
        self.stderr
    }
}
