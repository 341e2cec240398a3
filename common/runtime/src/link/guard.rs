//! Who may come in: protected mode for clients, and the cluster secret for links.

use std::net::IpAddr;

use super::caller::is_local;
use super::{Admission, Caller, Destination, Kind, Opening, Refusal, Secret};

/// The error for a client that protected mode turns away. Clients recognise it by its opening words.
pub const PROTECTED_MODE_ERROR: &str = "DENIED Redis is running in protected mode because protected mode is enabled \
    and no password is set for the default user. Picket then accepts clients from the loopback interface only. To let \
    other hosts in, either set a password with 'requirepass', or, on a network that you trust entirely, start the \
    server with '--protected-mode no'.";

/// The settings that decide who is let in.
#[derive(Clone, Debug)]
pub struct Guard {
    pub secret: Option<Secret>,
    pub protected_mode: bool,
    /// Whether the default user needs a password.
    pub has_password: bool,
    /// Whether a link could do more than a client that has not logged in.
    pub is_restricted: bool,
}

impl Guard {
    /// Whether a client must get [`PROTECTED_MODE_ERROR`] and be closed.
    ///
    /// Ask at its first command, and not of [`COMMAND`](super::COMMAND): a link with the secret may come from anywhere.
    pub fn denies_client(&self, peer: IpAddr) -> bool {
        self.protected_mode && !self.has_password && !is_local(peer)
    }

    /// Judges a link, for a process that serves the `served` kinds at the addresses that `is_own` accepts.
    pub fn admit(
        &self,
        opening: Opening,
        caller: Caller,
        served: &[Kind],
        is_own: impl FnOnce(&Destination) -> bool,
    ) -> Result<Admission, Refusal> {
        let kind = opening.kind.filter(|kind| served.contains(kind)).ok_or(Refusal::Kind);
        let Some(challenge) = opening.challenge else {
            self.trust_without_proof(caller)?;
            return Ok(Admission { kind: kind?, challenge: None });
        };
        let secret = self.secret.clone().ok_or(Refusal::NoSecretToProve)?;
        if !challenge.was_made_with(&secret) {
            return Err(Refusal::SecretWrong);
        }
        let kind = kind?;
        if !is_own(&challenge.destination) {
            return Err(Refusal::Destination(challenge.destination.name));
        }
        Ok(Admission { kind, challenge: Some((challenge, secret)) })
    }

    /// Whether a caller who proves no secret counts as one of the cluster's own processes.
    pub fn trust_without_proof(&self, caller: Caller) -> Result<(), Refusal> {
        match caller {
            _ if self.secret.is_some() => Err(Refusal::SecretMissing),
            _ if !self.protected_mode && !self.has_password => Ok(()),
            // A link can read all the data, so an open one would be a way around passwords and users.
            Caller::Remote => Err(Refusal::SecretNotSet),
            Caller::Neighbour if self.is_restricted => Err(Refusal::OtherAccount),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Caller::{Neighbour, Owner, Remote};
    use super::*;

    const LOCAL: &str = "::ffff:127.0.0.1";
    const REMOTE: &str = "192.0.2.1";

    fn guard(secret: &str, protected_mode: bool, has_password: bool) -> Guard {
        Guard { secret: Secret::new(secret), protected_mode, has_password, is_restricted: has_password }
    }

    fn admit(guard: &Guard, line: &str, caller: Caller) -> Result<Kind, Refusal> {
        let arguments: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        guard.admit(Opening::parse(&arguments)?, caller, &[Kind::Admin], |_| true).map(|admission| admission.kind)
    }

    #[test]
    fn a_secret_that_is_set_is_required_of_everyone() {
        let guard = guard("sesame", false, false);
        for caller in [Owner, Neighbour, Remote] {
            assert_eq!(admit(&guard, "admin 2 LOGIN sesame", caller), Err(Refusal::SecretMissing));
            assert_eq!(admit(&guard, "admin 2", caller), Err(Refusal::SecretMissing));
        }
    }

    #[test]
    fn without_a_secret_other_hosts_link_only_to_a_wholly_open_process() {
        assert_eq!(admit(&guard("", false, false), "admin 2", Remote), Ok(Kind::Admin));
        assert_eq!(admit(&guard("", true, false), "admin 2 LOGIN guess", Remote), Err(Refusal::SecretNotSet));
        assert_eq!(admit(&guard("", false, true), "admin 2", Remote), Err(Refusal::SecretNotSet));
    }

    #[test]
    fn without_a_secret_a_link_gives_other_accounts_nothing_that_a_client_lacks() {
        assert_eq!(admit(&guard("", true, false), "admin 2", Neighbour), Ok(Kind::Admin));
        let limited_default_user = Guard { is_restricted: true, ..guard("", true, false) };
        for guard in [guard("", true, true), guard("", false, true), limited_default_user] {
            assert_eq!(admit(&guard, "admin 2", Neighbour), Err(Refusal::OtherAccount));
            assert_eq!(admit(&guard, "admin 2", Owner), Ok(Kind::Admin));
        }
    }

    #[test]
    fn a_bad_opening_is_refused_with_its_cause() {
        let guard = guard("", true, false);
        assert_eq!(admit(&guard, "admin", Owner), Err(Refusal::Malformed));
        assert_eq!(admit(&guard, "admin 2 a b", Owner), Err(Refusal::Malformed));
        assert_eq!(admit(&guard, "admin 1 a b", Owner), Err(Refusal::Version));
        assert_eq!(admit(&guard, "acks 2", Owner), Err(Refusal::Kind));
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
