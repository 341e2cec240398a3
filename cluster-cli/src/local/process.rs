//! Starting and stopping the processes of a local cluster.
//!
//! A process id alone proves nothing, since ids are used again. So each process is given its own locked `pid` file as
//! standard input. The lock lasts exactly as long as the process does, and only the id in a locked file is signalled.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use picket_protocol::topology::Address;
use picket_runtime::link::Secret;
use picket_runtime::startup::FolderLock;
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio::time::sleep;

const CHECK_PERIOD: Duration = Duration::from_millis(10);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const UNLOCK_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Secrets {
    pub cluster: Option<Secret>,
    /// The `requirepass` of the nodes and the sentinels.
    pub password: Option<Secret>,
}

impl Secrets {
    /// What a program is given, by the name of its variable. `None` takes the variable away.
    fn environment(&self, program: Program) -> [(&'static str, Option<&Secret>); 3] {
        let is_member = program != Program::Gateway;
        [
            (Secret::VARIABLE, self.cluster.as_ref().filter(|_| is_member)),
            (Secret::PASSWORD_VARIABLE, self.password.as_ref().filter(|_| is_member)),
            ("PICKET_SENTINEL_PASSWORD", self.password.as_ref().filter(|_| !is_member)),
        ]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Node,
    Sentinel,
    Gateway,
}

impl Program {
    fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Sentinel => "sentinel",
            Self::Gateway => "gateway",
        }
    }

    fn path(self) -> Result<PathBuf> {
        let path = std::env::current_exe()?.canonicalize()?.with_file_name(format!("picket-{}", self.name()));
        ensure!(path.is_file(), "{} is missing; install all the programs in one folder", path.display());
        Ok(path)
    }
}

pub struct Process {
    program: Program,
    address: Address,
    folder: PathBuf,
    flags: Vec<String>,
}

impl Process {
    pub fn new(program: Program, address: Address, root: &Path, flags: Vec<String>) -> Self {
        let folder = match program {
            // There is only one, and its port may change.
            Program::Gateway => root.join(program.name()),
            Program::Node | Program::Sentinel => root.join(format!("{}-{}", program.name(), address.port)),
        };
        Self { folder, program, address, flags }
    }

    pub fn address(&self) -> Address {
        self.address.clone()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_running(&self) -> bool {
        File::open(self.pid_file()).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn check_can_start(&self) -> Result<()> {
        self.program.path()?;
        let (port, flag) = match self.program {
            Program::Node => (self.address.port, "--port"),
            Program::Sentinel => (self.address.port, "--sentinel-port"),
            Program::Gateway => (self.address.port, "--gateway-port"),
        };
        match TcpListener::bind(self.address.endpoint()) {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                bail!("port {port} is already in use; stop the process that has it, or choose another {flag}")
            }
            Err(error) => bail!("cannot listen on port {port}: {error}; choose another {flag}"),
        }
    }

    fn spawn(&self, secrets: &Secrets) -> Result<Child> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut pid_file = File::create(self.pid_file())?;
        pid_file.lock()?;
        let log = File::options().create(true).append(true).mode(0o600).open(self.log_file())?;
        let mut command = Command::new(self.program.path()?);
        command.args(&self.flags).args(["--bind", &self.address.host, "--port", &self.address.port.to_string()]);
        if self.program != Program::Gateway {
            command.arg("--dir").arg(&self.folder);
        }
        command.current_dir(&self.folder).process_group(0);
        command.stdin(pid_file.try_clone()?).stdout(log.try_clone()?).stderr(log);
        for (variable, secret) in secrets.environment(self.program) {
            command.env_remove(variable).envs(secret.iter().map(|secret| (variable, secret.expose())));
        }
        let child = command.spawn()?;
        writeln!(pid_file, "{}", child.id())?;
        Ok(child)
    }

    async fn until_listening(&self, child: &mut Child) -> Result<()> {
        let began = Instant::now();
        loop {
            let is_listening = TcpStream::connect(self.address.endpoint()).await.is_ok();
            if let Some(exit) = child.try_wait()? {
                let log = fs::read_to_string(self.log_file()).unwrap_or_default();
                bail!("{}", log.lines().next_back().map_or(exit.to_string(), str::to_owned));
            }
            if is_listening {
                return Ok(());
            }
            ensure!(began.elapsed() < START_TIMEOUT, "it does not listen; see {}", self.log_file().display());
            sleep(CHECK_PERIOD).await;
        }
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let pid = fs::read_to_string(self.pid_file()).ok().and_then(|text| text.trim().parse::<u32>().ok());
        let pid = pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
        if !self.is_running() {
            return Ok(());
        }
        let pid = pid.with_context(|| format!("{} holds no process id", self.pid_file().display()))?;
        if !self.may_be(pid) {
            return Ok(());
        }
        match kill_process(pid, signal) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
            Err(error) => bail!("cannot stop {self}: {error}"),
        }
    }

    /// An id means another process in another container, or once the file has been edited. Where there is a `/proc`,
    /// that shows whose standard input the file is.
    fn may_be(&self, pid: Pid) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        match fs::metadata(format!("/proc/{}/fd/0", pid.as_raw_nonzero())) {
            Ok(input) => fs::metadata(self.pid_file()).map(identity).ok() == Some(identity(input)),
            Err(error) => error.kind() != io::ErrorKind::NotFound || !Path::new("/proc/self/fd").exists(),
        }
    }

    /// A process that was started by hand has no `pid` file, but it locks its folder like any other.
    fn check_folder_is_free(&self) -> Result<()> {
        if self.folder.exists() {
            // The locks of a process that is ending go one after the other.
            let began = Instant::now();
            while let Err(error) = FolderLock::acquire(&self.folder) {
                if began.elapsed() > UNLOCK_TIMEOUT {
                    bail!("{self} was not started by `local up`, so stop it yourself: {error}");
                }
                std::thread::sleep(CHECK_PERIOD);
            }
        }
        Ok(())
    }

    fn pid_file(&self) -> PathBuf {
        self.folder.join("pid")
    }

    fn log_file(&self) -> PathBuf {
        self.folder.join("output.log")
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the {} on port {}", self.program.name(), self.address.port)
    }
}

/// Starts the processes together, and returns once each of them listens.
pub async fn start(processes: &[Process], secrets: &Secrets) -> Result<()> {
    let failed = |process: &Process| format!("cannot start {process}");
    let children = processes.iter().map(|process| process.spawn(secrets).with_context(|| failed(process)));
    for (process, mut child) in processes.iter().zip(children.collect::<Result<Vec<_>>>()?) {
        process.until_listening(&mut child).await.with_context(|| failed(process))?;
    }
    Ok(())
}

/// What to do with a node that does not stop when it is asked to.
#[derive(Clone, Copy, PartialEq)]
pub enum Straggler {
    /// It may be refusing because it cannot save data that is only in its memory.
    Spare,
    Kill,
}

/// Stops the processes together, and returns how many of them were running.
pub async fn stop(processes: &[Process], straggler: Straggler) -> Result<usize> {
    let running: Vec<_> = processes.iter().filter(|process| process.is_running()).collect();
    signal_and_wait(&running, Signal::TERM).await?;
    // A sentinel has on disk all that it has answered for, and a gateway keeps nothing.
    let may_be_killed = |process: &&Process| straggler == Straggler::Kill || process.program != Program::Node;
    signal_and_wait(&running.iter().copied().filter(may_be_killed).collect::<Vec<_>>(), Signal::KILL).await?;
    for process in processes {
        ensure!(!process.is_running(), "{process} does not stop; {} says why", process.log_file().display());
        process.check_folder_is_free()?;
    }
    Ok(running.len())
}

async fn signal_and_wait(processes: &[&Process], signal: Signal) -> Result<()> {
    for process in processes {
        process.signal(signal)?;
        // One that was frozen has to run in order to stop.
        process.signal(Signal::CONT)?;
    }
    let began = Instant::now();
    while processes.iter().any(|process| process.is_running()) && began.elapsed() < STOP_TIMEOUT {
        sleep(CHECK_PERIOD).await;
    }
    Ok(())
}
