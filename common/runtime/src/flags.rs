//! The command-line flags that sentinels and gateways share.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};

use clap::{ArgAction, Args};

use crate::link::Secret;
use crate::logging::{Format, Level, Logging};
use crate::net::{ClientAuth, Tls, TlsFiles};
use crate::startup::StartError;

#[derive(Debug, Args)]
pub struct TlsFlags {
    /// Speak TLS, on the port and to the other processes
    #[arg(long, value_name = "yes|no", default_value = "no", value_parser = yes_or_no, action = ArgAction::Set)]
    tls: bool,

    /// The certificate chain to show, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key_file: Option<PathBuf>,

    /// The authorities that sign the other ends' certificates
    #[arg(long, value_name = "FILE")]
    tls_ca_cert_file: Option<PathBuf>,

    /// Whether clients must show a certificate
    #[arg(long, value_name = "yes|no", default_value = "yes", value_parser = yes_or_no, action = ArgAction::Set)]
    tls_auth_clients: bool,
}

#[derive(Debug, Args)]
pub struct LogFlags {
    /// debug, verbose, notice, warning or nothing
    #[arg(long, value_name = "LEVEL", default_value = "notice")]
    loglevel: Level,

    /// text or json
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: Format,

    /// Append the log to this file instead of printing it
    #[arg(long, value_name = "FILE")]
    logfile: Option<PathBuf>,
}

impl TlsFlags {
    pub fn tls(&self) -> Tls {
        let cert = self.tls_cert_file.clone();
        let key = self.tls_key_file.clone();
        let ca_cert = self.tls_ca_cert_file.clone();
        let auth = if self.tls_auth_clients { ClientAuth::Yes } else { ClientAuth::No };
        Tls { files: TlsFiles { cert, key, ca_cert }, accepts: self.tls.then_some(auth), dials: self.tls }
    }
}

impl LogFlags {
    pub fn start_logging(&self) -> Result<(), StartError> {
        Logging::start(self.loglevel, self.log_format, self.logfile.as_deref()).map(drop)
    }
}

/// Empty text sets no secret.
pub type OptionalSecret = Option<Secret>;

pub fn secret(text: &str) -> Result<OptionalSecret, Infallible> {
    Ok(Secret::new(text))
}

pub fn secret_in_file(path: &str) -> io::Result<Secret> {
    Secret::from_file(Path::new(path))
}

pub fn yes_or_no(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("must be 'yes' or 'no'"),
    }
}
