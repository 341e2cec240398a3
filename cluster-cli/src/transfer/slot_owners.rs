//! Who owns which slots, in the view of one node of a Picket, Redis or Valkey cluster.

use std::collections::BTreeMap;

use anyhow::Result;
use picket_protocol::resp::Value;
use picket_protocol::slot::SlotSet;

use crate::access::Connection;
use crate::lookup;

pub struct SlotOwners {
    /// The id of the node that was asked.
    pub myself: String,
    pub shards: Vec<Owner>,
}

pub struct Owner {
    /// The primary's, as `host:port`.
    pub address: String,
    /// The ids of the primary and its replicas.
    pub members: Vec<String>,
    pub slots: SlotSet,
}

impl SlotOwners {
    pub async fn ask(connection: &mut Connection) -> Result<Self> {
        let myself = connection.call(&["CLUSTER", "MYID"]).await?;
        let ranges = connection.call(&["CLUSTER", "SLOTS"]).await?;
        Self::parse(&myself, &ranges, &connection.address.host).ok_or_else(|| connection.garbled())
    }

    fn parse(myself: &Value, ranges: &Value, asked_host: &str) -> Option<Self> {
        let id = |node: &Value| Some(node.as_array()?.get(2)?.as_str()?.to_owned());
        let mut shards = BTreeMap::new();
        for range in ranges.as_array()? {
            let [first, last, nodes @ ..] = range.as_array()? else { return None };
            let primary = nodes.first()?;
            let [host, port, ..] = primary.as_array()? else { return None };
            let host = host.as_str().filter(|host| !host.is_empty()).unwrap_or(asked_host);
            let owner = shards.entry(id(primary)?).or_insert(Owner {
                address: format!("{host}:{}", port.as_integer()?),
                members: nodes.iter().map(id).collect::<Option<_>>()?,
                slots: SlotSet::default(),
            });
            owner.slots = owner.slots.union(&SlotSet::from_ranges([lookup::slot(first)?..=lookup::slot(last)?]));
        }
        Some(Self { myself: myself.as_str()?.to_owned(), shards: shards.into_values().collect() })
    }

    /// Those of the shard that the node is in.
    pub fn own_slots(&self) -> SlotSet {
        let own = self.shards.iter().find(|shard| shard.members.contains(&self.myself));
        own.map(|shard| shard.slots.clone()).unwrap_or_default()
    }
}
