//! The subjects by which commands are listed.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Generic,
    String,
    Bitmap,
    HyperLogLog,
    Hash,
    List,
    Set,
    SortedSet,
    Geo,
    Stream,
    Bloom,
    PubSub,
    Transactions,
    Scripting,
    Connection,
    Server,
    Cluster,
}

impl Group {
    /// Its name in `COMMAND DOCS`, and its ACL category if it has one.
    pub fn names(self) -> (&'static str, Option<&'static str>) {
        match self {
            Self::Generic => ("generic", Some("keyspace")),
            Self::String => ("string", Some("string")),
            Self::Bitmap => ("bitmap", Some("bitmap")),
            Self::HyperLogLog => ("hyperloglog", Some("hyperloglog")),
            Self::Hash => ("hash", Some("hash")),
            Self::List => ("list", Some("list")),
            Self::Set => ("set", Some("set")),
            Self::SortedSet => ("sorted-set", Some("sortedset")),
            Self::Geo => ("geo", Some("geo")),
            Self::Stream => ("stream", Some("stream")),
            Self::Bloom => ("bf", Some("bloom")),
            Self::PubSub => ("pubsub", Some("pubsub")),
            Self::Transactions => ("transactions", Some("transaction")),
            Self::Scripting => ("scripting", Some("scripting")),
            Self::Connection => ("connection", Some("connection")),
            Self::Server => ("server", None),
            Self::Cluster => ("cluster", None),
        }
    }
}
