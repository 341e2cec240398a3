//! The process's certificate and the authority that it trusts. Files that change are read again within a second.

use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;
use std::{fs, io, thread};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

const RELOAD_PERIOD: Duration = Duration::from_secs(1);

/// Like logging, TLS is set up once for a whole process.
static CURRENT: RwLock<Configs> = RwLock::new(Configs { server: None, client: None });

#[derive(Clone, Default)]
pub(super) struct Configs {
    pub server: Option<Arc<ServerConfig>>,
    pub client: Option<Arc<ClientConfig>>,
}

pub(super) fn current() -> Configs {
    CURRENT.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Whether those who connect must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    No,
    Optional,
    Yes,
}

/// In PEM.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub ca_cert: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Tls {
    pub files: TlsFiles,
    /// `None` for a process whose port is plain, or that has none.
    pub accepts: Option<ClientAuth>,
    /// Whether the connections that the process opens use TLS.
    pub dials: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("TLS needs {0}")]
    Missing(&'static str),
    #[error("cannot use {path:?} for TLS: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("cannot use the TLS certificate and key: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("cannot watch the TLS files: {0}")]
    Watch(io::Error),
}

impl Tls {
    /// From now on every [`Stream`](super::Stream) that the process accepts or opens goes by this.
    pub fn install(self) -> Result<(), TlsError> {
        if self.accepts.is_none() && !self.dials {
            return Ok(());
        }
        let mut seen = self.contents();
        self.load()?;
        let watch = move || {
            loop {
                thread::sleep(RELOAD_PERIOD);
                if std::mem::replace(&mut seen, self.contents()) != seen {
                    match self.load() {
                        Ok(()) => tracing::info!("the TLS files have changed, and are used for new connections"),
                        Err(error) => tracing::warn!("keeping the old TLS files: {error}"),
                    }
                }
            }
        };
        thread::Builder::new().name("tls".into()).spawn(watch).map(drop).map_err(TlsError::Watch)
    }

    fn contents(&self) -> [Option<Vec<u8>>; 3] {
        let TlsFiles { cert, key, ca_cert } = &self.files;
        [cert, key, ca_cert].map(|path| fs::read(path.as_ref()?).ok())
    }

    fn load(&self) -> Result<(), TlsError> {
        let server = self.accepts.map(|auth| self.server_config(auth)).transpose()?.map(Arc::new);
        let client = self.dials.then(|| self.client_config()).transpose()?.map(Arc::new);
        *CURRENT.write().unwrap_or_else(PoisonError::into_inner) = Configs { server, client };
        Ok(())
    }

    fn server_config(&self, auth: ClientAuth) -> Result<ServerConfig, TlsError> {
        let verifier = match auth {
            ClientAuth::No => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientAuth::Optional => {
                WebPkiClientVerifier::builder_with_provider(self.roots()?, provider()).allow_unauthenticated().build()
            }
            ClientAuth::Yes => WebPkiClientVerifier::builder_with_provider(self.roots()?, provider()).build(),
        };
        let (chain, key) = self.identity()?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.expect("there is a root and no CRL"));
        let mut config = builder.with_single_cert(chain, key)?;
        // A resumed session would skip the check against an authority that has since been replaced.
        config.send_tls13_tickets = 0;
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        Ok(config)
    }

    fn client_config(&self) -> Result<ClientConfig, TlsError> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);
        if self.files.cert.is_none() && self.files.key.is_none() {
            return Ok(builder.with_no_client_auth());
        }
        let (chain, key) = self.identity()?;
        Ok(builder.with_client_auth_cert(chain, key)?)
    }

    fn identity(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), TlsError> {
        let cert = self.files.cert.as_deref().ok_or(TlsError::Missing("tls-cert-file"))?;
        let key = self.files.key.as_deref().ok_or(TlsError::Missing("tls-key-file"))?;
        Ok((certificates(cert)?, PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?))
    }

    fn roots(&self) -> Result<Arc<RootCertStore>, TlsError> {
        let path = self.files.ca_cert.as_deref().ok_or(TlsError::Missing("tls-ca-cert-file"))?;
        let mut roots = RootCertStore::empty();
        certificates(path)?.into_iter().try_for_each(|root| roots.add(root)).map_err(unusable(path))?;
        Ok(Arc::new(roots))
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// At least one.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let chain: Vec<_> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unusable(path))?;
    if chain.is_empty() { Err(unusable(path)("it holds no certificate in PEM")) } else { Ok(chain) }
}

fn unusable<E: ToString>(path: &Path) -> impl FnOnce(E) -> TlsError {
    move |cause| TlsError::File { path: path.into(), cause: cause.to_string() }
}
