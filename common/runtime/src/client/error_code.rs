//! The first word of an error reply, which is the only part that a program may rely on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCode {
    Busy,
    BusyKey,
    ClusterDown,
    Denied,
    /// Picket's own: a gateway's session is no more.
    Ended,
    /// `ERR`.
    Generic,
    Loading,
    /// Picket's own: a primary lacks writes that were confirmed earlier.
    Lost,
    MasterDown,
    Moved,
    NoAuth,
    NoPerm,
    NoReplicas,
    ReadOnly,
    TryAgain,
    Unblocked,
    WrongPass,
    /// One that no caller tells from the rest.
    Other,
}

impl ErrorCode {
    pub fn of(error: &str) -> Self {
        match error.split_once(' ').map_or(error, |(code, _)| code) {
            "BUSY" => Self::Busy,
            "BUSYKEY" => Self::BusyKey,
            "CLUSTERDOWN" => Self::ClusterDown,
            "DENIED" => Self::Denied,
            "ENDED" => Self::Ended,
            "ERR" => Self::Generic,
            "LOADING" => Self::Loading,
            "LOST" => Self::Lost,
            "MASTERDOWN" => Self::MasterDown,
            "MOVED" => Self::Moved,
            "NOAUTH" => Self::NoAuth,
            "NOPERM" => Self::NoPerm,
            "NOREPLICAS" => Self::NoReplicas,
            "READONLY" => Self::ReadOnly,
            "TRYAGAIN" => Self::TryAgain,
            "UNBLOCKED" => Self::Unblocked,
            "WRONGPASS" => Self::WrongPass,
            _ => Self::Other,
        }
    }

    /// Whether the same command may succeed in a moment, perhaps at another node.
    pub fn is_transient(self) -> bool {
        use ErrorCode::*;
        matches!(self, Moved | ClusterDown | MasterDown | ReadOnly | Loading | TryAgain | NoReplicas | Busy)
    }
}
