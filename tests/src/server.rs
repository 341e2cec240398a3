//! One node or sentinel process, with its port, its data folder and its log.

use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Certificates;
use crate::{Client, Outcome, Ports, Program, Relay, TIMEOUT, Wire, eventually, scratch_folder, until};

/// How long to wait for a server that may be frozen or cut off.
pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

const LOG_LINES_SHOWN: usize = 60;

/// Where a server runs.
#[derive(Clone, Debug)]
pub struct Host {
    pub ip: IpAddr,
    /// The words that start a program there, such as `ip netns exec NAME`. The wrapper must `exec` the program.
    pub wrapper: Vec<String>,
}

impl Default for Host {
    fn default() -> Self {
        Self { ip: Ipv4Addr::LOCALHOST.into(), wrapper: Vec::new() }
    }
}

/// A server that can be killed, frozen and restarted, from any thread. Dropping it kills it and removes its data.
pub struct Server {
    program: Program,
    host: Host,
    home: TempDir,
    port: Mutex<Ports>,
    flags: Mutex<Vec<String>>,
    process: Mutex<Option<Child>>,
    relay: Option<Relay>,
}

impl Server {
    /// A running node that has loaded its data.
    pub fn node(flags: &[&str]) -> Self {
        let node = Self::new(Program::Node, flags);
        node.start();
        node
    }

    /// A server with a port and an empty data folder that has not been started.
    pub fn new(program: Program, flags: &[&str]) -> Self {
        Self::on(Host::default(), program, flags)
    }

    /// Like [`Self::new`], on another host.
    pub fn on(host: Host, program: Program, flags: &[&str]) -> Self {
        let port = Mutex::new(Ports::reserve(1));
        let home = scratch_folder();
        let server =
            Self { program, host, home, port, flags: Mutex::default(), process: Mutex::default(), relay: None };
        fs::create_dir(server.dir()).expect("a writable scratch folder");
        server.add_flags(flags);
        server
    }

    pub fn port(&self) -> u16 {
        self.port.lock().first()
    }

    /// Makes a node announce the address of a relay. Cutting that cuts the node off from its sentinels and its
    /// replicas, but not from this harness's clients.
    pub fn behind_relay(mut self) -> Self {
        let relay = Relay::to(self.direct_address());
        self.add_flags(&["--cluster-announce-port", &relay.address().port().to_string()]);
        self.relay = Some(relay);
        self
    }

    #[track_caller]
    pub fn relay(&self) -> &Relay {
        self.relay.as_ref().expect("the server is behind a relay")
    }

    /// The address by which the server is known.
    pub fn address(&self) -> SocketAddr {
        self.relay.as_ref().map_or_else(|| self.direct_address(), Relay::address)
    }

    /// The address on which it listens.
    pub fn direct_address(&self) -> SocketAddr {
        SocketAddr::new(self.host.ip, self.port())
    }

    /// The data folder.
    pub fn dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// All that the server has printed, over all its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.process.lock().as_ref().expect("the server was started").id()
    }

    pub fn is_running(&self) -> bool {
        self.process.lock().as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.connect(TIMEOUT).expect("the server accepts a connection")
    }

    /// With the [trusted](Certificates::trusted) certificates, if the server was given `--tls` or `--tls-port`.
    pub fn connect(&self, timeout: std::time::Duration) -> RedisResult<Client> {
        let has_tls = self.flags.lock().iter().any(|flag| flag == "--tls" || flag == "--tls-port");
        Client::connect_with(self.direct_address(), timeout, has_tls.then(Certificates::trusted))
    }

    #[track_caller]
    pub fn wire(&self) -> Wire {
        Wire::connect(self.direct_address())
    }

    /// Sends one command on a fresh connection, and gives up soon if the server is down or frozen.
    pub fn probe<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        self.connect(PROBE_TIMEOUT)?.try_call(words)
    }

    /// Whether the server answers, and `INFO` has `field` at `value`.
    pub fn reports(&self, field: &str, value: &str) -> bool {
        let info = self.connect(PROBE_TIMEOUT).and_then(|mut client| client.try_info());
        info.is_ok_and(|info| info.get(field).is_some_and(|found| found == value))
    }

    /// Waits until `INFO` has `field` at `value`.
    #[track_caller]
    pub fn wait_for(&self, field: &str, value: &str) {
        until(&format!("{field}:{value} on {}", self.address()), || self.reports(field, value));
    }

    /// Adds flags for the next start. If the very first is not a flag, it is the path of a configuration file.
    pub fn add_flags(&self, flags: &[&str]) {
        self.flags.lock().extend(flags.iter().map(|&flag| flag.to_owned()));
    }

    /// Replaces the flags for the next start.
    pub fn set_flags(&self, flags: &[&str]) {
        self.flags.lock().clear();
        self.add_flags(flags);
    }

    /// Trades ports with `other` for the next start.
    pub fn swap_ports(&self, other: &Self) {
        std::mem::swap(&mut *self.port.lock(), &mut *other.port.lock());
    }

    /// Starts the process and waits until it is ready.
    #[track_caller]
    pub fn start(&self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// Starts the process without waiting for it.
    #[track_caller]
    pub fn spawn(&self) {
        assert!(!self.is_running(), "the server is already running");
        let log = || File::options().create(true).append(true).open(self.log_file()).expect("a writable log");
        *self.process.lock() = Some(self.command().stdout(log()).stderr(log()).spawn().expect("the program starts"));
    }

    /// Waits until the server answers and is not loading. One that wants a password which is not among its
    /// flags counts as ready.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        eventually("the server to be ready", || {
            assert!(self.is_running(), "{} exited as it started", self.program.name());
            let info = self.connect(PROBE_TIMEOUT).and_then(|mut client| {
                let flags = self.flags.lock().clone();
                if let Some([_, password]) = flags.array_windows().rfind(|[flag, _]| flag == "--requirepass") {
                    _ = client.try_call::<()>(("AUTH", password));
                }
                client.try_call::<String>("INFO")
            });
            match info {
                Ok(info) if info.contains("\nloading:1") => Err("it is loading".to_owned()),
                Err(error) if error.code() != Some("NOAUTH") => Err(error.to_string()),
                _ => Ok(()),
            }
        });
    }

    /// Starts a server that must refuse to, and gives its complaint.
    #[track_caller]
    pub fn start_is_refused(&self) -> String {
        let earlier = self.log().len();
        self.spawn();
        let code = self.wait_for_exit().code();
        Outcome { code, stdout: String::new(), stderr: self.log().split_off(earlier) }.failure()
    }

    /// `kill -9`. Returns once the process is gone.
    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().take() {
            child.kill().and_then(|()| child.wait()).expect("our own child");
        }
    }

    /// `kill -9`, then [`Self::start`].
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        self.start();
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    #[track_caller]
    pub fn wait_for_exit(&self) -> ExitStatus {
        eventually("the server to exit", || {
            let status = self.process.lock().as_mut().expect("the server was started").try_wait();
            status.expect("our own child").ok_or("it is running")
        })
    }

    /// Sends SIGSTOP, and waits for it to reach every thread. Until then one of them could still serve a request.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        until("the server to stop", || {
            let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("our own child");
            let mut statuses =
                threads.flatten().filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
            !statuses.any(|status| status.contains("State:\tR") || status.contains("State:\tS"))
        });
    }

    /// Sends SIGCONT.
    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Kills the server and empties its data folder.
    pub fn lose_disk(&self) {
        self.kill();
        fs::remove_dir_all(self.dir()).and_then(|()| fs::create_dir(self.dir())).expect("a writable scratch folder");
    }

    #[track_caller]
    fn signal(&self, signal: Signal) {
        assert!(self.is_running(), "{} is not running", self.program.name());
        let pid = Pid::from_raw(self.pid().cast_signed()).expect("a process id");
        kill_process(pid, signal).expect("our own child");
    }

    fn command(&self) -> Command {
        let flags = self.flags.lock();
        let (file, flags) = flags.split_at(usize::from(flags.first().is_some_and(|word| !word.starts_with("--"))));
        let mut command = self.program.command_behind(&self.host.wrapper);
        command.args(file);
        if self.program != Program::Twemproxy {
            command.args(["--bind", &self.host.ip.to_string(), "--port", &self.port().to_string()]);
        }
        if !matches!(self.program, Program::Gateway | Program::Twemproxy) {
            command.arg("--dir").arg(self.dir());
        }
        command.args(flags);
        command
    }

    fn log_file(&self) -> PathBuf {
        self.home.path().join("output")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        let crashed = log.contains("panicked at");
        if crashed || thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- {} at {} ----\n{tail}", self.program.name(), self.address());
        }
        assert!(!crashed || thread::panicking(), "{} panicked", self.program.name());
    }
}
