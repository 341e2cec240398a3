//! Cleaning up after the test process, even if it is killed.
//!
//! Every program that a test starts joins one process group, and every folder lies under one root. A shell waits on a
//! pipe that only the test process holds; when the pipe closes, it kills the group and removes the root.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use tempfile::TempDir;

const SWEEP: &str = r#"chores=$(cat); kill -s KILL -- "-$0"; eval "$chores"; rm -rf "$1""#;

static JANITOR: LazyLock<Janitor> = LazyLock::new(Janitor::hire);

struct Janitor {
    root: PathBuf,
    /// An idle process that keeps the group in being between tests.
    group_leader: Child,
    sweeper: Child,
}

impl Janitor {
    fn hire() -> Self {
        let start = |command: &mut Command| {
            let quiet = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            quiet.process_group(0).spawn().expect("a POSIX shell and cat")
        };
        let root = TempDir::with_prefix("picket-tests-").expect("a temporary folder").keep();
        let group_leader = start(&mut Command::new("cat"));
        let sweeper = start(Command::new("sh").args(["-c", SWEEP, &group_leader.id().to_string()]).arg(&root));
        Self { root, group_leader, sweeper }
    }
}

/// Makes the process that `command` starts die with the test process.
pub fn adopt(command: &mut Command) -> &mut Command {
    command.process_group(JANITOR.group_leader.id().cast_signed())
}

/// An empty folder, removed when dropped.
pub fn scratch_folder() -> TempDir {
    TempDir::with_prefix_in("", &JANITOR.root).expect("a temporary folder")
}

/// Runs a command once the test process has ended, to undo what the janitor cannot see, such as detached processes.
pub fn run_at_exit(words: &[&str]) {
    let quoted: String = words.iter().map(|word| format!("'{}' ", word.replace('\'', r"'\''"))).collect();
    let mut chores = JANITOR.sweeper.stdin.as_ref().expect("it was piped");
    chores.write_all(format!("{quoted}\n").as_bytes()).expect("the janitor is waiting");
}
