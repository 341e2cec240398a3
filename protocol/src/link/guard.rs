//! Who may come in: protected mode for clients, and the cluster secret for links.

use std::{fmt, fs, io, net::IpAddr, path::Path, sync::Arc};

use subtle::ConstantTimeEq;

use super::{Kind, VERSION};

/// The error for a client that protected mode turns away. Clients recognise it by its opening words.
pub const PROTECTED_MODE_ERROR: &str = "DENIED Redis is running in protected mode because protected mode is enabled \
    and no password is set for the default user. Picket then accepts clients from the loopback interface only. To let \
    other hosts in, either set a password with 'requirepass', or, on a network that you trust entirely, start the \
    server with '--protected-mode no'.";

/// A password or the cluster secret. It is never printed, and is compared in constant time.
#[derive(Clone)]
pub struct Secret(Arc<str>);

impl Secret {
    /// The environment variable from which all three programs take the cluster secret.
    pub const VARIABLE: &str = "PICKET_CLUSTER_SECRET";

    /// `None` for empty text, which is how a setting says that there is no secret.
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self(text.into()))
    }

    /// Reads a file that holds the secret and, at most, a line ending.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        Self::new(fs::read_to_string(path)?.trim_end_matches(['\r', '\n']))
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "the file is empty"))
    }

    pub fn matches(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// Why a link was turned away. It displays as the text of a RESP error.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("ERR wrong number of arguments for 'picket.link' command")]
    Malformed,
    #[error("NOPROTO this process speaks link protocol {VERSION} and the caller another; upgrade the older of the two")]
    Version,
    #[error("ERR this process does not accept that kind of link; check that the address is the right one")]
    Kind,
    #[error("NOAUTH this process requires the cluster secret; set 'cluster-secret' on the caller")]
    SecretMissing,
    #[error("WRONGPASS the cluster secret does not match; give every process the same 'cluster-secret'")]
    SecretWrong,
    #[error("DENIED links from other hosts need a cluster secret; give every process the same 'cluster-secret'")]
    SecretNotSet,
}

/// The settings that decide who is let in.
#[derive(Clone, Debug)]
pub struct Guard {
    pub secret: Option<Secret>,
    pub protected_mode: bool,
    /// Whether the default user needs a password.
    pub has_password: bool,
}

impl Guard {
    /// Whether a client must get [`PROTECTED_MODE_ERROR`] and be closed.
    ///
    /// Ask at its first command, and not of [`COMMAND`](super::COMMAND): a link with the secret may come from anywhere.
    pub fn denies_client(&self, peer: IpAddr) -> bool {
        self.protected_mode && !self.has_password && !is_local(peer)
    }

    /// Judges the arguments that follow [`COMMAND`](super::COMMAND), for a process that serves the `served` kinds.
    pub fn admit(&self, arguments: &[&[u8]], peer: IpAddr, served: &[Kind]) -> Result<Kind, Refusal> {
        let [kind, version, rest @ ..] = arguments else { return Err(Refusal::Malformed) };
        if *version != VERSION.to_string().as_bytes() {
            return Err(Refusal::Version);
        }
        match (&self.secret, rest) {
            (_, [_, _, ..]) => return Err(Refusal::Malformed),
            (Some(_), []) => return Err(Refusal::SecretMissing),
            (Some(secret), [offered]) if !secret.matches(offered) => return Err(Refusal::SecretWrong),
            // A link can read all the data, so an open one would be a way around the password.
            (None, _) if !is_local(peer) && (self.protected_mode || self.has_password) => {
                return Err(Refusal::SecretNotSet);
            }
            _ => {}
        }
        Kind::named(kind).filter(|kind| served.contains(kind)).ok_or(Refusal::Kind)
    }
}

fn is_local(peer: IpAddr) -> bool {
    peer.to_canonical().is_loopback()
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: &str = "::ffff:127.0.0.1";
    const REMOTE: &str = "192.0.2.1";

    fn guard(secret: &str, protected_mode: bool, has_password: bool) -> Guard {
        Guard { secret: Secret::new(secret), protected_mode, has_password }
    }

    fn admit(guard: &Guard, line: &str, peer: &str) -> Result<Kind, Refusal> {
        let arguments: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        guard.admit(&arguments, peer.parse().unwrap(), &[Kind::Admin])
    }

    #[test]
    fn a_secret_that_is_set_is_required_from_everywhere() {
        let guard = guard("sesame", false, false);
        for peer in [LOCAL, REMOTE] {
            assert_eq!(admit(&guard, "admin 1 sesame", peer), Ok(Kind::Admin));
            assert_eq!(admit(&guard, "admin 1 sesam", peer), Err(Refusal::SecretWrong));
            assert_eq!(admit(&guard, "admin 1", peer), Err(Refusal::SecretMissing));
        }
    }

    #[test]
    fn without_a_secret_other_hosts_link_only_to_a_wholly_open_process() {
        assert_eq!(admit(&guard("", true, true), "admin 1", LOCAL), Ok(Kind::Admin));
        assert_eq!(admit(&guard("", false, false), "admin 1", REMOTE), Ok(Kind::Admin));
        assert_eq!(admit(&guard("", true, false), "admin 1 guess", REMOTE), Err(Refusal::SecretNotSet));
        assert_eq!(admit(&guard("", false, true), "admin 1", REMOTE), Err(Refusal::SecretNotSet));
    }

    #[test]
    fn a_bad_opening_is_refused_with_its_cause() {
        let guard = guard("", true, false);
        assert_eq!(admit(&guard, "admin", LOCAL), Err(Refusal::Malformed));
        assert_eq!(admit(&guard, "admin 1 a b", LOCAL), Err(Refusal::Malformed));
        assert_eq!(admit(&guard, "admin 2 a b", LOCAL), Err(Refusal::Version));
        assert_eq!(admit(&guard, "acks 1", LOCAL), Err(Refusal::Kind));
    }

    #[test]
    fn protected_mode_denies_only_remote_clients_of_a_process_without_a_password() {
        let denies = |guard: Guard, peer: &str| guard.denies_client(peer.parse().unwrap());
        assert!(denies(guard("sesame", true, false), REMOTE));
        assert!(!denies(guard("", true, false), LOCAL));
        assert!(!denies(guard("", true, true), REMOTE));
        assert!(!denies(guard("", false, false), REMOTE));
    }
}
