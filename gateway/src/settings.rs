//! The command line.

use std::net::IpAddr;
use std::num::ParseIntError;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Parser};
use picket_protocol::size;
use picket_protocol::topology::Address;
use picket_runtime::flags::{LogFlags, OptionalSecret, TlsFlags, secret, secret_in_file, yes_or_no};
use picket_runtime::link::Secret;

/// One address at which a Picket cluster, or a sentinel group, looks like a single Redis that never goes down.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true)]
pub struct Settings {
    /// The IP address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,

    /// The port for clients
    #[arg(long, value_name = "N", default_value_t = 6379, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,

    /// Some or all of the sentinels
    #[arg(long, value_name = "H:P,...", value_delimiter = ',', required = true, action = ArgAction::Set)]
    pub sentinels: Vec<Address>,

    /// Serve the sentinel group of this name, and not the cluster
    #[arg(long, value_name = "GROUP")]
    pub name: Option<String>,

    /// Also listen on this Unix socket
    #[arg(long, value_name = "PATH")]
    pub unixsocket: Option<PathBuf>,

    /// Its permissions, in octal
    #[arg(long, value_name = "MODE", default_value = "700", value_parser = permissions)]
    pub unixsocketperm: u32,

    /// The sentinels' --requirepass, if they have one
    #[arg(long, value_name = "PASSWORD", env = "PICKET_SENTINEL_PASSWORD", hide_env_values = true, value_parser = secret)]
    sentinel_password: Option<OptionalSecret>,

    /// A file that holds that password
    #[arg(long, value_name = "FILE", value_parser = secret_in_file)]
    sentinel_password_file: Option<Secret>,

    /// Turn away clients of other hosts while the nodes' default user has no password
    #[arg(long, value_name = "yes|no", default_value = "yes", value_parser = yes_or_no, action = ArgAction::Set)]
    pub protected_mode: bool,

    #[command(flatten)]
    pub tls: TlsFlags,

    /// How long a command waits for a shard that is down or silent, before it fails
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub shard_timeout: Duration,

    /// How long commands in flight get to finish after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub shutdown_timeout: Duration,

    /// The most clients at once
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub maxclients: u32,

    /// The longest string in a request
    #[arg(long, value_name = "BYTES", default_value = "512mb", value_parser = bytes)]
    pub proto_max_bulk_len: usize,

    /// The most that one client may have sent and not had run, a transaction's commands included
    #[arg(long, value_name = "BYTES", default_value = "1gb", value_parser = bytes)]
    pub client_query_buffer_limit: usize,

    /// Once all clients' buffers take this much, those that hold more than 1 MB and grow are closed
    #[arg(long, value_name = "BYTES", default_value = "2gb", value_parser = bytes)]
    pub maxmemory_clients: usize,

    /// Serve /metrics, /health and /ready over HTTP on this port
    #[arg(long, value_name = "N")]
    pub metrics_port: Option<u16>,

    #[command(flatten)]
    pub log: LogFlags,
}

impl Settings {
    pub fn sentinel_password(&self) -> Option<&Secret> {
        self.sentinel_password_file.as_ref().or(self.sentinel_password.iter().flatten().next())
    }
}

fn permissions(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777).ok_or("must be octal, such as 770")
}

fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse::<u32>().map_err(|error: ParseIntError| error.to_string())? {
        0 => Err("must be 1 or more".to_owned()),
        seconds => Ok(Duration::from_secs(seconds.into())),
    }
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    let bytes = size::parse(text).and_then(|bytes| usize::try_from(bytes).ok());
    bytes.filter(|&bytes| bytes >= 1 << 20).ok_or("must be a size of 1mb or more")
}
