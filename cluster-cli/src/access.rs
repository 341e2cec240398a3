//! Where the cluster is, how to be let in, and client connections to its nodes.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use picket_protocol::resp::Value;
use picket_protocol::topology::Address;
use picket_runtime::client::{Client, ClientError, ErrorCode};
use picket_runtime::link::{self, DialError, Kind, Secret};
use picket_runtime::net::{Tls, TlsFiles};
use tokio::time::timeout;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// Any sentinel or node, or several [default: the local cluster]
    #[arg(short, long, global = true, value_name = "H:P", env = "PICKET_SENTINEL", value_delimiter = ',')]
    sentinel: Vec<Address>,

    /// The secret that the cluster's processes share
    #[arg(long, global = true, value_name = "SECRET", env = Secret::VARIABLE, hide_env_values = true)]
    cluster_secret: Option<String>,

    /// A file that holds the cluster secret
    #[arg(long, global = true, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,

    /// The user to log in as at nodes
    #[arg(long, global = true, value_name = "NAME", env = "PICKET_USER", default_value = "default")]
    user: String,

    /// That user's password
    #[arg(long, global = true, env = Secret::PASSWORD_VARIABLE, hide_env_values = true)]
    password: Option<String>,

    /// A file that holds the password
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// Speak TLS to every server
    #[arg(long, global = true, value_name = "yes|no", env = "PICKET_TLS", default_value = "no")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), action = clap::ArgAction::Set)]
    tls: bool,

    /// The certificate chain to show, in PEM
    #[arg(long, global = true, value_name = "FILE", env = "PICKET_TLS_CERT_FILE")]
    tls_cert_file: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, global = true, value_name = "FILE", env = "PICKET_TLS_KEY_FILE")]
    tls_key_file: Option<PathBuf>,

    /// The authorities that sign the other ends' certificates
    #[arg(long, global = true, value_name = "FILE", env = "PICKET_TLS_CA_CERT_FILE")]
    tls_ca_cert_file: Option<PathBuf>,

    /// How long to wait for a sentinel or node that does not answer, or is still starting
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 10)]
    timeout: u32,
}

#[derive(Clone)]
pub struct Access {
    /// Sentinels or nodes. Never empty.
    pub seeds: Vec<Address>,
    pub secret: Option<Secret>,
    pub password: Option<Secret>,
    pub timeout: Duration,
    pub user: String,
}

impl Access {
    pub fn new(options: Options, default_sentinels: fn() -> Vec<Address>) -> Result<Self> {
        let files =
            TlsFiles { cert: options.tls_cert_file, key: options.tls_key_file, ca_cert: options.tls_ca_cert_file };
        Tls { files, accepts: None, dials: options.tls }.install()?;
        Ok(Self {
            secret: secret(options.cluster_secret.as_deref(), options.cluster_secret_file.as_deref())?,
            password: secret(options.password.as_deref(), options.password_file.as_deref())?,
            seeds: if options.sentinel.is_empty() { default_sentinels() } else { options.sentinel },
            timeout: Duration::from_secs(options.timeout.max(1).into()),
            user: options.user,
        })
    }

    /// The same credentials, with another first sentinel to ask.
    pub fn by_way_of(&self, sentinel: Address) -> Self {
        Self { seeds: vec![sentinel], ..self.clone() }
    }

    /// Connects to a node as a client, and logs in.
    pub async fn connect(&self, address: &Address) -> Result<Connection> {
        let client = timeout(CONNECT_TIMEOUT, Client::connect(address.endpoint())).await;
        let client = client.unwrap_or_else(|elapsed| Err(elapsed.into()));
        let client = client.with_context(|| format!("cannot reach {address}"))?;
        let mut connection = Connection { client, address: address.clone(), timeout: self.timeout };
        if let Some(password) = &self.password {
            self.verify(address).await?;
            connection.call(&["AUTH", &self.user, password.expose()]).await?;
        }
        Ok(connection)
    }

    /// Has the node prove the cluster secret, if there is one. Anyone may be listening at the address of a node that
    /// is down, so this comes before a password is sent.
    pub async fn verify(&self, address: &Address) -> Result<()> {
        let Some(secret) = &self.secret else { return Ok(()) };
        match link::dial(address.endpoint(), Kind::Control, Some(secret)).await {
            Ok(_) => Ok(()),
            Err(DialError::Io(error)) => Err(error).with_context(|| format!("cannot reach {address}")),
            Err(error) => {
                Err(anyhow!(ClientError::Refused(error.to_string())).context(format!("not logging in at {address}")))
            }
        }
    }
}

/// Whether a server at the address answers soon, if only to ask for a password.
pub async fn answers_ping(address: &Address) -> bool {
    let ping = async { Client::connect(address.endpoint()).await?.call(&["PING"]).await };
    matches!(timeout(CONNECT_TIMEOUT, ping).await, Ok(Ok(_) | Err(ClientError::Refused(_))))
}

fn secret(text: Option<&str>, file: Option<&Path>) -> Result<Option<Secret>> {
    let read = |file: &Path| Secret::from_file(file).with_context(|| format!("cannot read {}", file.display()));
    Ok(file.map(read).transpose()?.or_else(|| Secret::new(text?)))
}

/// A client's connection to one node. Its errors name the node, and have a [`ClientError`] as their source.
pub struct Connection {
    pub client: Client,
    pub address: Address,
    /// How long each reply may take.
    pub timeout: Duration,
}

impl Connection {
    /// One request and its reply. An error reply is an error.
    pub async fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Value> {
        self.client.queue(words);
        match self.reply().await? {
            Value::Error(text) if ErrorCode::of(&text) == ErrorCode::NoAuth => {
                let remedy =
                    format!("{} wants a password; give --password or set {}", self.address, Secret::PASSWORD_VARIABLE);
                Err(anyhow!(ClientError::Refused(text)).context(remedy))
            }
            Value::Error(text) => Err(anyhow!(ClientError::Refused(text)).context(self.address.clone())),
            value => Ok(value),
        }
    }

    /// Sends what is queued on the client, and returns the next reply, which may be a [`Value::Error`].
    pub async fn reply(&mut self) -> Result<Value> {
        let Ok(reply) = timeout(self.timeout, self.client.reply()).await else {
            bail!(Silence { address: self.address.clone(), timeout: self.timeout });
        };
        reply.with_context(|| self.address.clone())
    }

    pub async fn info(&mut self, sections: &[&str]) -> Result<Info> {
        let reply = self.call(&[&["INFO"], sections].concat()).await?;
        let text = String::from_utf8_lossy(reply.as_bytes().unwrap_or_default());
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Info(fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()))
    }

    /// A cluster node refuses `SELECT` of any database but the first, since cluster clients could not route it.
    pub async fn select(&mut self, database: u64, is_cluster: bool) -> Result<()> {
        let command = if is_cluster && database != 0 { "PICKET.SELECT" } else { "SELECT" };
        self.call(&[command, &database.to_string()]).await.map(drop)
    }

    /// The value of a setting, if the node has it.
    pub async fn setting(&mut self, name: &str) -> Result<Option<String>> {
        let reply = self.call(&["CONFIG", "GET", name]).await?;
        Ok(reply.as_array().and_then(|pair| pair.get(1)?.as_str()).map(str::to_owned))
    }

    /// The error for a reply of the wrong shape.
    pub fn garbled(&self) -> anyhow::Error {
        anyhow!("the reply of {} makes no sense; use a cluster-cli of the same release", self.address)
    }

    /// The sentinels that the node takes its role from. A standalone node has none.
    pub async fn sentinels(&mut self) -> Result<Vec<Address>> {
        let reply = self.call(&["PICKET.SENTINELS"]).await?;
        Ok(reply.as_array().unwrap_or_default().iter().filter_map(|each| each.as_str()?.parse().ok()).collect())
    }
}

/// A node has not answered in time.
#[derive(Debug)]
pub struct Silence {
    address: Address,
    timeout: Duration,
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} did not answer within {} s; see --timeout", self.address, self.timeout.as_secs())
    }
}

/// Whether a node answered with an error, as opposed to not answering.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ClientError::Refused(_)))
}

/// The code of the error that a node answered with.
pub fn refusal_code(error: &anyhow::Error) -> Option<ErrorCode> {
    match error.downcast_ref() {
        Some(ClientError::Refused(text)) => Some(ErrorCode::of(text)),
        _ => None,
    }
}

/// The fields of an `INFO` reply.
#[derive(Default)]
pub struct Info(BTreeMap<String, String>);

impl Info {
    /// Empty if there is no such field.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Zero if there is no such field.
    pub fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }

    /// The numbers of the databases that hold keys.
    pub fn databases(&self) -> Vec<u32> {
        self.0.keys().filter_map(|name| name.strip_prefix("db")?.parse().ok()).collect()
    }

    /// How many keys a database holds.
    pub fn keys_in(&self, database: usize) -> u64 {
        let mut parts = self.text(&format!("db{database}")).split(',');
        parts.find_map(|part| part.strip_prefix("keys=")?.parse().ok()).unwrap_or(0)
    }

    /// Adds up one part of all the fields that look like `PREFIX...:part=1,other=2`.
    pub fn total(&self, prefix: &str, part: &str) -> u64 {
        let values = self.0.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, value)| value);
        let parts = values.flat_map(|value| value.split(',')).filter_map(|each| each.split_once('='));
        parts.filter(|(name, _)| *name == part).filter_map(|(_, number)| number.parse::<u64>().ok()).sum()
    }
}
