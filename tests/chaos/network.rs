//! A private network: one namespace a server, joined by a bridge in the namespace of this program.

use std::env;
use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::process::CommandExt;
use std::process::Command;

use picket_tests::{Host, Outcome, Program};

/// Set for the copy of this program that runs inside the sandbox.
const INSIDE_VARIABLE: &str = "PICKET_CHAOS_SANDBOX";

/// Starts this program again in network and mount namespaces of its own, and returns only there, or with an error.
///
/// So no packet can leave, the host's interfaces and rules are never touched, and all vanishes with the last process.
pub fn enter_sandbox(programs: &[Program]) -> Result<(), String> {
    if env::var_os(INSIDE_VARIABLE).is_some() {
        return Ok(());
    }
    for (tool, flag, package) in [("ip", "-V", "iproute2"), ("nft", "-v", "nftables"), ("unshare", "-V", "util-linux")]
    {
        Command::new(tool).arg(flag).output().map_err(|_| format!("`{tool}` is missing; install {package}"))?;
    }
    // They are built out here, where Cargo has its network.
    let folders: Vec<_> = programs.iter().map(|program| program.path().parent()).collect();
    let mut unshare = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--net", "--mount", "--"]).arg(env::current_exe().map_err(|error| error.to_string())?);
    unshare
        .args(env::args_os().skip(1))
        .env(INSIDE_VARIABLE, "1")
        .envs(folders[0].map(|folder| ("PICKET_BIN", folder)));
    Err(format!("cannot run `unshare`: {}", unshare.exec()))
}

pub struct Network {
    ips: Vec<IpAddr>,
}

impl Network {
    pub fn of(hosts: usize) -> Self {
        // `ip netns` keeps its names under /run, which is now private too.
        run("mount -t tmpfs tmpfs /run");
        run("ip link set lo up");
        run("ip link add hub type bridge");
        run("ip address add 10.99.0.254/24 dev hub");
        run("ip link set hub up");
        let ips: Vec<_> = (1..=hosts as u8).map(|number| Ipv4Addr::new(10, 99, 0, number).into()).collect();
        for (number, ip) in ips.iter().enumerate() {
            run(&format!("ip netns add {ip}"));
            run(&format!("ip link add cable{number} master hub up type veth peer name eth0 netns {ip}"));
            run(&format!("ip -n {ip} address add {ip}/24 dev eth0"));
            run(&format!("ip -n {ip} link set eth0 up"));
            run(&format!("ip -n {ip} link set lo up"));
        }
        Self { ips }
    }

    pub fn hosts(&self) -> Vec<Host> {
        let wrapper = |ip: &IpAddr| ["ip", "netns", "exec", &ip.to_string()].map(String::from).into();
        self.ips.iter().map(|ip| Host { ip: *ip, wrapper: wrapper(ip) }).collect()
    }

    /// Every server's address but these.
    pub fn all_but(&self, island: &[IpAddr]) -> Vec<IpAddr> {
        self.ips.iter().copied().filter(|ip| !island.contains(ip)).collect()
    }
}

/// Which packets a cut drops, as seen from the host that it is made on.
#[derive(Clone, Copy)]
pub enum Direction {
    In,
    Out,
    Both,
}

/// Packets between one host and some others vanish, until this is dropped.
pub struct Cut {
    host: IpAddr,
    table: String,
}

impl Cut {
    pub fn new(host: IpAddr, others: &[IpAddr], direction: Direction) -> Self {
        let others = others.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(",");
        let chain = |hook, field| {
            format!("chain at_{hook} {{ type filter hook {hook} priority 0; ip {field} {{ {others} }} drop; }};")
        };
        let chains = match direction {
            Direction::In => chain("input", "saddr"),
            Direction::Out => chain("postrouting", "daddr"),
            Direction::Both => chain("input", "saddr") + &chain("postrouting", "daddr"),
        };
        let table = format!("cut{}", fastrand::u32(..));
        run(&format!("ip netns exec {host} nft table ip {table} {{ {chains} }}"));
        Self { host, table }
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        run(&format!("ip netns exec {} nft delete table ip {}", self.host, self.table));
    }
}

fn run(line: &str) {
    let mut words = line.split(' ');
    let outcome = Outcome::of(Command::new(words.next().expect("a program")).args(words));
    assert!(outcome.succeeded(), "`{line}` failed: {}", outcome.stderr);
}
