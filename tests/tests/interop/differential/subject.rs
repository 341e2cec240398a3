//! The forms of Picket that are compared with Redis, and what each does otherwise by design.

use picket_tests::{Deployment, Plan, Request, Server};

/// For every node, and for Redis.
pub const FLAGS: [&str; 6] = ["--save", "", "--appendonly", "no", "--notify-keyspace-events", "EA"];

pub struct Subject {
    /// A node or a gateway.
    pub front: Server,
    pub database: usize,
    behind: Option<Deployment>,
}

impl Subject {
    pub fn node() -> Self {
        Self { front: Server::node(&FLAGS), database: 0, behind: None }
    }

    pub fn group() -> Self {
        Self::gateway(Plan::group(0), 0)
    }

    pub fn cluster(database: usize) -> Self {
        Self::gateway(Plan::cluster(2, 0), database)
    }

    fn gateway(plan: Plan, database: usize) -> Self {
        let deployment = plan.sentinels(1).node_flags(&FLAGS).start();
        Self { front: deployment.gateway(&[]), database, behind: Some(deployment) }
    }

    pub fn nodes(&self) -> &[Server] {
        self.behind.as_ref().map_or(std::slice::from_ref(&self.front), |deployment| &deployment.nodes)
    }

    pub fn is_sharded(&self) -> bool {
        self.is_cluster() && self.database == 0
    }

    /// A cluster's databases lie on different shards. So may the keys that a request uses without naming them as keys.
    pub fn leaves_out(&self, script: &[Request]) -> bool {
        let is_transaction = script.iter().any(|request| request.words[0] == b"MULTI");
        script.iter().any(|request| {
            let mentions = |part: &str| request.to_string().to_uppercase().contains(part);
            match request.words[0].to_ascii_uppercase().as_slice() {
                b"SELECT" | b"SWAPDB" | b"MOVE" => self.is_cluster(),
                b"COPY" => self.is_cluster() && mentions(" DB "),
                _ if !self.is_sharded() => false,
                b"DBSIZE" | b"KEYS" | b"RANDOMKEY" | b"FLUSHDB" => is_transaction,
                b"SORT" | b"SORT_RO" => mentions("*"),
                b"EVAL" | b"EVAL_RO" => mentions("CALL(UNPACK(ARGV))"),
                // A page ends with its shard.
                b"SCAN" => true,
                _ => false,
            }
        })
    }

    fn is_cluster(&self) -> bool {
        self.behind.as_ref().is_some_and(Deployment::is_cluster)
    }
}
