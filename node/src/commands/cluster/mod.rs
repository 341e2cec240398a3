//! CLUSTER and its kin. Those that change anything ask the sentinels.

mod listings;

use picket_engine::routes::ReadFrom;
use std::sync::Arc;
use std::time::Duration;

use picket_engine::command::{Call, Command, Error, Family, Flags, Group, Outcome, parse, printable};
use picket_protocol::control::{Answer, Request};
use picket_protocol::resp::parse_integer;
use picket_protocol::slot::{SLOT_COUNT, Slot, key_slot};
use picket_protocol::topology::{self, Address, NodeId, Profile, Topology};
use tokio::time::timeout;

use super::node;
use crate::cluster;

/// How long a change that is committed may take to reach this node before it is reported as done anyway.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(1);

pub const FAMILY: Family = Family {
    group: Group::Cluster,
    commands: &[
        Command::container("cluster", SUBCOMMANDS, "A container for cluster commands."),
        Command::server("readonly", 1, readonly, "Lets this connection read from a cluster's replica.")
            .about(&["connection"])
            .fast(),
        Command::server("readwrite", 1, readwrite, "Undoes READONLY.").about(&["connection"]).fast(),
        Command::server("asking", 1, accept, "Does nothing: a slot is never split between two nodes.")
            .about(&["connection"])
            .fast(),
        Command::server("picket.sentinels", 1, sentinels, "Lists the addresses of the node's sentinels."),
    ],
};

const SUBCOMMANDS: &[Command] = &[
    Command::server("info", 2, info, "Returns the state of the cluster."),
    Command::server("nodes", 2, nodes, "Lists the nodes with their roles and slots."),
    Command::server("slots", 2, slots, "Lists the slot ranges with their nodes."),
    Command::server("shards", 2, shards, "Lists the shards with their slots and nodes."),
    Command::server("myid", 2, myid, "Returns this node's id."),
    Command::server("myshardid", 2, myshardid, "Returns the id of this node's shard."),
    Command::server("replicas", 3, replicas, "Lists a primary's replicas.").with(Flags::ADMIN),
    Command::server("slaves", 3, replicas, "Lists a primary's replicas.").with(Flags::ADMIN),
    Command::server("links", 2, bus_links, "Lists nothing: there is no cluster bus."),
    Command::server("count-failure-reports", 3, failure_reports, "Returns 1 for a node that is down.")
        .with(Flags::ADMIN),
    Command::server("keyslot", 3, keyslot, "Returns a key's hash slot."),
    Command::server("countkeysinslot", 3, countkeysinslot, "Returns how many keys this node has in a slot."),
    Command::server("getkeysinslot", 4, getkeysinslot, "Lists this node's keys in a slot."),
    Command::server("saveconfig", 2, accept, "Does nothing: the sentinels store the topology.").admin(),
    change("failover", -2, failover, "Makes this replica the primary. TAKEOVER accepts a loss of writes."),
    change("meet", -4, meet, "Enrols the node at an address."),
    change("replicate", 3, replicate, "Makes this node a replica of a primary."),
    change("forget", 3, forget, "Removes a replica or a spare."),
    by_hand("addslots", -3),
    by_hand("addslotsrange", -4),
    by_hand("delslots", -3),
    by_hand("delslotsrange", -4),
    by_hand("flushslots", 2),
    by_hand("setslot", -4),
    by_hand("bumpepoch", 2),
    by_hand("set-config-epoch", 3),
    by_hand("reset", -2),
    Command::HELP,
];

const fn change(name: &'static str, arity: i32, handler: fn(&mut Call) -> Outcome, summary: &'static str) -> Command {
    Command::server(name, arity, handler, summary).admin().with(Flags::NO_MULTI)
}

const fn by_hand(name: &'static str, arity: i32) -> Command {
    Command::server(name, arity, refuse, "Refused: the sentinels own slots and epochs.").admin()
}

fn refuse(call: &mut Call) -> Outcome {
    topology(call)?;
    Err(Error::new("ERR the sentinels own slots and epochs; use cluster-cli create, reshard, rebalance or remove-node"))
}

fn readonly(call: &mut Call) -> Outcome {
    accept(call)?;
    call.client().read_from = ReadFrom::AnyCopy;
    Ok(())
}

fn readwrite(call: &mut Call) -> Outcome {
    accept(call)?;
    call.client().read_from = ReadFrom::Primary;
    Ok(())
}

fn accept(call: &mut Call) -> Outcome {
    topology(call).map(|_| call.reply.ok())
}

fn sentinels(call: &mut Call) -> Outcome {
    let node = node(call);
    let committed: Vec<_> = node.shard.membership.topology().sentinels.iter().map(|it| it.address.clone()).collect();
    let addresses = if committed.is_empty() { node.cluster.sentinels(&node.shard.config.get()) } else { committed };
    call.reply.bulks(addresses.iter().map(Address::to_string));
    Ok(())
}

fn info(call: &mut Call) -> Outcome {
    let needs_full_coverage = node(call).shard.config.get().cluster_require_full_coverage;
    topology(call).map(|topology| call.reply.verbatim(listings::info(&topology, me(call), needs_full_coverage)))
}

fn nodes(call: &mut Call) -> Outcome {
    let topology = topology(call)?;
    let id = me(call);
    let address = call.client().peer.local_address.parse().unwrap_or_default();
    let unlisted = topology::Node { profile: Profile { id, address, ..Profile::default() }, ..Default::default() };
    call.reply.verbatim(listings::nodes(&topology, &unlisted, call.engine.keyspace.now()));
    Ok(())
}

fn slots(call: &mut Call) -> Outcome {
    topology(call).map(|topology| listings::slots(&topology, call.reply))
}

fn shards(call: &mut Call) -> Outcome {
    topology(call).map(|topology| listings::shards(&topology, me(call), node(call).shard.log.end(), call.reply))
}

fn myid(call: &mut Call) -> Outcome {
    topology(call).map(|_| call.reply.bulk(me(call).to_string()))
}

fn myshardid(call: &mut Call) -> Outcome {
    let topology = topology(call)?;
    let id = me(call);
    call.reply.bulk(topology.shard_of(id).map_or_else(|| id.to_string(), listings::shard_id));
    Ok(())
}

fn replicas(call: &mut Call) -> Outcome {
    let topology = topology(call)?;
    let id = named_node(call, &topology)?;
    let shard = topology.shard_of(id);
    if shard.is_some_and(|shard| shard.primary != id) {
        return Err(Error::new("ERR The specified node is not a master"));
    }
    let replicas = shard.into_iter().flat_map(|shard| listings::replicas(&topology, shard));
    let lines: Vec<_> =
        replicas.map(|replica| listings::line(&topology, replica, me(call), call.engine.keyspace.now())).collect();
    call.reply.bulks(lines);
    Ok(())
}

fn bus_links(call: &mut Call) -> Outcome {
    topology(call).map(|_| call.reply.array(0))
}

fn failure_reports(call: &mut Call) -> Outcome {
    let topology = topology(call)?;
    named_node(call, &topology).map(|id| call.reply.flag(topology.nodes[&id].down))
}

fn keyslot(call: &mut Call) -> Outcome {
    topology(call).map(|_| call.reply.integer(key_slot(call.args.at(0)).into()))
}

fn countkeysinslot(call: &mut Call) -> Outcome {
    topology(call)?;
    let slot = as_slot(parse::integer(call.args.at(0))?).ok_or(Error::new("ERR Invalid slot"))?;
    call.reply.count(call.engine.keyspace.count_in_slot(slot));
    Ok(())
}

fn getkeysinslot(call: &mut Call) -> Outcome {
    topology(call)?;
    let slot = parse::integer(call.args.at(0))?;
    let limit = parse::integer(call.args.at(1))?;
    let (slot, limit) =
        as_slot(slot).zip(usize::try_from(limit).ok()).ok_or(Error::new("ERR Invalid slot or number of keys"))?;
    let db = &call.engine.keyspace;
    call.reply.array(limit.min(db.count_in_slot(slot)));
    db.entries_in_slot(slot).take(limit).for_each(|entry| call.reply.bulk(entry.key()));
    Ok(())
}

fn failover(call: &mut Call) -> Outcome {
    let topology = topology(call)?;
    let id = me(call);
    let accept_loss = match (call.args.get(0).map(parse::keyword).as_deref(), call.args.len()) {
        (None | Some(b"FORCE"), ..=1) => false,
        (Some(b"TAKEOVER"), 1) => true,
        _ => return Err(Error::SYNTAX),
    };
    let shard = topology.shard_of(id).filter(|shard| !shard.is_led_by(id));
    let shard = shard.ok_or(Error::new("ERR You should send CLUSTER FAILOVER to a replica"))?;
    ask(call, Request::Failover { shard: shard.id, to: Some(id), accept_loss })
}

fn meet(call: &mut Call) -> Outcome {
    topology(call)?;
    if call.args.len() > 3 {
        return Err(Error::ARITY);
    }
    let host = printable(call.args.at(0));
    let port = printable(call.args.at(1));
    if parse_integer(call.args.at(1)).is_none() {
        return Err(format!("ERR Invalid base port specified: {port}").into());
    }
    let address =
        format!("{host}:{port}").parse().map_err(|_| format!("ERR Invalid node address specified: {host}:{port}"))?;
    ask(call, Request::Meet { address })
}

fn replicate(call: &mut Call) -> Outcome {
    let topology = topology(call)?;
    let primary = named_node(call, &topology)?;
    let id = me(call);
    let shard = match topology.shard_of(primary) {
        _ if primary == id => Err("ERR Can't replicate myself"),
        None => Err("ERR That node is a spare; make it a shard with cluster-cli add-node first"),
        Some(shard) if shard.primary != primary => Err("ERR I can only replicate a master, not a replica."),
        Some(shard) => Ok(shard.id),
    };
    ask(call, Request::Replicate { node: id, shard: shard.map_err(Error::new)?, discard_data: false })
}

fn forget(call: &mut Call) -> Outcome {
    let topology = topology(call)?;
    match named_node(call, &topology)? {
        id if id == me(call) => Err(Error::new("ERR I tried hard but I can't forget myself...")),
        id => ask(call, Request::Forget { node: id }),
    }
}

/// Answers once the change is committed and this node's own listings show it.
fn ask(call: &mut Call, request: Request) -> Outcome {
    let node = node(call);
    call.defer(|mut reply| async move {
        match cluster::ask(&node.cluster, request).await {
            Ok(answer) => {
                if let Answer::Done { version } = answer {
                    let mut routed = node.shard.membership.subscribe();
                    let _ = timeout(ARRIVAL_TIMEOUT, routed.wait_for(|topology| topology.version >= version)).await;
                }
                reply.ok();
            }
            Err(refusal) => reply.error(format!("ERR {refusal}")),
        }
        reply
    });
    Ok(())
}

fn topology(call: &Call) -> Outcome<Arc<Topology>> {
    match call.engine.keyspace.is_cluster() {
        true => Ok(node(call).shard.membership.topology()),
        false => Err(Error::new("ERR This instance has cluster support disabled")),
    }
}

fn me(call: &Call) -> NodeId {
    node(call).shard.membership.me.node
}

fn named_node(call: &Call, topology: &Topology) -> Outcome<NodeId> {
    let text = printable(call.args.at(0));
    let id = text.parse().ok().filter(|id| topology.nodes.get(id).is_some_and(|node| !node.retired));
    id.ok_or_else(|| format!("ERR Unknown node {text}").into())
}

fn as_slot(number: i64) -> Option<Slot> {
    Slot::try_from(number).ok().filter(|&slot| usize::from(slot) < SLOT_COUNT)
}
