//! A client library in a process of its own, which does as each line says. See `tests/clients/README.md`.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::{env, thread};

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
    pub addresses: Vec<SocketAddr>,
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

    fn new(mode: &'static str, servers: &[Server]) -> Self {
        let is_tuned = env::var_os(SETTINGS_VARIABLE).is_none_or(|settings| settings != "defaults");
        Self { mode, addresses: servers.iter().map(Server::address).collect(), is_tuned }
    }
}

pub struct Foreign {
    process: Child,
    answers: Receiver<String>,
}

impl Foreign {
    pub fn start(name: &'static str, target: &Target) -> Self {
        let mut command = program(name);
        command.args([name, target.mode, if target.is_tuned { "recommended" } else { "defaults" }]);
        command.args(target.addresses.iter().map(SocketAddr::to_string));
        let piped = adopt(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = piped.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let (output, log) = (process.stdout.take().unwrap(), process.stderr.take().unwrap());
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        thread::spawn(move || {
            BufReader::new(log).lines().map_while(Result::ok).for_each(|line| eprintln!("{name}: {line}"))
        });
        Self { process, answers }
    }
}

fn program(name: &str) -> Command {
    let (mut command, folder);
    match name {
        "redis-py" | "rq" => {
            (command, folder) = (Command::new(installed("python/venv/bin/python")), "python");
            command.arg("client.py");
        }
        "ioredis" | "bullmq" => {
            (command, folder) = (Command::new("node"), "node");
            command.arg("client.js");
        }
        "go-redis" => (command, folder) = (Command::new(installed("go/client")), "go"),
        _ => {
            (command, folder) = (Command::new("java"), "java");
            command.args([
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            ]);
            command.args(["-cp", "classes:lib/*", "Main"]);
        }
    }
    command.current_dir(installed(folder));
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
