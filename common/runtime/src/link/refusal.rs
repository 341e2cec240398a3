//! Why a link was turned away.

use picket_protocol::topology::Address;

use super::VERSION;

/// It displays as the text of a RESP error.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("ERR wrong number of arguments for 'picket.link' command")]
    Malformed,
    #[error("NOPROTO this process speaks link protocol {VERSION} and the caller another; run one release on both")]
    Version,
    #[error("ERR this process does not accept that kind of link; check that the address is the right one")]
    Kind,
    #[error("NOAUTH this process requires the cluster secret; set 'cluster-secret' on the caller")]
    SecretMissing,
    #[error("WRONGPASS the cluster secret does not match; give every process the same 'cluster-secret'")]
    SecretWrong,
    #[error(
        "DENIED the caller has a cluster secret and this process none; give every process the same 'cluster-secret'"
    )]
    NoSecretToProve,
    #[error(
        "DENIED {0} is not this process's address, so something has passed the link on; dial the address that it \
         announces, or give this one to a node as 'cluster-announce-ip' and 'cluster-announce-port', or to a sentinel \
         in --aliases"
    )]
    Destination(Address),
    #[error("DENIED links from other hosts need a cluster secret; give every process the same 'cluster-secret'")]
    SecretNotSet,
    #[error("DENIED links from another account need a cluster secret; give every process the same 'cluster-secret'")]
    OtherAccount,
    #[error("WRONGPASS the replica's 'masterauth' and 'masteruser' are not those of a user who may run PSYNC")]
    Login,
}
