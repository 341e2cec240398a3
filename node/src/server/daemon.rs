//! `daemonize` and `pidfile`, for init scripts that were written for Redis.
//!
//! The node runs itself again in the background. The first process stays until that one is ready or has failed, so
//! its exit status and its complaints mean what they do in the foreground.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitCode, Stdio};
use std::{env, fs};

use rustix::net::Shutdown;
use rustix::process::{Pid, getpid, setsid, test_kill_process};

use crate::config::Settings;

/// Set for the process in the background.
const DETACHED_VARIABLE: &str = "PICKET_DETACHED";
/// All that it writes to its standard error if it starts well.
const READY: &[u8] = b"ready";

/// Gives an exit code if the node now runs, or has failed, in another process.
pub fn detach(settings: &Settings) -> io::Result<Option<ExitCode>> {
    if !settings.daemonize {
        return Ok(None);
    }
    if env::var_os(DETACHED_VARIABLE).is_some() {
        return Ok(setsid().map(|_| None)?);
    }
    let (mut ours, its) = UnixStream::pair()?;
    let mut child = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(DETACHED_VARIABLE, "1")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(OwnedFd::from(its))
        .spawn()?;
    let mut said = Vec::new();
    ours.read_to_end(&mut said)?;
    if said == READY {
        return Ok(Some(ExitCode::SUCCESS));
    }
    eprint!("{}", String::from_utf8_lossy(&said));
    child.wait().and(Ok(Some(ExitCode::FAILURE)))
}

/// Removes the pid file when it is dropped.
pub struct Presence(Option<PathBuf>);

/// Writes the pid file, and lets the process in the foreground go.
pub fn notify_ready(settings: &Settings) -> Presence {
    let written = settings.pidfile.clone().filter(|path| {
        write_pid(path).inspect_err(|error| tracing::warn!("cannot write the pid file {path:?}: {error}")).is_ok()
    });
    if settings.daemonize {
        _ = rustix::io::write(io::stderr(), READY);
        _ = rustix::net::shutdown(io::stderr(), Shutdown::Write);
    }
    Presence(written)
}

/// A copied config file names the pid file of the server that it was copied from, which may be running.
fn write_pid(path: &Path) -> io::Result<()> {
    let named = fs::read_to_string(path).ok().and_then(|text| text.trim().parse::<i32>().ok());
    let other = named.filter(|&pid| pid > 0).and_then(Pid::from_raw).filter(|&pid| pid != getpid());
    if other.is_some_and(|pid| test_kill_process(pid).is_ok()) {
        return Err(io::Error::other("it names a running process"));
    }
    fs::write(path, format!("{}\n", process::id()))
}

impl Drop for Presence {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            _ = fs::remove_file(path);
        }
    }
}
