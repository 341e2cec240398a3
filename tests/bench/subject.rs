//! A server under measurement: Picket or a peer, started alike.

use std::net::SocketAddr;
use std::sync::Once;
use std::time::Duration;
use std::{fs, io};

use picket_runtime::net::{Stream, Tls, TlsFiles};
use picket_tests::{Certificates, Deployment, Host, Plan, Ports, Program, Server, until};
use tokio::net::TcpStream;

use crate::rows::number;

pub const SYSTEMS: [Program; 3] = [Program::Node, Program::Redis, Program::Valkey];
/// Allocators return freed pages a little later.
pub const SETTLING: Duration = Duration::from_secs(2);

pub const UNLOGGED: [&str; 6] = ["--save", "", "--appendonly", "no", "--auto-aof-rewrite-percentage", "0"];

pub struct Subject {
    processes: Processes,
    has_tls: bool,
}

enum Processes {
    Alone(Box<Server>),
    /// Under sentinels. The one that is measured is the first node.
    Watched(Box<Deployment>),
}

/// The system that a name such as `Redis, evicting` starts with.
pub fn system_named(name: &str) -> Program {
    let index = ["Picket", "Redis", "Valkey"].iter().position(|system| name.starts_with(system));
    SYSTEMS[index.unwrap_or_else(|| panic!("{name:?} names no server"))]
}

pub fn pinned_to(cores: &str) -> Host {
    Host { wrapper: ["taskset", "-c", cores].map(String::from).into(), ..Host::default() }
}

impl Subject {
    /// On the first core. `settings` are joined by commas: pairs such as `maxmemory 1gb`, and the words `tls` and
    /// `cluster`.
    pub fn start(program: Program, settings: &str) -> Self {
        Self::start_on("0", program, settings)
    }

    pub fn start_on(cores: &str, program: Program, settings: &str) -> Self {
        let host = pinned_to(cores);
        let has = |word| settings.split(", ").any(|setting| setting == word);
        let pairs = settings.split(", ").filter(|setting| setting.contains(' ')).map(|pair| format!("--{pair}"));
        let mut flags: Vec<_> = pairs.flat_map(|pair| pair.split(' ').map(String::from).collect::<Vec<_>>()).collect();
        if has("tls") {
            // The peers have no `--tls yes`, but a port for it.
            flags.extend(Certificates::trusted().flags().into_iter().skip(if program == Program::Node {
                0
            } else {
                2
            }));
        }
        let flags: Vec<_> = UNLOGGED.into_iter().chain(flags.iter().map(String::as_str)).collect();
        let processes = if program == Program::Node && has("cluster") {
            let plan = Plan::cluster(1, 0).sentinels(1).hosts(vec![Host::default(), host]);
            Processes::Watched(plan.node_flags(&flags).start().into())
        } else {
            let server = Server::on(host, program, &flags);
            if program != Program::Node && has("tls") {
                server.add_flags(&["--port", "0", "--tls-port", &server.port().to_string()]);
            }
            if has("cluster") {
                start_peer_as_cluster(&server)
            } else {
                server.start()
            }
            Processes::Alone(server.into())
        };
        Self { processes, has_tls: has("tls") }
    }

    /// The primary of a deployment of one shard.
    pub fn primary_of(deployment: Deployment) -> Self {
        let primary = deployment.primary().address();
        Self::member_of(deployment, primary)
    }

    pub fn member_of(mut deployment: Deployment, member: SocketAddr) -> Self {
        deployment.nodes.sort_by_key(|node| node.address() != member);
        Self { processes: Processes::Watched(deployment.into()), has_tls: false }
    }

    /// A server that has been started.
    pub fn of(server: Server) -> Self {
        Self { processes: Processes::Alone(server.into()), has_tls: false }
    }

    pub fn deployment(&self) -> &Deployment {
        let Processes::Watched(deployment) = &self.processes else { panic!("the subject has no sentinels") };
        deployment
    }

    pub fn server(&self) -> &Server {
        match &self.processes {
            Processes::Alone(server) => server,
            Processes::Watched(deployment) => &deployment.nodes[0],
        }
    }

    pub async fn connect(&self) -> io::Result<Stream> {
        let address = self.server().address();
        if self.has_tls {
            trust_certificates();
            return Stream::connect((&address.ip().to_string(), address.port())).await;
        }
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Stream::plain(socket))
    }

    /// Less the program's code.
    pub fn resident_bytes(&self) -> io::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.server().pid()))?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        Ok(1024.0 * number(kilobytes.ok_or(io::ErrorKind::InvalidData)?.trim()) as f64)
    }

    /// Of all its threads, in the kernel too.
    pub fn cpu_time(&self) -> io::Result<Duration> {
        let mut nanoseconds = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.server().pid()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += number(figures.split(' ').next().unwrap_or_default());
        }
        Ok(Duration::from_nanos(nanoseconds as u64))
    }

    /// A field of `INFO`.
    pub fn figure(&self, field: &str) -> f64 {
        self.server().client().info(field).parse().expect("the field is a number")
    }

    /// Whether its sentinels have a replica that is not in sync.
    pub fn is_degraded(&self) -> bool {
        match &self.processes {
            Processes::Alone(_) => false,
            Processes::Watched(deployment) => !deployment.leader().reports("sentinel_degraded_shards", "0"),
        }
    }

    pub fn key_count(&self) -> usize {
        self.server().client().call("DBSIZE")
    }
}

fn start_peer_as_cluster(peer: &Server) {
    let bus = Ports::reserve(1);
    peer.add_flags(&["--cluster-enabled", "yes", "--cluster-port", &bus.first().to_string()]);
    peer.start();
    let mut client = peer.client();
    client.call::<()>(("CLUSTER", "ADDSLOTSRANGE", 0, 16383));
    until("the peer to serve its slots", || client.text("CLUSTER INFO").contains("cluster_state:ok"));
}

fn trust_certificates() {
    static TRUSTED: Once = Once::new();
    TRUSTED.call_once(|| {
        let [ca_cert, cert, key] = Certificates::trusted().files().map(Some);
        let tls = Tls { files: TlsFiles { cert, key, ca_cert }, accepts: None, dials: true };
        tls.install().expect("the harness makes usable certificates");
    });
}
