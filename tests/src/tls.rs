//! Certificates for tests, made afresh in each test process.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use redis::{ClientTlsConfig, TlsCertificates};
use tempfile::TempDir;

use crate::scratch_folder;

/// An authority of its own, and one certificate that it signed for servers and clients alike.
pub struct Certificates(TempDir);

const FILES: [(&str, &str); 3] =
    [("--tls-ca-cert-file", "ca.pem"), ("--tls-cert-file", "cert.pem"), ("--tls-key-file", "key.pem")];

impl Certificates {
    /// Those that the harness's own clients use.
    pub fn trusted() -> &'static Self {
        static TRUSTED: LazyLock<Certificates> = LazyLock::new(|| Certificates::for_host("127.0.0.1"));
        &TRUSTED
    }

    pub fn for_host(host: &str) -> Self {
        let issue = || {
            let mut authority = CertificateParams::default();
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            authority.distinguished_name.push(rcgen::DnType::CommonName, format!("authority {}", fastrand::u64(..)));
            let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
            let key = KeyPair::generate()?;
            let certificate = CertificateParams::new([host.to_owned()])?.signed_by(&key, &authority)?;
            Ok::<_, rcgen::Error>([authority.pem(), certificate.pem(), key.serialize_pem()])
        };
        let folder = scratch_folder();
        for ((_, name), text) in FILES.iter().zip(issue().expect("valid parameters")) {
            fs::write(folder.path().join(name), text).expect("a writable scratch folder");
        }
        Self(folder)
    }

    /// The flags that make any of the three programs use them: `--tls yes`, then the authority, the certificate and
    /// the key.
    pub fn flags(&self) -> Vec<String> {
        let files =
            FILES.iter().flat_map(|(flag, name)| [flag.to_string(), self.folder().join(name).display().to_string()]);
        ["--tls", "yes"].map(String::from).into_iter().chain(files).collect()
    }

    /// The authority, the certificate and the key.
    pub fn files(&self) -> [PathBuf; 3] {
        FILES.map(|(_, name)| self.folder().join(name))
    }

    /// Overwrites the files with those of `other`, as a renewal does.
    pub fn replace_with(&self, other: &Self) {
        for (_, name) in FILES {
            fs::copy(other.folder().join(name), self.folder().join(name)).expect("a writable scratch folder");
        }
    }

    pub(crate) fn for_client(&self) -> TlsCertificates {
        let [authority, client_cert, client_key] = self.files().map(|path| fs::read(path).expect("its files"));
        TlsCertificates { root_cert: Some(authority), client_tls: Some(ClientTlsConfig { client_cert, client_key }) }
    }

    fn folder(&self) -> &Path {
        self.0.path()
    }
}
