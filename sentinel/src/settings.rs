//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{ArgAction, Parser};
use picket_protocol::topology::Address;
use picket_runtime::flags::{LogFlags, OptionalSecret, TlsFlags, secret, secret_in_file, yes_or_no};
use picket_runtime::link::{Guard, Secret};

/// Watches Picket nodes and fails them over. Run three or five, on different hosts.
#[derive(Debug, Parser)]
#[command(version, args_override_self = true)]
pub struct Settings {
    /// The IP address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,

    /// The one port for clients, nodes and the other sentinels
    #[arg(long, value_name = "N", default_value_t = 26379, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,

    /// The folder that holds this sentinel's state
    #[arg(long, value_name = "D", default_value = ".")]
    pub dir: PathBuf,

    /// All the sentinels, this one included, by the addresses that others should use
    #[arg(long, value_name = "H:P,...", value_delimiter = ',', required = true, action = ArgAction::Set)]
    pub peers: Vec<Address>,

    /// Other addresses at which nodes or cluster-cli reach this sentinel, through a proxy, a tunnel or a mapped port
    #[arg(long, value_name = "H:P,...", value_delimiter = ',', action = ArgAction::Set)]
    pub aliases: Vec<Address>,

    /// The secret that every process of the cluster must prove
    #[arg(long, value_name = "SECRET", env = Secret::VARIABLE, hide_env_values = true, value_parser = secret)]
    cluster_secret: Option<OptionalSecret>,

    /// A file that holds the cluster secret
    #[arg(long, value_name = "FILE", value_parser = secret_in_file)]
    cluster_secret_file: Option<Secret>,

    /// The password that clients must give
    #[arg(long, value_name = "PASSWORD", env = Secret::PASSWORD_VARIABLE, hide_env_values = true, value_parser = secret)]
    requirepass: Option<OptionalSecret>,

    /// A file that holds the clients' password
    #[arg(long, value_name = "FILE", value_parser = secret_in_file)]
    requirepass_file: Option<Secret>,

    /// Turn away clients of other hosts until a password is set
    #[arg(long, value_name = "yes|no", default_value = "yes", value_parser = yes_or_no, action = ArgAction::Set)]
    protected_mode: bool,

    #[command(flatten)]
    pub tls: TlsFlags,

    /// How long a node may be silent before it is down, unless the cluster has been given a value [default: 1000]
    #[arg(long, value_name = "MS")]
    down_after_milliseconds: Option<String>,

    /// How long a node's engine may be stuck before it is down, likewise [default: 30000]
    #[arg(long, value_name = "MS")]
    busy_after_milliseconds: Option<String>,

    /// Promote a stale copy rather than wait for one that is up to date, likewise [default: no]
    #[arg(long, value_name = "yes|no")]
    failover_accept_loss: Option<String>,

    /// The most clients at once; links of the cluster's own processes do not count
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    pub maxclients: u32,

    /// Serve /metrics, /health and /ready over HTTP on this port
    #[arg(long, value_name = "N")]
    pub metrics_port: Option<u16>,

    #[command(flatten)]
    pub log: LogFlags,
}

impl Settings {
    pub fn password(&self) -> Option<&Secret> {
        self.requirepass_file.as_ref().or(self.requirepass.iter().flatten().next())
    }

    /// The first values of the shared settings that were given as flags.
    pub fn policy(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let flags = [
            ("down-after-milliseconds", &self.down_after_milliseconds),
            ("busy-after-milliseconds", &self.busy_after_milliseconds),
            ("failover-accept-loss", &self.failover_accept_loss),
        ];
        flags.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }

    pub fn guard(&self) -> Guard {
        let secret = self.cluster_secret_file.clone().or(self.cluster_secret.clone().flatten());
        let has_password = self.password().is_some();
        Guard { secret, protected_mode: self.protected_mode, has_password, is_restricted: has_password }
    }
}
