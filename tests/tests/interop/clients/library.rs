//! A client library in a process of its own, which does as each line says. See `tests/clients/README.md`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{env, thread};

use parking_lot::Mutex;
use picket_tests::{Deployment, Server, TIMEOUT, adopt};

use super::installed;

/// Set to `defaults`, to see how the libraries fare without the recommended settings.
const SETTINGS_VARIABLE: &str = "CLIENT_SETTINGS";

pub trait Library: Send {
    fn ask(&mut self, line: &str) -> Result<String, String>;
}

/// What a library is to connect to.
#[derive(Clone)]
pub struct Target {
    pub mode: &'static str,
    /// What follows `redis://` in their URLs.
    pub addresses: Vec<String>,
    pub is_tuned: bool,
}

impl Target {
    pub fn standalone(node: &Server) -> Self {
        Self::new("standalone", std::slice::from_ref(node))
    }

    pub fn of(deployment: &Deployment) -> Self {
        if deployment.is_cluster() {
            Self::new("cluster", &deployment.nodes)
        } else {
            Self::new("sentinel", &deployment.sentinels)
        }
    }

    /// A plain URL, and the library's default settings.
    pub fn gateway(gateway: &Server, database: usize) -> Self {
        Self { mode: "standalone", addresses: vec![format!("{}/{database}", gateway.address())], is_tuned: false }
    }

    fn new(mode: &'static str, servers: &[Server]) -> Self {
        let is_tuned = env::var_os(SETTINGS_VARIABLE).is_none_or(|settings| settings != "defaults");
        Self { mode, addresses: servers.iter().map(|server| server.address().to_string()).collect(), is_tuned }
    }
}

pub struct Foreign {
    process: Child,
    answers: Receiver<String>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Foreign {
    pub fn start(name: &'static str, target: &Target) -> Self {
        let mut command = program(name);
        command.args([name, target.mode, if target.is_tuned { "recommended" } else { "defaults" }]);
        command.args(&target.addresses);
        let piped = adopt(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = piped.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let (output, errors) = (process.stdout.take().unwrap(), process.stderr.take().unwrap());
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let log = Arc::<Mutex<Vec<String>>>::default();
        let noted = log.clone();
        thread::spawn(move || {
            for line in BufReader::new(errors).lines().map_while(Result::ok) {
                eprintln!("{name}: {line}");
                noted.lock().push(line);
            }
        });
        Self { process, answers, log }
    }

    /// What the program has written to its standard error.
    pub fn log(&self) -> Vec<String> {
        self.log.lock().clone()
    }
}

fn program(name: &str) -> Command {
    const JAVA: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=error \
                        -cp classes:lib/* Main";
    let (folder, arguments) = match name.trim_end_matches("-worker") {
        "redis-py" | "rq" => ("python", "client.py"),
        "glide" => ("python", "with_glide.py"),
        "celery" => ("python", "with_celery.py"),
        "django" => ("python", "with_django.py"),
        "dramatiq" => ("python", "with_dramatiq.py"),
        "ioredis" | "bullmq" => ("node", "client.js"),
        "bullmq-on-url" => ("node", "with-bullmq.js"),
        "node-redis" => ("node", "with-node-redis.js"),
        "sidekiq" => ("ruby", "with_sidekiq.rb"),
        "go-redis" => ("go", ""),
        _ => ("java", JAVA),
    };
    let mut command = match folder {
        "python" => Command::new(installed("python/venv/bin/python")),
        "go" => Command::new(installed("go/client")),
        interpreter => Command::new(interpreter),
    };
    command.args(arguments.split_whitespace()).current_dir(installed(folder));
    command
}

impl Library for Foreign {
    fn ask(&mut self, line: &str) -> Result<String, String> {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").expect("the program runs");
        let answer =
            self.answers.recv_timeout(2 * TIMEOUT).unwrap_or_else(|error| panic!("no answer to {line}: {error}"));
        answer.strip_prefix("ok ").map(str::to_owned).ok_or(answer)
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).expect("it is a child");
    }
}
